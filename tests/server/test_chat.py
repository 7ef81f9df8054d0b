"""The model routes, through the real `openai` client and on the wire."""

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from orchestra import JsonSchema, ModelError, Regex
from orchestra.server.errors import ApiError
from orchestra.server.parameters import ChatBody, parse
from orchestra.testing import FunctionModel, ScriptedModel, tool_call
from orchestra_engine.completion import Chunk, Completion, TokenLogprob
from orchestra_engine.errors import ContextWindowError, OverloadedError
from tests.engine.test_schema_limits import chain
from tests.server.harness import CHAT, HELLO, CanvasModel

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


def sdk(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def test_a_reply_and_the_parameters_behind_it(serve):
    server = serve(lambda request: "Hi there")
    reply = sdk(server).chat.completions.create(
        model="default",
        messages=[
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": t} for t in ("a", "b")]},
        ],
        max_tokens=5,
        max_completion_tokens=7,
        temperature=0.5,
        top_p=0.9,
        seed=3,
        stop="END",
        reasoning_effort="minimal",
        n=1,
        presence_penalty=0,
        logit_bias=None,
    )
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    assert (reply.model, reply.choices[0].message.content) == ("fake", "Hi there")
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (4, 6)
    [request] = server.model.requests
    assert request.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "a\nb"},
    ]
    assert (request.max_tokens, request.temperature, request.top_p) == (7, 0.5, 0.9)
    assert (request.seed, request.stop, request.effort) == (3, ["END"], "instant")


def test_what_ordinary_clients_send_is_honoured_or_accepted(serve):
    scored = Completion(text="Hi", logprobs=[TokenLogprob("Hi", -0.25)])
    server = serve(lambda request: scored)
    settings = {"top_k": 40, "presence_penalty": 0.5, "frequency_penalty": -1, "logprobs": True}
    harmless = {"store": True, "service_tier": "flex", "prompt_cache_retention": "24h"}
    body = HELLO | settings | harmless | {"max_tokens": -1, "reasoning_effort": "max"}
    [token] = (
        sdk(server).chat.completions.create(**HELLO, extra_body=body).choices[0].logprobs.content
    )
    assert (token.token, token.logprob) == ("Hi", -0.25)
    [request] = server.model.requests
    assert settings.items() <= vars(request).items()
    assert (request.max_tokens, request.effort, request.temperature) == (4096, "high", None)
    assert server.events(CHAT, body)[0][-1]["choices"][0]["logprobs"]["content"][0]["token"] == "Hi"


def test_a_schema_past_the_limits_never_reaches_the_model(serve):
    server = serve(lambda request: "{}")
    for schema in (chain(3000), {"$ref": "#"}):
        form = {"type": "json_schema", "json_schema": {"schema": schema}}
        tool = {"type": "function", "name": "f", "parameters": schema}
        assert server.post(CHAT, json=HELLO | {"response_format": form}).status_code == 400
        refusal = server.post("/v1/responses", json={"input": "Hello", "tools": [tool]})
        assert (refusal.status_code, "$ref" in refusal.text) == (400, True)
    assert not server.model.requests


def test_a_stream_appends_and_has_usage_only_when_asked(serve):
    text = "one\u2028two\x85 three 日本\n\ndata: [DONE]"
    server = serve(lambda request: text)
    create = sdk(server).chat.completions.create
    *chunks, last = create(**HELLO, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert [chunk.choices[0].delta.role for chunk in chunks[:2]] == ["assistant", None]
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert (last.choices, last.usage.completion_tokens) == ([], 6)
    events, is_done = server.events(CHAT, HELLO)
    assert is_done and not any("usage" in event for event in events)


def test_a_tool_loop_whole_and_streamed(serve):
    calls = [tool_call("weather", city="Oslo"), tool_call("weather", city="Lima")]
    server = serve(ScriptedModel([calls, "Cold.", calls, calls]))
    chat = sdk(server).chat.completions
    choice = chat.create(**HELLO, tools=[WEATHER], tool_choice="required").choices[0]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    result = {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id, "content": "-3"}
    chat.create(model="default", messages=[*HELLO["messages"], choice.message, result])
    _, asked, answered = server.model.requests[1].messages
    assert asked["tool_calls"][1]["function"]["arguments"] == '{"city": "Lima"}'
    assert answered == result
    with chat.stream(**HELLO, tools=[WEATHER]) as stream:
        streamed = stream.get_final_completion().choices[0].message.tool_calls
    assert [call.function.arguments for call in streamed] == [call.arguments for call in calls]
    single = chat.create(**HELLO, tools=[WEATHER], parallel_tool_calls=False)
    assert len(single.choices[0].message.tool_calls) == 1


def test_formats_reach_the_model(serve):
    class City(BaseModel):
        name: str

    server = serve(lambda request: City(name="Oslo"))
    chat = sdk(server).chat.completions
    assert chat.parse(**HELLO, response_format=City).choices[0].message.parsed.name == "Oslo"
    chat.create(**HELLO, response_format={"type": "json_object"})
    chat.create(**HELLO, extra_body={"regex": "a+"})
    schema, anything, regex = (request.format for request in server.model.requests)
    assert schema.schema["required"] == ["name"]
    assert (anything, regex) == (JsonSchema({"type": "object"}), Regex("a+"))


def test_diffusing_frames_replace_each_other_and_the_last_is_clean(serve):
    events, _ = serve(CanvasModel()).events(CHAT, {**HELLO, "diffusing": True})
    *frames, finish = events
    assert [frame["choices"][0]["delta"]["content"] for frame in frames] == [
        "The sky░",
        "The sky is green",
        "The sky is blue░",
        "The sky is blue.",
    ]
    assert [frame["diffusion_meta"]["diffusion_progress"] for frame in frames] == [0, 0, 0, 1]
    assert finish["choices"][0]["delta"] == {} and "diffusion_meta" not in finish


def test_diffusing_works_on_a_model_without_a_canvas(serve):
    events, _ = serve(lambda request: "a b").events(CHAT, {**HELLO, "diffusing": True})
    assert [event["choices"][0]["delta"].get("content") for event in events] == [
        *("a", "a b", "a b"),
        None,
    ]


@pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of its completions API
def test_fill_in_the_middle(serve):
    body = {"model": "default", "prompt": "def f(", "suffix": "):"}
    server = serve(CanvasModel())
    reply = server.post("/v1/fim/completions", json=body).json()
    assert (reply["object"], reply["choices"][0]["text"]) == ("text_completion", "The sky is blue.")
    [request] = server.model.requests
    assert (request.suffix, request.stop, request.max_tokens) == ("):", ["\n\n"], 512)
    chunks = sdk(server).completions.create(**body, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "The sky is blue."
    for unable in (serve(lambda request: "x"), serve(None)):
        assert unable.post("/v1/fim/completions", json=body).status_code == 400
        assert unable.post("/v1/fim/completions", json={"prompt": "a"}).status_code == 400


def test_models_and_their_names(serve):
    deep = FunctionModel(lambda request: "deep", name="org/big")
    client = sdk(serve(lambda request: "fast", deep_model=deep))
    assert [model.id for model in client.models.list()] == ["fake", "default", "org/big", "deep"]
    assert client.models.retrieve("org/big").owned_by == "orchestra"
    for name, text in {"fake": "fast", "org/big": "deep", "deep": "deep"}.items():
        reply = client.chat.completions.create(**{**HELLO, "model": name})
        assert reply.choices[0].message.content == text
    with pytest.raises(openai.NotFoundError, match="mercury-3"):
        client.chat.completions.create(**{**HELLO, "model": "mercury-3"})


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"n": 2}, "n"),
        ({"top_logprobs": 3}, "top_logprobs"),
        ({"frequency_penalty": 2.5}, "frequency_penalty"),
        ({"adapter": "/a/folder"}, "adapter"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"logit_bias": {"1": 5}}, "logit_bias"),
        ({"temprature": 1}, "temprature"),
        ({"temperature": 3}, "temperature"),
        ({"reasoning_effort": "huge"}, "reasoning_effort"),
        ({"diffusing": True}, "diffusing"),
        ({"stop": ["a", ""]}, "stop[1]"),
        ({"messages": None}, "messages"),
        ({"messages": [{"content": "a"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0]"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "messages[0].content"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": WEATHER}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"regex": "a", "choices": ["a"]}, "choices"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(change, param):
    with pytest.raises(ApiError) as refusal:
        parse(ChatBody, HELLO | change).request()
    assert (refusal.value.status, refusal.value.param) == (400, param)
    assert param in refusal.value.message


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from([*ChatBody.model_fields, "n"]), JSON, max_size=2))
def test_any_body_is_a_request_or_a_400(change):
    try:
        assert parse(ChatBody, HELLO | change).request().messages
    except ApiError as error:
        assert error.status == 400 and error.param


@pytest.mark.parametrize("stream", [False, True])
def test_failures_get_their_own_status(serve, stream):
    failures = [
        ContextWindowError("long"),
        OverloadedError("full"),
        ModelError("x"),
        KeyError("k3y"),
    ]
    server = serve(ScriptedModel(failures))
    responses = [server.post(CHAT, json={**HELLO, "stream": stream}) for _ in failures]
    assert [(r.status_code, r.json()["error"]["code"]) for r in responses] == [
        (400, "context_length_exceeded"),
        (429, "rate_limit_reached"),
        (502, "model_error"),
        (500, "server_error"),
    ]
    assert responses[1].headers["retry-after"] == "1"
    assert "k3y" not in responses[3].text and responses[3].headers["x-run-id"]


def test_a_failure_in_mid_stream_raises_in_the_client(serve):
    class Breaks(FunctionModel):
        async def stream(self, request):
            yield Chunk(text="so far")
            raise ModelError("It broke.")

    chunks = sdk(serve(Breaks(str))).chat.completions.create(**HELLO, stream=True)
    assert next(chunks).choices[0].delta.content == "so far"
    with pytest.raises(openai.APIError, match="It broke"):
        next(chunks)
