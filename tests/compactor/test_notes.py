import json
import re
from pathlib import Path

import anyio
import pytest

from orchestra import ModelError, Orchestra
from orchestra.compaction import CompactionInput, Compactor, compact, count_tokens
from orchestra.testing import Capabilities, FunctionModel
from orchestra_agents.compactor.fidelity import faithful_part

pytestmark = pytest.mark.anyio

SAMPLE = json.loads((Path(__file__).parents[2] / "examples/sample/scripted_agent.json").read_text())
TASK = CompactionInput(messages=SAMPLE, budget=3500)
DIGEST = """Read shop/cart.py
Edited shop/prices.py
Edited shop/tax.py
Ran pytest -> failed with ZeroDivisionError
Said: The average does not check the number of items, because the cart is lazy.
Said: Maybe the rate is wrong."""


async def compacted(function, window=8192, compactor=None, **options):
    model = FunctionModel(function, capabilities=Capabilities(context_window=window))
    async with Orchestra(model, encoders=False) as orchestra:
        return (await orchestra.run(compactor or Compactor(), TASK, **options)).output


@pytest.mark.parametrize(
    ("sentence", "is_kept"),
    [
        ("The agent edited shop/prices.py and shop/tax.py.", True),
        ("The agent ran pytest, which failed with ZeroDivisionError.", True),
        ("The agent found that the average doesn't check the number of items.", True),
        ("The agent edited shop/cart.py.", False),
        ("The agent edited shop/prices.py and shop/cart.py.", False),
        ("The agent edited shop/tax.py and fixed the ZeroDivisionError.", False),
        ("The agent ran pytest and passed.", False),
        ("The agent ran pytest, and edited shop/prices.py.", False),
        ("pytest failed with ZeroDivisionError because the cart is lazy.", False),
        ("The average checks the number of items.", False),
        ("The rate is wrong.", False),
        ("The agent.", False),
    ],
)
def test_a_sentence_must_follow_its_digest(sentence, is_kept):
    assert (faithful_part(sentence, DIGEST) == sentence) is is_kept


def test_a_sentence_is_cut_back_to_its_supported_clauses():
    sentence = "The agent edited shop/tax.py, and fixed the ZeroDivisionError."
    assert faithful_part(sentence, DIGEST) == "The agent edited shop/tax.py."
    assert faithful_part("The rate is wrong, and the cart is lazy.", DIGEST) == ""


@pytest.mark.parametrize(
    "invention", ["It also edited tally/ghost.py.", "The tests reverted the shares and the tax."]
)
async def test_invented_sentences_are_dropped(invention):
    result = await compacted(lambda _: f"The agent reverted tally/money.py. {invention}")
    text = json.dumps(result.messages)
    assert result.rung == "fast"
    assert text.count("The agent reverted tally/money.py.") == 1  # true of one phase only
    assert invention not in text
    assert result.dropped_sentences == result.note_sentences - 1
    assert count_tokens(result.request) <= TASK.budget


async def test_notes_quote_the_agents_findings_with_their_steps():
    result = await compacted(lambda _: "Nothing true.")
    assert any('Step 14 said: "The root cause is that spread_' in n.text for n in result.notes)
    steps = [message for message in SAMPLE["messages"] if message["role"] == "assistant"]
    for number, quote in re.findall(
        r'Step (\d+) said: "(.*?)"', " ".join(n.text for n in result.notes)
    ):
        assert quote in steps[int(number) - 1]["content"]


async def test_all_phases_are_asked_at_once():
    running, most = 0, 0

    async def reply(request):
        nonlocal running, most
        running += 1
        most = max(most, running)
        with anyio.move_on_after(10):
            while most < 3:
                await anyio.sleep(0.01)
        running -= 1
        return "Done."

    await compacted(reply)
    assert most == 3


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
    first = await compacted(lambda _: "The agent reverted tally/money.py.")
    assert compact(first.request, 3400).notes[-2:] == first.notes[-2:]
