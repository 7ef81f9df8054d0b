"""Every family through `LocalModel`. Random weights are the hardest case for a grammar."""

import json
import re

import jsonschema
import pytest

from orchestra_engine.errors import ContextWindowError, UnsupportedError
from orchestra_engine.local.model import LocalModel
from orchestra_engine.protocols import collect
from orchestra_engine.request import Choices, JsonSchema, Question, ReadRequest, Regex, Request
from tests.diffusion.tiny import MASK, TURN_END

pytestmark = pytest.mark.anyio

FULL = ["a2d-mdlm", "dream", "llada"]
CACHING = ["a2d-bd3lm", "sdar", "fast-dllm", "nemotron", "nemotron:self-verifying", "gemma"]
HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 6},
        "days": {"type": "array", "items": {"enum": ["mon", "tue"]}},
        "warm": {"type": "boolean"},
    },
    "required": ["city", "days", "warm"],
    "additionalProperties": False,
}


@pytest.fixture(params=FULL + CACHING)
async def model(request, checkpoint):
    family, _, variant = request.param.partition(":")
    options = {"device": "cpu", "cache_tokens": 1000, "variant": variant or None}
    model = LocalModel(checkpoint(family), **options)
    yield model
    await model.aclose()


def only(families):
    return pytest.mark.parametrize("model", families, indirect=True)


async def complete(model, **fields):
    return await collect(model.stream(Request(**fields)))


async def test_output_follows_every_kind_of_format(model):
    for seed, effort in enumerate(("instant", "high")):
        fields = {"messages": HELLO, "temperature": seed, "seed": seed, "effort": effort}
        # A sixteenth of the limit is kept in hand, and one more day takes eight byte-sized tokens.
        answer = await complete(model, format=JsonSchema(SCHEMA), max_tokens=144, **fields)
        jsonschema.validate(json.loads(answer.text), SCHEMA)
        assert answer.finish_reason == "stop"
        assert answer.usage.pinned_tokens >= len('{"city": ", "days": [, "warm": }')
        pattern = r"[0-9]{4}-[a-f]{1,3}"
        answer = await complete(model, format=Regex(pattern), max_tokens=20, **fields)
        assert re.fullmatch(pattern, answer.text)
    answer = await complete(model, messages=HELLO, format=Choices(["red", "green"]), max_tokens=9)
    assert answer.text in ("red", "green")
    assert answer.usage.passes == 1


async def test_a_format_that_does_not_fit_ends_with_length(model):
    answer = await complete(model, messages=HELLO, format=JsonSchema(SCHEMA), max_tokens=12)
    assert (answer.finish_reason, answer.usage.output_tokens) == ("length", 12)


async def test_a_required_tool_call_is_valid(model):
    tools = [{"function": {"name": name, "parameters": SCHEMA}} for name in ("plan", "book")]
    fields = {"tools": tools, "tool_choice": "required", "max_tokens": 110, "effort": "instant"}
    answer = await complete(model, prompt="Call one: ", **fields)
    assert answer.tool_calls[0].name in ("plan", "book")
    jsonschema.validate(json.loads(answer.tool_calls[0].arguments), SCHEMA)


async def test_reads_do_not_depend_on_their_company(model):
    questions = [Question("Is it warm?"), Question("Which day?", ("mon", "tue", "wed"))]
    together = await model.read(ReadRequest(text="A warm Monday.", questions=questions))
    alone = await model.read(ReadRequest(text="A warm Monday.", questions=questions[1:]))
    assert [sum(answer.values()) for answer in together.answers] == pytest.approx([1, 1])
    assert together.answers[1] == pytest.approx(alone.answers[0], abs=1e-3)
    assert (alone.usage.cached_tokens > 0) == (not (await model.load()).fill_in_middle)


async def test_a_stream_shows_its_canvases_and_adds_up_to_its_text(model):
    request = Request(messages=HELLO, opening="Well", max_tokens=20, show_canvas=True)
    chunks = [chunk async for chunk in model.stream(request)]
    assert "".join(chunk.text for chunk in chunks) == chunks[-1].completion.text
    assert chunks[-1].completion.text.startswith("Well")
    states = {cell.state for chunk in chunks for cell in chunk.canvas or ()}
    assert {"pinned", "settled"} < states


async def test_an_answer_may_reach_the_end_of_the_window(model):
    window = (await model.load()).context_window
    fields = {"format": Regex("[ab]*c{99}"), "max_tokens": 50, "effort": "instant"}
    answer = await complete(model, prompt="x" * (window - 2), **fields)
    assert (answer.finish_reason, answer.usage.output_tokens) == ("length", 2)
    with pytest.raises(ContextWindowError):
        await complete(model, prompt="x" * window)


@only(["llada"])
async def test_the_text_of_a_mask_or_control_token_stays_text(model):
    chat = (await model.engine()).chat
    text = "a <|mask|> and <|im_end|>"
    prompt = chat.encode_messages([{"role": "user", "content": text}])
    assert (prompt.count(MASK), prompt.count(TURN_END)) == (0, 1)
    assert chat.tokenizer.decode(chat.encode_prompt(text)) == text


@only(FULL)
@pytest.mark.parametrize("prefix", ["def f(", ""])
async def test_full_attention_fills_in_the_middle(model, prefix):
    first, second = [
        await complete(model, prompt=prefix, suffix=suffix, max_tokens=12)
        for suffix in ("): pass", " = [1, 2, 3]")
    ]
    assert first.finish_reason == "stop"
    assert 1 <= first.usage.output_tokens <= 12
    assert first.text != second.text


@only(CACHING)
async def test_the_others_say_that_they_cannot(model):
    assert not (await model.load()).fill_in_middle
    with pytest.raises(UnsupportedError, match="cannot fill in the middle"):
        await complete(model, prompt="a", suffix="b")
