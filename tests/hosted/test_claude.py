"""Claude through the Messages API, against a mock that Anthropic's SDK agrees with."""

import itertools
import json
from typing import Literal

import anthropic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from orchestra import JsonSchema, Orchestra, Question, ReadRequest, Reasoner, Request
from orchestra.cli import dispatch
from orchestra_agents.declared.loop import assistant_message
from orchestra_engine import errors
from orchestra_engine.hosted import HostedModel
from orchestra_engine.hosted.claude.body import messages_body
from orchestra_engine.hosted.claude.features import ClaudeFeatures, read_features
from orchestra_engine.hosted.profiles import PROFILES
from orchestra_engine.protocols import collect
from tests.hosted import mock_claude
from tests.hosted.mock_claude import answers, error, model_info, sse, text, thinking, tool_use
from tests.hosted.mock_server import CUT, Status, says

pytestmark = pytest.mark.anyio

OPUS = "claude-opus-5-6"
SYSTEM, HELLO = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Forecast"}}
RESULT = {"role": "tool", "tool_call_id": "toolu_1", "content": "-3"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def claude(connect, server):
    def make(*script, name=OPUS, **options):
        server.listing = model_info(name)
        return connect(*script, name=name, profile="anthropic", **options)

    return make


def ask(model, messages=(HELLO,), **options):
    return collect(model.stream(Request(messages=list(messages), **options)))


async def test_the_sdk_and_we_read_the_same_reply(claude, server):
    hidden = {"type": "redacted_thinking", "data": "x"}
    blocks = thinking(), text("Let me look."), hidden, tool_use("weather", city="Tromsø")
    model = claude(answers(*blocks, tool_use("now", "toolu_2")), api_key="dummy")
    chunks = [chunk async for chunk in model.stream(Request(messages=[HELLO], tools=[WEATHER]))]
    ours, body = chunks[-1].completion, dict(server.bodies[0])
    del body["stream"]
    async with (
        anthropic.AsyncAnthropic(base_url=f"http://{server.address}", api_key="dummy") as client,
        client.messages.stream(**body) as stream,
    ):
        theirs = await stream.get_final_message()
    assert [chunk.text for chunk in chunks] == ["Let", " ", "me", " ", "look.", ""]
    assert ours.extra["claude_turn"]["content"] == [
        block.model_dump(exclude_none=True) for block in theirs.content
    ]
    calls = [(b.id, b.name, b.input) for b in theirs.content if b.type == "tool_use"]
    assert [(c.id, c.name, json.loads(c.arguments)) for c in ours.tool_calls] == calls
    assert (ours.finish_reason, theirs.stop_reason) == ("tool_calls", "tool_use")
    usage = ours.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens) == (3510, 3000, 500)
    assert usage.output_tokens == theirs.usage.output_tokens
    assert usage.reasoning_tokens == theirs.usage.output_tokens_details.thinking_tokens
    assert usage.total_cost == pytest.approx((10 * 4 + 3000 * 0.2 + 500 * 5 + 50 * 20) / 1e6)
    assert server.paths == ["/v1/messages"] * 2 and server.bodies[0] == server.bodies[1]
    for header in ("anthropic-version", "authorization"):
        assert server.headers[0][header] == server.headers[1][header]
    assert (await model.load()).context_window == 200_000


def test_a_reasoner_keeps_its_thinking_across_tool_turns(server):
    def weather(city: str) -> str:
        """The forecast."""
        return "-3"

    server.listing = model_info(OPUS)
    server.script = [
        answers(thinking(), tool_use("weather", city="Oslo")),
        answers(text("Now Bergen."), thinking(), tool_use("weather", "toolu_2", city="Bergen")),
        answers(text("Both are cold.")),
    ]
    with Orchestra(None, f"{OPUS}@{server.url}/messages", encoders=False) as orchestra:
        result = orchestra.run_sync(Reasoner(tools=[weather]), "Oslo or Bergen?")
    assert "Both are cold." in str(result.output) and result.cost == pytest.approx(3 * 0.00414)
    kinds = [[b["type"] for b in turn["content"]] for turn in server.bodies[2]["messages"][1::2]]
    assert kinds == [["thinking", "tool_use"], ["text", "thinking", "tool_use"]]


async def test_thinking_is_dropped_only_where_its_prefix_changed(claude, connect, server):
    model = claude(answers(thinking(), tool_use("weather", city="Oslo")))
    first = assistant_message(await ask(model, tools=[WEATHER]))
    compacted = [{"role": "user", "content": "A summary."}, first, RESULT]
    second = assistant_message(await ask(model, compacted, tools=[WEATHER]))
    stored = json.loads(json.dumps([*compacted, second, RESULT], sort_keys=True))
    await ask(model, stored, tools=[WEATHER])
    await ask(model, [HELLO, first | {"content": "Edited."}, RESULT], tools=[WEATHER])
    kept = [[t["content"][0]["type"] for t in body["messages"][1::2]] for body in server.bodies]
    assert kept == [[], ["tool_use"], ["tool_use", "thinking"], ["text"]]
    await ask(connect(says("a")), [HELLO, first, RESULT])
    assert "signature" not in str(server.bodies[-1])


@pytest.mark.parametrize("name", mock_claude.THINKING_TYPES)
def test_every_model_accepts_every_combination_of_settings(name):
    features = read_features(model_info(name).body)
    call = {"id": "functions.weather:0", "function": {"name": "weather", "arguments": "{"}}
    result = RESULT | {"tool_call_id": call["id"], "content": ""}
    for messages, effort, tool_choice, sampling in itertools.product(
        ([SYSTEM, HELLO], [HELLO, {"role": "assistant", "tool_calls": [call]}, SYSTEM, result]),
        (None, "instant", "low", "high"),
        (None, "auto", "none", "required", WEATHER),
        ({"temperature": 2, "top_p": 0.5, "seed": 1}, {"max_tokens": 60_000, "top_k": 3}),
    ):
        tools = {"tools": [WEATHER], "tool_choice": tool_choice} if tool_choice else {}
        request = Request(messages=messages, effort=effort, **tools, **sampling)
        mock_claude.check(
            messages_body(name, request, PROFILES["anthropic"], features, 8192, {})[0]
        )


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(["system", "developer", "user", "assistant"]), st.booleans()),
        min_size=1,
    )
)
def test_any_conversation_is_accepted_and_keeps_its_text(turns):
    messages = [
        {"role": role, "content": " " if is_blank else f"<{number}>"}
        for number, (role, is_blank) in enumerate(turns)
    ]
    request = Request(messages=messages)
    body, _ = messages_body(OPUS, request, PROFILES["anthropic"], ClaudeFeatures(), 0, {})
    mock_claude.check(body)
    assert all(message["content"] in str(body) for message in messages)


@pytest.mark.parametrize(
    ("name", "effort", "thinks", "sent_effort", "limit"),
    [
        (OPUS, None, None, None, 8292),
        (OPUS, "instant", None, "low", 8292),
        (OPUS, "high", {"type": "adaptive"}, "high", 8292),
        ("claude-sonnet-5-5", "instant", {"type": "between_tools"}, "low", 100),
        ("claude-haiku-4-5", None, None, None, 100),
        ("claude-haiku-4-5", "low", {"type": "enabled", "budget_tokens": 2048}, None, 2148),
    ],
)
async def test_effort_sets_thinking(claude, server, name, effort, thinks, sent_effort, limit):
    await ask(claude(answers(text("a")), name=name), effort=effort, max_tokens=100)
    [body] = server.bodies
    sent = body.get("thinking"), body.get("output_config", {}).get("effort"), body["max_tokens"]
    assert sent == (thinks, sent_effort, limit)


async def test_only_what_will_be_sent_again_is_cached(claude, server):
    model, reply = claude(answers(text("a"))), {"role": "assistant", "content": "Hi"}
    own = {"role": "user", "content": [text("A book.") | {"cache_control": {"type": "ephemeral"}}]}
    await ask(model, [SYSTEM, HELLO])
    await ask(model, [SYSTEM, HELLO], tools=[WEATHER])
    await ask(model, [SYSTEM, *[HELLO, reply] * 2, HELLO])
    await ask(model, [SYSTEM, own, reply, HELLO])
    await ask(claude(answers(text("a")), extra_body={"cache_control": None}), [SYSTEM, HELLO])
    marks = [
        "".join(
            "x" if "cache_control" in str(part) else "." for part in (b["system"], *b["messages"])
        )
        for b in server.bodies
    ]
    assert marks == ["x.", "xx", "x..x.x", ".x..", ".."]


async def test_a_cache_that_lasts_an_hour_costs_more(claude, server):
    hour = {"type": "ephemeral", "ttl": "1h"}
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 1000}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 0}
    model = claude(answers(text("a"), usage=usage), extra_body={"cache_control": hour})
    assert (await ask(model, [SYSTEM, HELLO])).usage.cost == pytest.approx(0.008 + 0.001)
    assert server.bodies[0]["system"][0]["cache_control"] == hour


class Line(BaseModel):
    minimum: int = Field(ge=1)


class Order(BaseModel):
    kind: Literal["a", "b"]
    lines: list[Line] = Field(min_length=2)
    note: str | None = None


class Tree(BaseModel):
    children: list["Tree"]


class Tally(BaseModel):
    counts: dict[str, int]


async def test_a_schema_is_enforced_or_else_goes_in_the_prompt(claude, server):
    model = claude(answers(text('```json\n{"a": 1}\n```')))
    for kind in (Order, Tally, Tree, Tree, Order):
        assert (await ask(model, format=JsonSchema.of(kind), whole=True)).text == '{"a": 1}'
    enforced = ["output_config" in body for body in server.bodies]
    assert enforced == [True, False, True, False, False, True]  # a tree is refused once
    assert enforced == ["system" not in body for body in server.bodies]
    line = server.bodies[0]["output_config"]["format"]["schema"]["$defs"]["Line"]
    assert line["properties"]["minimum"]["description"] == '{"minimum": 1}'


async def test_a_required_tool_is_asked_for_where_it_cannot_be_forced(claude, server):
    model = claude(answers(text("No.")), answers(tool_use("weather")), answers(text("No.")))
    completion = await ask(model, tools=[WEATHER], tool_choice=WEATHER)
    assert (completion.tool_calls[0].arguments, completion.usage.output_tokens) == ("{}", 100)
    assert "calling the tool weather" in str(server.bodies[0]["messages"])
    with pytest.raises(errors.ModelError, match="did not call the required tool"):
        await ask(model, tools=[WEATHER], tool_choice="required")


@pytest.mark.parametrize(
    ("stop", "reason"), [("max_tokens", "length"), ("refusal", "content_filter")]
)
async def test_a_call_that_was_cut_off_is_no_call(claude, stop, reason):
    completion = await ask(claude(answers(tool_use("pay", amount=12345), stop=stop)))
    assert (completion.finish_reason, completion.tool_calls) == (reason, ())


async def test_a_blank_stop_is_applied_here(claude, server):
    model = claude(answers(text("One.\n\nTwo."), stop="max_tokens"))
    chunks = [c async for c in model.stream(Request(messages=[HELLO], stop=["\n\n", "END"]))]
    assert "".join(chunk.text for chunk in chunks) == chunks[-1].completion.text == "One."
    assert chunks[-1].completion.finish_reason == "stop"
    assert server.bodies[0]["stop_sequences"] == ["END"]


async def test_images_and_reads(claude, server):
    model = claude(answers(text('{"answer": "no"}')))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    await ask(model, [{"role": "user", "content": [image]}])
    assert server.bodies[0]["messages"][0]["content"][0]["source"]["media_type"] == "image/png"
    reading = await model.read(ReadRequest(text="t", questions=[Question("Is it?")]))
    assert (reading.answers, len(server.bodies)) == ([{"yes": 0, "no": 1}], 2)


OVERLOADED = error(529, "overloaded_error", "Overloaded")


@pytest.mark.parametrize(
    "fault",
    [
        OVERLOADED,
        [sse(OVERLOADED.body)],
        lambda body: answers(text("ok"))(body)[:-1],
        lambda body: [*answers(text("ok"))(body)[:4], CUT],
        answers(text("ok"), stop="schema_enforcement_failed"),
    ],
)
async def test_a_passing_fault_is_retried(claude, server, fault):
    assert ((await ask(claude(fault, answers(text("ok"))))).text, len(server.bodies)) == ("ok", 2)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ([sse(OVERLOADED.body)], errors.OverloadedError),
        (error(401, "authentication_error", "invalid x-api-key"), errors.ModelLoadError),
        (error(404, "not_found_error", "model: claude"), errors.ModelLoadError),
        (
            error(400, "invalid_request_error", "prompt is too long: 9 > 8"),
            errors.ContextWindowError,
        ),
        (error(413, "request_too_large", "Too large"), errors.InputError),
    ],
)
async def test_a_lasting_fault_is_named(claude, fault, kind):
    with pytest.raises(kind, match="answered"):
        await ask(claude(fault))


async def test_a_gateway_that_neither_describes_models_nor_streams(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    whole = {"type": "message", "content": [text("a")], "stop_reason": "end_turn"}
    server.script = [Status(200, whole | {"usage": {"input_tokens": 5, "output_tokens": 1}})]
    for base, url in (("", f"{server.url}/messages"), (f"http://{server.address}", server.url)):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", base)
        model = HostedModel(OPUS, url)
        assert (await ask(model, temperature=0)).text == "a"
        await model.aclose()
    assert server.paths == ["/v1/messages"] * 2
    assert [headers["x-api-key"] for headers in server.headers] == [None, "dummy"]


def test_the_command_line(server, capsys):
    server.script = [answers(text("Hello there."))]
    assert dispatch(["generate", "Hi", "--model", f"{OPUS}@{server.url}/messages"]) == 0
    assert capsys.readouterr().out.strip() == "Hello there."
