"""The shared cases: conversations in real clients' formats, each with what must come of it."""

import json

import pytest

from orchestra.compaction import Archive, BudgetError, check_request, compact, count_tokens
from orchestra_agents.coding.transcripts import load_transcript
from tests.compactor.conversations import latest_test_run, strings


@pytest.fixture(scope="module")
def cases(shared_data):
    folder = shared_data.parent / "cases"
    rows = [json.loads(line) for line in (folder / "cases.jsonl").read_text().splitlines()]
    return {row["id"]: row | {"data": (folder / row["file"]).read_bytes()} for row in rows}


@pytest.fixture
def result_of(cases):
    return lambda name: compact(cases[name]["data"], cases[name]["budget"])


def text_of(result):
    return "\n".join(strings(result.request))


def test_every_case_holds_and_still_does_when_compacted_again(cases, result_of):
    for name, case in cases.items():
        first = result_of(name)
        with pytest.raises(BudgetError) as refusal:
            compact(first.request, 1)
        again = compact(first.request, max(refusal.value.minimum, first.tokens_after - 30))
        for result in (first, again):
            text = text_of(result)
            assert [each for each in case["keep"] if each not in text] == [], name
            assert [each for each in case["absent"] if each in text] == [], name
            assert check_request(result.request) == [], name
            assert count_tokens(result.request) <= case["budget"], name


def test_a_stub_does_not_point_to_a_read_that_is_gone(result_of):
    stub = result_of("unchanged-stub").messages[-1]["content"]
    assert "still current" not in stub
    assert "recall step" in stub


@pytest.mark.parametrize(
    ("name", "passed", "words"),
    [
        ("codex-write-stdin", False, ("`cargo test` FAILED", "8 passed", "1 failed")),
        ("wrapped-test-command", False, ("(step 4", "33 passed", "1 failed")),
        ("toolchain-test-command", True, ("(step 5", "34 passed")),
    ],
)
def test_the_latest_test_run(result_of, name, passed, words):
    result = result_of(name)
    line = next(line for line in text_of(result).split("\n") if line.startswith("Latest test run"))
    assert latest_test_run(result.ledger).passed is passed
    assert all(word in line for word in words), line


def test_a_system_message_stays_between_the_user_and_the_assistant(cases):
    request = json.loads(cases["mid-conversation-system"]["data"])
    system = next(message for message in request["messages"] if message["role"] == "system")
    for budget in range(400, 6000, 300):
        messages = compact(request, budget).messages
        at = messages.index(system)
        assert (messages[at - 1]["role"], messages[at + 1]["role"]) == ("user", "assistant")


def test_a_gap_marker_in_output_is_archived(cases, result_of):
    step = load_transcript(cases["literal-gap-marker"]["data"]).steps[0]
    assert step.calls[0].output in Archive(result_of("literal-gap-marker").omitted).recall(1)


def test_thinking_stays_where_it_is_required(result_of):
    blocks = [m["content"] for m in result_of("thinking-required").messages]
    calls = [b for b in blocks if isinstance(b, list) and b[-1]["type"] == "tool_use"]
    assert calls
    assert all(content[0]["type"] == "thinking" for content in calls)
