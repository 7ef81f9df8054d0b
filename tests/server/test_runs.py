"""Approvals, sessions and events over HTTP, and agents as models."""

import json

import pytest
from openai import BadRequestError, NotFoundError, OpenAI

from orchestra import Completion, Context, ModelAgent, Reasoner, agent
from orchestra.cli import dispatch
from orchestra.server.options import Access
from orchestra.testing import Usage, tool_call
from orchestra.tools import as_tool


def refund(order: int, amount: float) -> str:
    return f"Refunded {amount:g}."


def reply(request):
    last = request.messages[-1]
    if last["role"] == "tool":
        return f"Result: {last['content'].splitlines()[-1]}"
    if last["content"] == "Refund":
        return tool_call("refund", order=1, amount=80)
    return f"Turn {sum(message['role'] == 'user' for message in request.messages)} it is."


@agent
async def roles(ctx: Context, messages: list[dict]) -> str:
    return " ".join(message["role"] for message in messages)


@agent
async def broken(ctx: Context, text: str) -> None:
    await ctx.emit(text)
    if text == "Fail":
        raise RuntimeError("a secret")


@agent
async def double(ctx: Context, number: int) -> int:
    return 2 * number


AGENTS = [
    ModelAgent("support", "Help.", tools=[as_tool(refund, approval=True)]),
    Reasoner(name="doubted", check=lambda ctx, messages, value: False),
    *(roles, broken, double),
]


@pytest.fixture
def server(serve):
    return serve(reply, agents=AGENTS)


@pytest.fixture
def openai(server):
    with OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        yield client


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    found = []
    for block in response.text.strip().split("\n\n"):
        name, data = block.split("\n")
        found.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {found[-1]['type']}"
    return found


def user(text):
    return {"role": "user", "content": text}


def test_a_run_streams_its_calls_and_its_approval_and_then_its_text(server):
    headers = {"accept": "text/event-stream", "x-session-id": "s/1"}
    run, call, approval, done = events(
        server.post("/v1/agents/support", json="Refund", headers=headers)
    )
    assert (call["name"], call["arguments"]) == ("refund", {"order": 1, "amount": 80})
    assert (approval["run"], done["status"]) == (run["id"], "waiting")
    assert server.get("/v1/approvals?session=s/1").json()["data"] == done["approvals"]
    assert server.get("/v1/approvals?session=other").json()["data"] == []

    path = f"/v1/approvals/{approval['id']}"
    for wrong in ({}, {"approved": "no"}, [], {"approved": True, "arguments": {"amount": "x"}}):
        assert server.post(path, json=wrong).status_code == 400
    edit = {"approved": True, "arguments": {"amount": 8}}
    _, result, *texts, done = events(server.post(f"{path}?stream=true", json=edit))
    assert (result["id"], result["output"]) == (call["id"], "Refunded 8.")
    assert [each["text"] for each in texts] == ["Result:", " Refunded", " 8."]
    assert {"type": "done", **server.get(f"/v1/runs/{run['id']}").json()} == done
    assert server.post(path, json=edit).json()["error"]["code"] == "conflict"

    session = server.get("/v1/sessions/s/1").json()
    assert [each["id"] for each in session["runs"]] == [run["id"]]
    assert session["messages"][-1]["content"] == "Result: Refunded 8."
    assert server.delete("/v1/sessions/s/1").json()["deleted"]
    for gone in ("/v1/sessions/s/1", f"/v1/runs/{run['id']}"):
        assert server.get(gone).status_code == 404
    assert server.post(path, json=edit).status_code == 404


def test_a_failure_ends_the_stream_and_keeps_its_secret(server):
    *_, text, error = events(server.post("/v1/agents/broken?stream=1&session=s", json="Fail"))
    assert (text["text"], error["error"]["code"]) == ("Fail", "server_error")
    session = server.get("/v1/sessions/s")
    assert session.json()["runs"][0]["status"] == "error"
    assert "secret" not in session.text + json.dumps(error)


def test_the_new_routes_obey_the_key_and_the_host(serve):
    server = serve(reply, agents=AGENTS, access=Access(api_key="key"))
    key = {"authorization": "Bearer key"}
    run = server.post("/v1/agents/support?session=s", json="Refund", headers=key)
    assert run.status_code == 202
    routes = [
        ("GET", "/v1/approvals"),
        ("POST", f"/v1/approvals/{run.json()['approvals'][0]['id']}"),
        ("GET", f"/v1/runs/{run.json()['id']}"),
        ("GET", "/v1/sessions/s"),
        ("DELETE", "/v1/sessions/s"),
    ]
    for method, path in routes:
        for headers, status in (
            ({}, 401),
            (key | {"host": "other.example"}, 403),
            (key | {"origin": "http://other.example"}, 403),
        ):
            response = server.request(method, path, json={"approved": True}, headers=headers)
            assert response.status_code == status
    assert len(server.get("/v1/approvals", headers=key).json()["data"]) == 1


def test_an_agent_is_a_model_on_chat_completions(openai):
    def say(model, *messages, **options):
        whole = openai.chat.completions.create(model=model, messages=messages, **options)
        return whole.choices[0].message.content

    earlier = [
        {"role": "system", "content": "Hi"},
        user("a"),
        {"role": "assistant", "content": "b"},
    ]
    assert say("support", *earlier, user("c")) == "Turn 2 it is."
    assert say("roles", *earlier, user("c")) == "system user assistant user"
    assert say("broken", user("Only emitted")) == "Only emitted"
    session = {"extra_headers": {"x-session-id": "s"}}
    assert say("support", user("a"), **session) == "Turn 1 it is."
    assert say("support", *earlier, user("c"), **session) == "Turn 2 it is."
    for model, pieces in (
        ("support", ["Turn", " 1", " it", " is."]),
        ("roles", ["user"]),
        ("doubted", ["I could not find an answer that I can confirm."]),
    ):
        stream = openai.chat.completions.create(model=model, messages=[user("a")], stream=True)
        assert [text for chunk in stream if (text := chunk.choices[0].delta.content)] == pieces
    assert say("doubted", user("a")) == "I could not find an answer that I can confirm."

    listed = [model.id for model in openai.models.list()]
    assert listed == ["fake", "default", "support", "doubted", "roles", "broken"]
    with pytest.raises(NotFoundError, match="takes neither text nor messages"):
        say("double", user("1"))
    with pytest.raises(BadRequestError, match="End the messages with a user's"):
        say("support", *earlier)
    with pytest.raises(BadRequestError, match="Leave out tools"):
        say("support", user("a"), tools=[as_tool(refund).to_openai()])


def test_an_agent_is_a_model_on_responses(openai):
    waiting = openai.responses.create(model="support", input="Refund", conversation="c")
    assert waiting.output_text == "This waits for a person's approval: refund"
    assert waiting.run["approvals"][0]["arguments"] == {"order": 1, "amount": 80}
    with openai.responses.stream(model="support", input="Well?", conversation="c") as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        final = stream.get_final_response()
    assert (len(deltas), final.output_text, final.usage.output_tokens) == (4, "Turn 2 it is.", 4)


def test_the_command_lists_and_decides(server, capsys):
    def command(*arguments):
        status = dispatch(["approvals", *arguments, "--server", server.url])
        return status, *capsys.readouterr()

    for _ in range(2):
        server.post("/v1/agents/support", json="Refund")
    first, second = command("list")[1].splitlines()
    assert first.endswith('support  -  refund  {"order": 1, "amount": 80.0}')
    first, second = first.split()[0], second.split()[0]
    assert command("approve", first, "--arguments", "{")[0] == 2
    assert command("approve", first, "--arguments", '{"amount": 3}')[:2] == (
        0,
        "Result: Refunded 3.\n",
    )
    status, _, error = command("approve", first)
    assert (status, "was edited already" in error) == (2, True)
    assert command("deny", second, "--reason", "No.")[1].endswith("denied 'refund'. No.\n")
    assert command("list", "--json")[1] == "[]\n"


@pytest.mark.parametrize(
    ("emitted", "output", "is_added"),
    [
        ("Is it safe or not? ", "safe", True),
        ("Counting the beds up to 12", "2", True),
        ("It is -2", "2", True),
        ("Looking. It is safe.\n", "It is safe.", False),
        ("It is safe.\nSources: the log", "It is safe.", False),
        ("Looking...|It is| safe.", "It is safe.", False),
        ("Done", "", False),
    ],
)
def test_an_output_is_streamed_though_earlier_text_has_its_words(serve, emitted, output, is_added):
    @agent
    async def judge(ctx: Context, _: str) -> str:
        for piece in emitted.split("|"):
            await ctx.emit(piece)
        return output

    with OpenAI(base_url=f"{serve(reply, agents=[judge]).url}/v1", api_key="none") as client:
        stream = client.chat.completions.create(model="judge", messages=[user("a")], stream=True)
        text = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
    assert text == (f"{emitted}\n\n{output}" if is_added else emitted.replace("|", ""))


def test_a_stream_flag_that_is_neither_true_nor_false_is_refused_before_the_run(server):
    for flag in ("no", "maybe", ""):
        refusal = server.post(f"/v1/agents/support?stream={flag}", json="Refund")
        assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "stream")
    assert server.get("/v1/approvals").json()["data"] == []
    assert server.post("/v1/agents/double?stream=False", json=2).json() == 4


def test_both_apis_report_the_tokens_written_to_a_cache(serve):
    usage = Usage(input_tokens=9, cached_tokens=4, cache_write_tokens=3)
    server = serve(lambda request: Completion(text="Hi", usage=usage), agents=AGENTS)
    with OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        chat = client.chat.completions.create(model="support", messages=[user("a")])
        response = client.responses.create(model="support", input="a")
    for details in (chat.usage.prompt_tokens_details, response.usage.input_tokens_details):
        assert (details.cached_tokens, details.cache_write_tokens) == (4, 3)
