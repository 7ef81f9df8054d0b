from datetime import date
from typing import Literal

import anyio
import pytest
from pydantic import BaseModel

from orchestra import InputError, ModelError, Orchestra, agent
from orchestra.testing import Capabilities, FunctionModel, ScriptedModel, tool_call
from orchestra_agents.declared import ModelAgent, OutputError
from orchestra_agents.declared.escalation import Escalate, grounded
from orchestra_engine.errors import ContextWindowError

pytestmark = pytest.mark.anyio


class Order(BaseModel):
    number: int


MESSAGE = "My order 4417 never came."
RIGHT, WRONG = {"number": 4417}, {"number": 9001}
extract = ModelAgent("extract", "Find the order number.", output=Order, retries=0)


async def run(fast, deep, checked=None):
    models = [ScriptedModel(m) if isinstance(m, list) else m for m in (fast, deep)]
    async with Orchestra(*models, encoders=False) as orchestra:
        return await orchestra.run(checked or Escalate(extract, check=grounded), MESSAGE)


def causes(result):
    return [step.attributes["reason"] for step in result.steps if step.kind == "fallback"]


async def test_a_sound_answer_never_reaches_the_deep_model():
    result = await run([RIGHT], [])
    answer = result.output
    assert (answer.value, answer.verified, answer.rung) == (Order(**RIGHT), True, "fast")
    assert (answer.escalation, causes(result)) == (None, [])


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        (WRONG, "failed validation"),
        ("No idea", "invalid output"),
        (ModelError("Down."), "model error"),
        (ContextWindowError("Too long."), "model error"),
    ],
)
async def test_the_deep_model_takes_over_and_the_trace_says_why(first, cause):
    result = await run([first], [RIGHT])
    answer = result.output
    assert (answer.value.number, answer.verified, answer.rung) == (4417, True, "deep")
    assert [answer.escalation] == causes(result) == [cause]
    assert "9001" not in str([step.attributes for step in result.steps])


async def test_low_confidence_escalates_a_pipeline_and_all_that_it_calls():
    @agent
    async def pipeline(ctx, message: str) -> int:
        return (await ctx.run(extract, message)).number

    async def confidence(ctx, message, number):
        return 0.95 if number == 4417 else 0.6

    result = await run([WRONG], [RIGHT], Escalate(pipeline, check=confidence, min_confidence=0.9))
    assert (result.output.value, causes(result)) == (4417, ["low confidence"])
    assert result.steps.attributes["confidence"] == 0.6


async def test_a_slow_fast_model_is_cancelled():
    fast = FunctionModel(lambda request: anyio.sleep_forever())
    result = await run(fast, [RIGHT], Escalate(extract, check=grounded, fast_timeout=0.01))
    assert (result.output.verified, causes(result), fast.running) == (True, ["timeout"], 0)


@pytest.mark.parametrize(
    ("deep", "rung", "last_reason"),
    [
        (None, "fast", "There is no deep model to ask."),
        ([ModelError("Down.")], "fast", "The deep model failed. Down."),
        ([WRONG], "deep", "The number '9001' is not in the source."),
    ],
)
async def test_an_answer_that_nothing_mends_is_unverified(deep, rung, last_reason):
    answer = (await run([WRONG], deep)).output
    assert (answer.value.number, answer.verified, answer.rung) == (9001, False, rung)
    assert answer.reasons[-1] == last_reason


async def test_without_any_answer_the_error_is_raised():
    with pytest.raises(OutputError):
        await run(["No idea"], None)


@pytest.mark.parametrize("judgement", [None, "looks wrong", 7, float("nan")])
async def test_a_check_must_judge(judgement):
    with pytest.raises(InputError, match="A check returned"):
        await run([RIGHT], [], Escalate(extract, check=lambda *_: judgement))


async def test_a_rejected_draft_is_not_streamed():
    checked = Escalate(ModelAgent("a", "Reply."), check=lambda ctx, task, text: text == "Good")
    async with (
        Orchestra(ScriptedModel(["Bad"]), ScriptedModel(["Good"])) as orchestra,
        orchestra.stream(checked, "x") as stream,
    ):
        assert [text async for text in stream] == ["Good"]


async def test_an_answer_is_json_for_the_cli_and_server():
    checked = Escalate(extract, check=grounded)
    assert checked.dump((await run([RIGHT], None, checked)).output)["value"] == RIGHT


class Refund(BaseModel):
    by: date
    amount: float
    way: Literal["store_credit", "card"]


LETTER = "I paid $90, and want the amount $40 returned to my Visa by 28.12.2026."


async def check(model, **changes):
    record = Refund(**{"by": "2026-12-28", "amount": 40, "way": "card", **changes})

    @agent
    async def checking(ctx, letter):
        return await grounded(ctx, letter, record)

    async with Orchestra(model, encoders=False) as orchestra:
        return (await orchestra.run(checking, LETTER)).output


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, "pass"),
        ({"amount": 90}, "unknown"),
        ({"amount": 41}, "fail"),
        ({"by": "2026-11-03"}, "fail"),
    ],
)
async def test_a_value_must_answer_its_field(changes, verdict):
    assert (await check(ScriptedModel([]), **changes)).verdict == verdict


async def test_a_small_model_is_not_taken_at_its_word():
    call = tool_call("record", by="2026-12-28", amount=40, way="store_credit")
    validation = await check(FunctionModel(lambda _: call, capabilities=Capabilities(small=True)))
    assert validation.verdict == "unknown"
    assert "Nothing confirms the value of way." in [each.message for each in validation.reasons]
