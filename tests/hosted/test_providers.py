"""What particular providers refuse, in their own words, against the mock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from orchestra import JsonSchema, Question, ReadRequest, Request
from orchestra_engine.completion import TokenLogprob
from orchestra_engine.errors import ContextWindowError, InputError, UnsupportedError
from orchestra_engine.hosted.messages import messages_for
from orchestra_engine.hosted.profiles import PROFILES
from orchestra_engine.protocols import collect
from tests.hosted.mock_server import DONE, Status, delta, refusal, says

pytestmark = pytest.mark.anyio

HELLO = [{"role": "user", "content": "Hello"}]
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
NEEDS_RESPONSES = refusal(
    400,
    "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    param="reasoning_effort",
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def ask(model, messages=HELLO, **options):
    return collect(model.stream(Request(messages=messages, **options)))


async def test_only_what_the_caller_set_is_sent(connect, server):
    scored = delta("a", "stop")
    scored["choices"][0]["logprobs"] = {"content": [{"token": "a", "logprob": -0.5}]}
    model = connect([scored, DONE], small=True)
    await ask(model)
    assert set(server.bodies[0]) == {"model", "messages", "max_tokens", "stream", "stream_options"}
    settings = {"temperature": 0, "top_k": 5, "presence_penalty": 1, "frequency_penalty": -1}
    completion = await ask(model, logprobs=True, **settings)
    assert settings.items() <= server.bodies[1].items() and server.bodies[1]["logprobs"]
    assert completion.logprobs == (TokenLogprob("a", -0.5),)
    assert (await model.load()).small


async def test_a_refused_field_is_dropped_and_a_refused_schema_prompted(connect, server):
    fields = [refusal(400, words) for words in ("`temperature` ist veraltet.", "response_format?")]
    model = connect(*fields, says('```json\n{"a": 1}\n```'))
    completion = await ask(model, temperature=0, format=JsonSchema({"required": ["a"]}), whole=True)
    assert completion.text == '{"a": 1}'
    assert "temperature" not in server.bodies[1]
    assert '["a"]' in server.bodies[2]["messages"][0]["content"]
    await ask(model, temperature=0, format=JsonSchema({"required": ["b"]}))
    assert "response_format" in server.bodies[3] and "temperature" not in server.bodies[3]


async def test_a_change_that_did_not_help_is_forgotten(connect, server):
    model = connect(*[refusal(400, "Something about temperature")] * 3, says("ok"))
    with pytest.raises(InputError):
        await ask(model, HELLO * 2, temperature=0)
    await ask(model, HELLO * 2, temperature=0)
    assert server.bodies[3] == server.bodies[0] != server.bodies[1] != server.bodies[2]


async def test_an_adapter_is_refused(connect):
    with pytest.raises(UnsupportedError, match="adapter"):
        await ask(connect(says("a")), adapter="skill")


def completed(*output):
    usage = {"input_tokens": 9, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 2}}
    return {"type": "response.completed", "response": {"output": output, "usage": usage}}


async def test_tools_move_to_responses_and_reasoning_goes_back(connect, server):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "secret"}
    call = {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": "{}"}
    words = [{"type": "response.output_text.delta", "delta": word} for word in ("Co", "ld")]
    model = connect(NEEDS_RESPONSES, [completed(thought, call)], [*words, completed()], says("Hi"))
    first = await ask(model, tools=[WEATHER], tool_choice=WEATHER, effort="high")
    assert (first.finish_reason, first.tool_calls[0].id) == ("tool_calls", "c1")
    assert (first.usage.input_tokens, first.usage.cached_tokens) == (9, 2)
    asked = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    history = [
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [asked], **first.extra},
        {"role": "tool", "tool_call_id": "c1", "content": "-3"},
    ]
    assert (await ask(model, history, tools=[WEATHER], format=JsonSchema({}))).text == "Cold"
    assert (await ask(model, history)).text == "Hi"
    routes = [path.removeprefix("/v1/") for path in server.paths]
    assert routes == ["chat/completions", "responses", "responses", "chat/completions"]
    _, opening, following, plain = server.bodies
    result = {"type": "function_call_output", "call_id": "c1", "output": "-3"}
    assert following["input"] == [*HELLO, thought, call, result]
    assert (opening["reasoning"], opening["store"]) == ({"effort": "high"}, False)
    assert opening["tool_choice"] == {"type": "function", "name": "weather"}
    assert "secret" not in str(plain)
    assert opening["tools"] == [{"type": "function", "strict": False, **WEATHER["function"]}]
    assert set(following) <= set(ResponseCreateParamsStreaming.__annotations__)


async def test_without_that_route_tools_switch_reasoning_off(connect, server):
    await ask(connect(NEEDS_RESPONSES, Status(404), says("ok")), tools=[WEATHER])
    assert server.bodies[2]["reasoning_effort"] == "none"


async def test_a_model_that_has_only_responses(connect):
    only = refusal(404, "This model is only supported in v1/responses and not in v1/chat.")
    message = {"type": "message", "content": [{"type": "output_text", "text": "so far"}]}
    cut = {"output": [message], "incomplete_details": {"reason": "max_output_tokens"}}
    error = {"code": "context_length_exceeded", "message": "Too long."}
    failed = {"type": "response.failed", "response": {"error": error}}
    model = connect(only, Status(200, {"object": "response", **cut}), [failed])
    completion = await ask(model)
    assert (completion.text, completion.finish_reason) == ("so far", "length")
    with pytest.raises(ContextWindowError):
        await ask(model)


@pytest.mark.parametrize(
    "words",
    [
        "The input token count (34000) exceeds the maximum number of tokens allowed (32768).",
        "The input token count exceeds the maximum number of tokens allowed 1048576.",
        "This model's maximum prompt length is 32768 but the request contains 34000 tokens.",
        "the prompt is longer than the context length currently available to the model",
    ],
)
async def test_an_exceeded_context_is_recognised(connect, words):
    with pytest.raises(ContextWindowError):
        await ask(connect(Status(400, [{"error": {"code": 400, "message": words}}])))


@pytest.mark.parametrize("status", [400, 500])
async def test_a_refused_order_of_roles_is_mended(connect, server, status):
    def strict(body):
        return refusal(status, "No.") if body["messages"] == history else says("ok")

    history = [
        *HELLO,
        *HELLO,
        {"role": "assistant", "tool_calls": [{"id": "call_1", "function": {"name": "f"}}]},
        {"role": "tool", "tool_call_id": "call_1", "content": "-3"},
        *HELLO,
    ]
    await ask(connect(strict), history)
    sent = server.bodies[-1]["messages"]
    assert [m["role"] for m in sent] == ["user", "assistant", "tool", "assistant", "user"]
    assert sent[1]["tool_calls"][0]["id"] == sent[2]["tool_call_id"] != "call_1"


@given(st.lists(st.sampled_from(["system", "developer", "user", "assistant"]), min_size=1))
def test_any_roles_come_to_alternate_and_keep_their_text(roles):
    given = [{"role": role, "content": f"<{n}>"} for n, role in enumerate(roles)]
    sent = messages_for(Request(messages=given), PROFILES["mistral"])
    turns = [m["role"] for m in sent[sent[0]["role"] == "system" :]]
    assert turns == ["user", "assistant"] * (len(turns) // 2) + ["user"]
    assert all(m["content"] in str(sent) for m in given)


async def test_ollama_gives_its_window_and_may_not_cut_a_prompt(connect, server):
    listed = [{"id": "m:latest", "owned_by": "library"}]
    loaded = [{"name": "m:latest", "context_length": 2048}]
    server.listing = Status(200, {"data": listed, "models": loaded})
    too_long = Status(400, {"error": "request (9000 tokens) exceeds the available context size"})
    model = connect(Status(200, {}), says("ok"), Status(200, {}), says("ok"), too_long)
    assert (await model.load()).context_window == 2048
    long = [{"role": "user", "content": "word " * 1000}]
    assert (await ask(model)).text == (await ask(model, long)).text == "ok"
    with pytest.raises(ContextWindowError, match="2,048 tokens"):
        await ask(model, long)
    chat = "/v1/chat/completions"
    assert server.paths == ["/api/generate", chat, "/api/chat", chat, "/api/chat"]
    assert server.bodies[-1]["truncate"] is False


@pytest.mark.parametrize(
    ("first", "answer"),
    [
        (refusal(403, "You are not allowed to request logprobs from this model"), "No."),
        (refusal(400, "Logprobs is not enabled for this model"), '{"answer": "No"}'),
        (refusal(400, "max_tokens must be at least 16"), "**No**, it is not."),
        (says("I"), '```json\n{"answer": false}\n```'),
    ],
)
async def test_a_read_without_logprobs_asks_for_one_option(connect, first, answer):
    def reply(body):
        return first if "logprobs" in body else says(answer)

    reading = await connect(reply).read(ReadRequest(text="t", questions=[Question("Is it?")]))
    assert reading.answers == [{"yes": 0, "no": 1}]
