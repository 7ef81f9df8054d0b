import json
import re
from pathlib import Path

import anyio
import pytest

from orchestra import ModelError, Orchestra
from orchestra.compaction import Compactor, CompactorInput, compact, count_tokens
from orchestra.testing import Capabilities, FunctionModel

pytestmark = pytest.mark.anyio

SAMPLE = json.loads((Path(__file__).parents[2] / "examples/sample/scripted_agent.json").read_text())
TASK = CompactorInput(messages=SAMPLE, budget=3500)
TRUE = "The agent reverted tally/money.py."


async def compacted(function, window=8192, compactor=None, **options):
    model = FunctionModel(function, capabilities=Capabilities(context_window=window))
    async with Orchestra(model, encoders=False) as orchestra:
        return (await orchestra.run(compactor or Compactor(), TASK, **options)).output


def test_findings_are_quoted_without_a_model():
    findings = compact(SAMPLE, TASK.budget).ledger.findings
    assert any(q.step == 14 and q.text.startswith("The root cause is that") for q in findings)
    steps = [message for message in SAMPLE["messages"] if message["role"] == "assistant"]
    assert all(q.text in " ".join(steps[q.step - 1]["content"].split()) for q in findings)


async def test_a_small_model_is_not_asked_and_a_deep_one_is():
    small = FunctionModel(lambda _: TRUE, capabilities=Capabilities(small=True))
    async with Orchestra(small, encoders=False) as orchestra:
        result = (await orchestra.run(Compactor(), TASK)).output
    assert (result.messages, result.warnings) == (compact(SAMPLE, TASK.budget).messages, [])
    async with Orchestra(small, FunctionModel(lambda _: TRUE), encoders=False) as orchestra:
        result = (await orchestra.run(Compactor(), TASK)).output
    assert (result.rung, result.notes[0].text, small.requests) == ("deep", TRUE, [])


@pytest.mark.parametrize("invention", ["It also edited tally/ghost.py.", "Then 4096 tests passed."])
async def test_invented_sentences_are_dropped(invention):
    result = await compacted(lambda _: f"{TRUE} {invention}")
    text = json.dumps(result.messages)
    assert (result.rung, TRUE in text, invention in text) == ("fast", True, False)
    assert result.dropped_sentences >= result.note_sentences / 2 > 0
    assert "Net change of" in text  # the exact state stands beside the notes
    assert count_tokens(result.request) <= TASK.budget


async def test_the_parts_cover_the_history_fit_the_window_and_are_asked_at_once():
    asked = []

    async def reply(request):
        asked.append(request.messages[-1]["content"])
        assert count_tokens(list(request.messages)) + request.max_tokens <= 4096
        with anyio.fail_after(10):
            while len(asked) < 3:
                await anyio.sleep(0.01)
        return "Done."

    result = await compacted(reply, window=4096)
    steps = sorted(int(step) for step in re.findall(r"\[step (\d+)\]", "".join(asked)))
    assert (result.warnings, steps) == ([], list(range(1, max(result.fates))))


async def never(request):
    await anyio.sleep_forever()


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda _: ModelError("It broke."), {}, "It broke."),
        (lambda _: RuntimeError("A bug."), {}, "A bug."),
        (never, {"compactor": Compactor(notes_timeout=0.05)}, "deadline"),
    ],
)
async def test_without_the_model_the_result_is_model_free_and_says_so(function, options, cause):
    result = await compacted(function, **options)
    assert result.messages == compact(SAMPLE, TASK.budget).messages
    assert result.rung == "exact"
    assert any("model-free" in warning and cause in warning for warning in result.warnings)


async def test_the_runs_own_deadline_leaves_the_model_free_result():
    result = await compacted(never, timeout=5)
    assert result.messages == compact(SAMPLE, TASK.budget).messages


async def test_notes_outlive_the_next_compaction():
    first = await compacted(lambda _: TRUE)
    assert compact(first.request, 3400).notes == first.notes != []
