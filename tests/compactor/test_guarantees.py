"""Each guarantee, over seeded conversations in the three formats and at several budgets."""

import copy
import json
import re
from functools import cache
from types import SimpleNamespace

import pytest

from orchestra.compaction import Archive, BudgetError, check_request, compact, count_tokens
from orchestra_agents.coding.transcripts import load_transcript
from tests.compactor.conversations import (
    FORMATS,
    INJECTION,
    SYSTEM,
    Call,
    Step,
    Work,
    latest_test_run,
    messages_of,
    strings,
)

GAP = re.compile(r"\n?\[\.\.\.[^\]\n]*\]\n?")
STEP_GAP = re.compile(r"\[Steps? (\d+)(?:-(\d+))? omitted\]")

each_format = pytest.mark.parametrize("format", FORMATS)


def smallest_budget(request):
    with pytest.raises(BudgetError) as refusal:
        compact(request, 1)
    return refusal.value.minimum


@cache
def cases(format):
    found = []
    for seed in range(12):
        work = Work(seed)
        request = work.request(format)
        least = smallest_budget(request)
        budget = least + int((0, 0.05, 0.3, 0.9)[seed % 4] * (count_tokens(request) - least))
        result = compact(request, budget)
        found.append(SimpleNamespace(work=work, request=request, budget=budget, result=result))
    return found


def header_of(result):
    return next(text for text in strings(result.messages) if text.startswith("[Compacted history"))


def calls_of(request):
    return {call.id: call for step in load_transcript(request).steps for call in step.calls}


def assert_excerpt(excerpt, source):
    """It is the source, with a marker in place of each stretch that is missing."""
    assert re.fullmatch("(?s:.+)".join(map(re.escape, GAP.split(excerpt))), source), excerpt


@each_format
def test_the_result_is_a_valid_request(format):
    for case in cases(format):
        assert check_request(case.result.request, original=case.request, ready=True) == []
        assert not [warning for warning in case.result.warnings if "epair" in warning]


@each_format
def test_the_latest_batch_stays_whole_where_it_fits(format):
    work = Work(1, steps=3)
    work.events.append(Step("", [work.call() for _ in range(40)]))
    request = work.request(format)
    result = compact(request, count_tokens(request) * 3 // 4)
    kept = calls_of(result.request)
    assert all(kept[call.id].is_answered for call in work.steps[-1].calls)
    for budget in (smallest_budget(request), smallest_budget(request) + 500):
        assert check_request(compact(request, budget).request, original=request, ready=True) == []


@each_format
def test_a_call_is_whole_and_its_result_keeps_some_content(format):
    for case in cases(format):
        original = calls_of(case.request)
        for id, call in calls_of(case.result.request).items():
            assert (call.name, call.source) == (original[id].name, original[id].source)
            assert call.output == original[id].output or len(GAP.sub("", call.output)) >= 20


def test_a_batch_that_is_signed_as_one_is_never_divided():
    for case in cases("chat"):
        kept = calls_of(case.result.request)
        assert all(len({call.id in kept for call in step.calls}) <= 1 for step in case.work.steps)


@each_format
def test_each_step_has_its_fate(format):
    for case in cases(format):
        kept, fates = calls_of(case.result.request), case.result.fates
        assert list(fates) == list(range(1, len(case.work.steps) + 1))
        assert {step for step, fate in fates.items() if fate != "kept"} == set(case.result.omitted)
        for step, fate in zip(case.work.steps, fates.values(), strict=True):
            outputs = [
                kept[call.id].output == call.output for call in step.calls if call.id in kept
            ]
            assert not step.calls or bool(outputs) == (fate != "dropped")
            assert fate != "kept" or sum(outputs) == len(step.calls)


@each_format
def test_unknown_fields_are_untouched(format):
    for case in cases(format):
        assert case.result.request["vendor_option"] == {"a": [1]}
        text = json.dumps(case.result.messages)
        assert all(f'{{"signature": "{id}"}}' in text for id in calls_of(case.result.request))


@each_format
@pytest.mark.parametrize("seed", range(3))
def test_a_pending_call_is_left_alone(format, seed):
    work = Work(seed)
    pending = Call("call_last", "edit_file", {"path": "a.py", "new": work.code(30)}, None)
    work.events.append(Step("Now the edit.", [pending], thinks=True))
    request = work.request(format)
    result = compact(request, smallest_budget(request) + 100 * seed)
    last = json.dumps(result.messages[-1])
    assert calls_of(result.request)["call_last"].arguments == pending.arguments
    assert "call_last" in last
    assert "a.py" not in result.ledger.files
    assert check_request(result.request, original=request) == []


def test_signed_thinking_goes_unless_the_latest_is_asked_for():
    work = Work(2)
    for step in work.steps:
        step.thinks = True
    request = work.request("anthropic")
    for keep, expected in ((False, []), (True, [f"sig_{len(work.events) - 1}"])):
        result = compact(request, 2500, keep_thinking=keep)
        assert [text for text in strings(result.messages) if text.startswith("sig_")] == expected
        assert check_request(result.request, original=request) == []
        assert any("thinking" in warning for warning in result.warnings)


@each_format
def test_it_fits_the_budget(format):
    for case in cases(format):
        assert count_tokens(case.result.request) == case.result.tokens_after <= case.budget


@each_format
def test_the_error_gives_the_smallest_budget(format):
    for case in cases(format)[::4]:  # these were compacted at exactly that budget
        with pytest.raises(BudgetError, match=f"at least {case.budget}") as refusal:
            compact(case.request, case.budget - 1)
        assert refusal.value.minimum == case.budget


@each_format
@pytest.mark.parametrize("place", ["result", "said", "argument"])
@pytest.mark.parametrize("separator", ["\n", ""])
def test_a_giant_latest_turn_is_cut_down(format, place, separator):
    work = Work(3, steps=2)
    giant = separator.join(work.name() for _ in range(4000))
    texts = dict.fromkeys(["result", "said", "argument"], "short") | {place: giant}
    call = Call("call_last", "write", {"path": "a", "content": texts["argument"]}, texts["result"])
    work.events.append(Step(texts["said"], [call]))
    result = compact(work.request(format), 1200)
    assert 600 < count_tokens(result.request) <= 1200
    kept = calls_of(result.request).get("call_last")
    if place == "argument":
        assert kept is None
        assert "too large to repeat: `write a`" in "\n".join(strings(result.messages))
    else:
        assert kept.arguments == call.arguments
    assert check_request(result.request, ready=True) == []
    assert giant in result.omitted[len(work.steps)]


@each_format
def test_a_conversation_within_budget_comes_back_unchanged(format):
    for case in cases(format)[:4]:
        result = compact(case.request, count_tokens(case.request))
        assert result.request == case.request
        assert result.omitted == {}
        assert compact(case.result.request, case.budget).request == case.result.request


@each_format
def test_the_system_prompt_and_the_persons_words_are_verbatim_and_alone(format):
    for case in cases(format):
        transcript = load_transcript(case.result.request)
        said = [turn.said for turn in transcript.turns if turn.role != "agent"]
        assert transcript.dialect.system_texts(transcript.body) + said == [SYSTEM, *case.work.typed]


@each_format
def test_a_short_reply_keeps_its_proposal(format):
    answered = 0
    for case in cases(format):
        kept = "\n".join(strings(case.result.messages))
        for step, reply in zip(case.work.events, case.work.events[1:], strict=False):
            if reply == "yes, do it all":
                assert step.said[step.said.index("Shall I") :] in kept
                answered += 1
    assert answered > 3


@each_format
def test_the_ledger_is_exact(format):
    for case in cases(format):
        assert set(case.result.ledger.files) == case.work.changed
        header = header_of(case.result)
        files = "\n".join(line for line in header.split("\n") if line.startswith("Files"))
        assert {f"src/{name}" for name in re.findall(r"\w+\.py", files)} == case.work.changed
        if case.work.test_summary:
            assert f'FAILED: "{case.work.test_summary}"' in header


@each_format
def test_the_ledger_and_the_archive_survive_ten_compactions(format):
    work, archive = Work(5, steps=6), Archive()
    request, seen = work.request(format), 0
    key = "input" if format == "responses" else "messages"
    for _ in range(10):
        seen = len(messages_of(work.request(format)))
        work.go_on(6)
        request = request | {key: request[key] + messages_of(work.request(format))[seen:]}
        result = compact(request, smallest_budget(request) + 500)
        archive.add(result.omitted)
        request = json.loads(json.dumps(result.request))
        assert set(result.ledger.files) == work.changed
        assert check_request(request, ready=True) == []
    assert latest_test_run(result.ledger).summary == work.test_summary
    assert sum(result.ledger.counts.values()) == sum(len(step.calls) for step in work.steps)
    assert "\n".join(strings(request)).count("[Compacted history") == 1
    assert_nothing_is_lost(work, request, archive)


@each_format
def test_quoted_text_is_verbatim_and_stays_with_its_tool(format):
    for case in cases(format):
        original = {call.id: call for step in case.work.steps for call in step.calls}
        for id, call in calls_of(case.result.request).items():
            assert call.name == original[id].name
            assert_excerpt(call.output, original[id].output)
        turns = load_transcript(case.result.request).turns
        others = (text for turn in turns for text in turn.texts if text.kind != "result")
        lines = [line for text in others for line in text.value.split("\n") if INJECTION in line]
        assert all(re.match(r"Step \d+ ran `.*`: \"", line) for line in lines)


@each_format
def test_every_omitted_step_is_marked(format):
    for case in cases(format):
        gaps = STEP_GAP.findall("\n".join(strings(case.result.messages)))
        marked = {n for first, last in gaps for n in range(int(first), int(last or first) + 1)}
        kept = calls_of(case.result.request)
        for number, step in enumerate(case.work.steps, 1):
            if step.calls and step is not case.work.steps[-1]:
                assert any(call.id in kept for call in step.calls) != (number in marked)
        assert marked <= set(case.result.omitted)


@each_format
def test_recall_gives_back_what_is_missing(format):
    for case in cases(format):
        assert_nothing_is_lost(case.work, case.result.request, Archive(case.result.omitted))


def assert_nothing_is_lost(work, request, archive):
    kept = "\n".join(strings(request))
    for number, step in enumerate(work.steps, 1):
        texts = [text for call in step.calls for text in (*call.arguments.values(), call.output)]
        for text in (step.said, *texts):
            assert text in kept or text in archive.steps[number]


@each_format
def test_the_input_is_never_changed_or_shared(format):
    for case in cases(format):
        assert case.request == case.work.request(format)
    request = Work(0).request(format)
    before = copy.deepcopy(request)
    for budget in (2500, 10**6):
        for message in compact(request, budget).messages:
            message.clear()
    assert request == before


@each_format
@pytest.mark.parametrize("to", FORMATS)
def test_conversion_gives_a_valid_request_with_the_same_work(format, to):
    work = Work(4)
    result = compact(work.request(format), 2500, to=to)
    assert load_transcript(result.request).dialect.name == result.format == to
    assert check_request(result.request, ready=True) == []
    assert count_tokens(result.request) <= 2500
    assert set(result.ledger.files) == work.changed


def test_a_recurring_system_message_does_not_pile_up():
    request, reminder = Work(2, steps=20).request("anthropic"), "Tell the user how it is going."
    messages = []
    for message in request["messages"]:
        follows_result = len(messages) > 1 and isinstance(messages[-1]["content"], list)
        if message["role"] == "assistant" and follows_result and messages[-1]["role"] == "user":
            messages.append({"role": "system", "content": reminder})
        messages.append(message)
    request |= {"messages": messages}
    result = compact(request, smallest_budget(request) + 300)
    roles = " ".join(message["role"] for message in result.messages)
    assert ("user system assistant" in roles, "system system" in roles) == (True, False)
    assert check_request(result.request, ready=True) == []


def test_images_are_counted_and_the_latest_stay():
    def screenshot(number):
        source = {"type": "base64", "media_type": "image/png", "data": f"picture{number}"}
        source["data"] += "A" * 400
        return Step("", [Call(f"call_{number}", "look", {}, [{"type": "image", "source": source}])])

    work = Work(0, steps=0)
    work.events += map(screenshot, range(10))
    request = work.request("anthropic")
    assert count_tokens(request) > 16_000
    for budget, kept in ((1000, []), (2000, ["picture9"])):
        result = compact(request, budget)
        assert re.findall(r"picture\d", json.dumps(result.messages)) == kept
        assert check_request(result.request, ready=True) == []


def text_mode(seed):
    work = Work(seed)
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Fix it."}]
    for number in range(12):
        command = f"touch made_{number}.py" if number % 3 else f"cat src/file_{number}.py"
        messages += [
            {"role": "assistant", "content": f"{work.sentence()}\n\n```bash\n{command}\n```"},
            {"role": "user", "content": f"<output>\n{work.code(work.chance.randint(10, 40))}"},
        ]
    messages[11]["content"] = "Wait, please don't touch the tests."
    return messages


@pytest.mark.parametrize("seed", range(3))
def test_observations_in_the_user_role_are_not_the_person(seed):
    messages = text_mode(seed)
    result = compact(messages, 900)
    assert messages[11] in result.messages
    assert "made_11.py" in result.ledger.files
    with pytest.raises(BudgetError):
        compact(messages, 900, user_turns="person")
    overridden = load_transcript(messages, user_turns="observations")
    assert [turn.said for turn in overridden.turns if turn.role == "person"] == ["Fix it."]
