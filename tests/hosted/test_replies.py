import json
import math

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra_engine.errors import ModelError, UnsupportedError
from orchestra_engine.hosted import HostedModel, Prices
from orchestra_engine.hosted.transport import server_sent_data
from orchestra_engine.protocols import collect
from orchestra_engine.request import JsonSchema, Question, ReadRequest, Regex, Request
from tests.hosted.mock_server import DONE, Status, call_part, delta, refusal, says, usage

pytestmark = pytest.mark.anyio

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
OPEN_SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}


async def ask(model, **options):
    return await collect(model.stream(Request(messages=HELLO, **options)))


async def test_text_streams_in_pieces_past_empty_deltas_and_comments(connect, server):
    events = [delta(role="assistant"), b": ping\n\n", {"choices": [{}]}, *says("a\u2028", "", "b")]
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    request = Request(messages=HELLO, seed=3, stop=["x"], max_tokens=9, traceparent=parent)
    chunks = [chunk async for chunk in connect(events).stream(request)]
    assert [chunk.text for chunk in chunks] == ["a\u2028", "b", ""]
    assert chunks[-1].completion.text == "a\u2028b"
    assert server.paths == ["/v1/chat/completions"]
    assert server.headers[0]["traceparent"] == parent
    assert server.bodies[0] == {
        "model": "m",
        "messages": HELLO,
        "stream": True,
        "stream_options": {"include_usage": True},
        "seed": 3,
        "stop": ["x"],
        "max_tokens": 9,
    }


@given(st.lists(st.text()), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 20))
def test_events_survive_any_split_across_reads(texts, newline, size):
    lines = [f"data: {json.dumps(text, ensure_ascii=False)}{newline * 2}" for text in texts]
    data = "".join(lines).encode()

    async def pieces():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    async def read():
        return [json.loads(payload) async for payload in server_sent_data(pieces())]

    assert anyio.run(read) == texts


@pytest.mark.parametrize(
    "details",
    [
        {"cached_input_tokens": 400, "reasoning_tokens": 30},
        {
            "prompt_tokens_details": {"cached_tokens": 400},
            "completion_tokens_details": {"reasoning_tokens": 30},
        },
    ],
)
async def test_usage_is_priced(connect, details):
    prices = Prices(input=2, cached=0.5, output=10)
    spent = (await ask(connect(says("a", counts=usage(1000, 50, **details)), prices=prices))).usage
    assert (spent.input_tokens, spent.cached_tokens, spent.reasoning_tokens) == (1000, 400, 30)
    assert spent.cost == pytest.approx((600 * 2 + 400 * 0.5 + 50 * 10) / 1e6)


async def test_a_reported_cost_is_used_when_there_are_no_prices(connect):
    assert (await ask(connect(says("a", counts=usage(cost=0.25))))).usage.cost == 0.25


async def test_missing_usage_is_estimated(connect):
    spent = (await ask(connect([delta("x" * 400, "stop"), DONE]))).usage
    assert spent.output_tokens == 100
    assert spent.input_tokens > 0


async def test_interleaved_tool_calls_are_joined_with_the_fields_to_send_back(connect):
    signature = {"google": {"thought_signature": "sig"}}
    parts = [
        call_part(0, "a", "f", '{"x"', extra_content=signature),
        call_part(1, "b", "g"),
        call_part(0, arguments=": 1}"),
    ]
    events = [delta(reasoning_content="Hm"), *(delta(tool_calls=[part]) for part in parts)]
    completion = await ask(connect([*events, *says("Looking.")]), tools=TOOLS)
    calls = [(call.id, call.name, call.arguments) for call in completion.tool_calls]
    assert calls == [("a", "f", '{"x": 1}'), ("b", "g", "{}")]
    assert completion.finish_reason == "tool_calls"  # though the server said "stop"
    assert completion.tool_calls[0].extra == {"extra_content": signature}
    assert completion.extra == {"reasoning_content": "Hm"}


async def test_unstreamed_calls_that_share_an_index_stay_apart(connect):
    message = {"tool_calls": [call_part(0, "a", "f", "{}"), call_part(0, "b", "f", {"x": 1})]}
    reply = Status(200, {"choices": [{"message": message, "finish_reason": "stop"}]})
    calls = (await ask(connect(reply), tools=TOOLS)).tool_calls
    assert [(call.id, call.arguments) for call in calls] == [("a", "{}"), ("b", '{"x": 1}')]


async def test_calls_without_ids_get_distinct_ones(connect):
    events = [delta(tool_calls=[call_part(0, name="f"), call_part(1, name="f")]), *says()]
    assert len({call.id for call in (await ask(connect(events))).tool_calls}) == 2


async def test_a_schema_is_strict_only_where_strict_mode_takes_it(connect, server):
    model = connect(says("{}"))
    closed = {**OPEN_SCHEMA, "required": ["a"], "additionalProperties": False}
    for schema in (OPEN_SCHEMA, closed):
        await ask(model, format=JsonSchema(schema))
    sent = [body["response_format"]["json_schema"] for body in server.bodies]
    assert [(s["schema"], s["strict"]) for s in sent] == [(OPEN_SCHEMA, False), (closed, True)]


async def test_a_refused_response_format_moves_into_the_prompt(connect, server):
    model = connect(refusal(400, "response_format is not supported"), says('{"a": 1}'))
    assert (await ask(model, format=JsonSchema(OPEN_SCHEMA))).text == '{"a": 1}'
    assert "response_format" not in server.bodies[1]
    assert json.dumps(OPEN_SCHEMA) in server.bodies[1]["messages"][0]["content"]


async def test_refused_fields_are_learned_once(connect, server):
    def picky(body):
        if "max_tokens" in body:
            return refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        if "temperature" in body:
            return refusal(400, "Unsupported value: only 1 is supported.", param="temperature")
        return says("ok")

    model = connect(picky, retries=0)
    assert [(await ask(model, temperature=0)).text for _ in range(2)] == ["ok", "ok"]
    assert len(server.bodies) == 4


async def test_a_model_found_to_reason_gets_room_for_it(connect, server):
    eaten = says(finish="length", counts=usage(10, 8, reasoning_tokens=8))
    model = connect(eaten, says("yes", counts=usage(10, 90)), reasoning_tokens=100)
    completion = await ask(model, max_tokens=8)
    await ask(model, max_tokens=8)
    assert [body["max_tokens"] for body in server.bodies] == [8, 108, 108]
    assert (completion.text, completion.usage.output_tokens) == ("yes", 98)


@pytest.mark.parametrize("options", [{"opening": "The"}, {"format": Regex("a+")}])
async def test_what_a_generic_server_cannot_do_is_refused(connect, server, options):
    with pytest.raises(UnsupportedError, match="cannot honour"):
        await ask(connect(), **options)
    assert not server.bodies


async def test_the_listing_is_read_once_for_the_context_window(connect, server):
    listed = [{"id": "other", "max_model_len": 1}, {"id": "m", "max_model_len": 4096}]
    server.listing = Status(200, {"data": listed})
    model = connect(says("a"))
    async with anyio.create_task_group() as group:
        for _ in range(20):
            group.start_soon(ask, model)
    assert (await model.load()).context_window == 4096
    assert server.listings_asked == 1


async def test_a_connection_is_used_again(connect, server):
    model = connect(Status(200, {"choices": [{"message": {"content": "a"}}]}))
    await ask(model)
    await ask(model)
    assert server.ports[0] == server.ports[1]


def test_one_model_serves_successive_event_loops(server):
    server.script = [says("a")]
    model = HostedModel("m", server.url, retries=0)
    texts = [anyio.run(ask, model, backend=name).text for name in ("asyncio", "trio", "asyncio")]
    assert texts == ["a"] * 3


def first_token(**probabilities):
    top = [{"token": token, "logprob": math.log(p)} for token, p in probabilities.items()]
    event = delta("x", "length")
    event["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
    return [event, usage(), DONE]


async def test_reads_come_from_logprobs(connect):
    def reply(body):
        if "A. red" in body["messages"][0]["content"]:
            return first_token(B=0.6, A=0.2, The=0.2)
        return first_token(Yes=0.5, yes=0.25, No=0.25)

    questions = [Question("Is it?"), Question("Which?", ["red", "blue", "green"])]
    reading = await connect(reply).read(ReadRequest(text="text", questions=questions))
    assert reading.answers[0] == pytest.approx({"yes": 0.75, "no": 0.25})
    assert reading.answers[1] == pytest.approx({"red": 0.25, "blue": 0.75, "green": 0})
    assert reading.usage.input_tokens == 20


@pytest.mark.parametrize("first", [says("No"), refusal(400, "logprobs are not supported")])
async def test_reads_fall_back_to_a_constrained_choice(connect, server, first):
    model = connect(first, says('{"answer": "no"}'))
    for _ in range(2):
        reading = await model.read(ReadRequest(text="text", questions=[Question("Is it?")]))
        assert reading.answers == [{"yes": 0, "no": 1}]
    assert sum("logprobs" in body for body in server.bodies) == 1


async def test_a_read_never_invents_an_answer(connect):
    with pytest.raises(ModelError, match="none of its options"):
        await connect(says("Maybe")).read(ReadRequest(text="t", questions=[Question("Is it?")]))
