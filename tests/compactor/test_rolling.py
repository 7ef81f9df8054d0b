import copy
import json

import anyio
import pytest

from orchestra import InputError, ModelError, Orchestra
from orchestra.compaction import BudgetError, RollingCompactor, check_request, compact, count_tokens
from orchestra.testing import FunctionModel
from tests.compactor.conversations import FORMATS, Work, messages_of, strings

pytestmark = pytest.mark.anyio


def growing(format, steps=30, seed=6):
    work = Work(seed, steps=0)
    for _ in range(steps):
        work.go_on(1)
        yield work, work.request(format)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("waits", [True, False])
async def test_earlier_bytes_hold_between_compactions(format, waits):
    rolling, sent = RollingCompactor(trigger=6000, target=3000), []
    for work, request in growing(format):
        before, compactions = copy.deepcopy(request), rolling.compactions
        view = await rolling.fit(request)
        messages = [json.dumps(message) for message in messages_of(view)]
        if rolling.compactions == compactions:
            assert messages[: len(sent)] == sent
            assert count_tokens(view) <= 6000
        else:
            assert count_tokens(view) <= 3000
        assert check_request(view, ready=True) == []
        assert request == before
        assert all(path.removeprefix("src/") in "\n".join(strings(view)) for path in work.changed)
        sent = messages
        if waits:
            await rolling.idle()
    assert rolling.compactions >= 2
    kept = "\n".join(strings(view))
    for number, step in enumerate(work.steps, 1):
        assert all(
            c.output in kept or c.output in rolling.archive.steps[number] for c in step.calls
        )


def test_it_takes_its_own_result_with_the_new_messages():
    rolling, history, seen = RollingCompactor(trigger=5000, target=2500), [], 0
    for _, request in growing("chat"):
        history = rolling.fit_sync(history + request["messages"][seen:])
        seen = len(request["messages"])
        assert count_tokens(history) <= 5000
    assert rolling.compactions >= 2
    assert json.dumps(history).count("[Compacted history") == 1


def test_a_string_that_becomes_a_marked_block_is_no_rewind():
    rolling, request = RollingCompactor(trigger=3000, target=2000), Work(1).request("anthropic")
    first = rolling.fit_sync(request)
    opening, *rest = request["messages"]
    block = {"type": "text", "text": opening["content"], "cache_control": {"type": "ephemeral"}}
    marked = rolling.fit_sync(request | {"messages": [opening | {"content": [block]}, *rest]})
    assert marked["messages"] == [opening | {"content": [block]}, *first["messages"][1:]]
    assert rolling.fit_sync(request) == first
    assert rolling.compactions == 1
    assert rolling.archive.steps


@pytest.mark.parametrize("format", FORMATS)
async def test_timing_does_not_change_the_result(format):
    hasty, patient = (RollingCompactor(trigger=6000, target=3000) for _ in range(2))
    for _, request in growing(format):
        assert hasty.fit_sync(request) == await patient.fit(request)
        await patient.idle()
    assert hasty.compactions >= 2


def test_the_recall_hint_is_replaced_by_the_next():
    first = compact(Work(1).request("chat"), 3000, recall_hint="Step 12 is in /state/12.txt.")
    rolling = RollingCompactor(trigger=2500, target=2000, recall_hint="Ask the archivist.")
    text = json.dumps(rolling.fit_sync(first.request))
    assert ("/state/12.txt" in text, text.count("Ask the archivist.")) == (False, 1)


def test_a_rewound_history_starts_afresh():
    rolling, request = RollingCompactor(trigger=3000, target=2000), Work(1).request("chat")
    rolling.fit_sync(request)
    assert rolling.compactions == 1
    assert rolling.fit_sync(request["messages"][:2]) == request["messages"][:2]
    assert rolling.archive.steps == {}


async def run_to_first_compaction(function, waits):
    model = FunctionModel(function)
    async with (
        Orchestra(model, encoders=False) as orchestra,
        RollingCompactor(trigger=12_000, target=4000, runner=orchestra) as rolling,
    ):
        for _, request in growing("chat", steps=60):
            asked = len(model.requests)
            await rolling.fit(request)
            if rolling.compactions:
                return rolling.last, asked, len(model.requests)
            await (rolling.idle() if waits else anyio.sleep(0.01))
    raise AssertionError("the trigger was never reached")


async def test_notes_are_written_before_the_trigger():
    result, before, after = await run_to_first_compaction(lambda _: "Done.", waits=True)
    assert result.notes
    assert before == after > 0


async def test_the_agent_never_waits_for_the_model():
    result, *_ = await run_to_first_compaction(lambda _: anyio.sleep_forever(), waits=False)
    assert (result.rung, result.notes) == ("exact", [])


async def test_a_failing_model_is_reported():
    result, *_ = await run_to_first_compaction(lambda _: ModelError("It broke."), waits=True)
    assert any("It broke." in warning for warning in result.warnings)


def test_the_target_yields_to_what_must_be_kept_and_the_trigger_does_not():
    request = Work(1).request("chat")
    rolling = RollingCompactor(trigger=3000, target=50)
    assert count_tokens(rolling.fit_sync(request)) < 3000
    assert "over the target" in rolling.last.warnings[-1]
    with pytest.raises(BudgetError):
        RollingCompactor(trigger=60, target=50).fit_sync(request)
    with pytest.raises(InputError, match="below the trigger"):
        RollingCompactor(trigger=50, target=50)
