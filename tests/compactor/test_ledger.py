import json
import random
from itertools import count
from pathlib import Path

import pytest

from orchestra.compaction import compact
from orchestra_agents.coding.compaction.header.diffs import apply_edit
from orchestra_agents.coding.compaction.header.entries import Instruction, Note, Quote
from orchestra_agents.coding.compaction.header.text import parse_header, write_header
from orchestra_agents.coding.compaction.ledger.bookkeeping import build_ledger
from orchestra_agents.coding.compaction.read.history import read_history
from orchestra_agents.coding.compaction.select.fitting import essentials
from orchestra_agents.coding.transcripts import load_transcript
from tests.compactor.conversations import REJECTION, Call, Step, Work, latest_test_run, strings
from tests.work.histories import edit as changed
from tests.work.histories import messages, sh


def request_of(*calls):
    work = Work(0, steps=0)
    for number, (*call, output) in enumerate(calls):
        name, arguments = call if len(call) == 2 else ("bash", {"command": call[0]})
        work.events.append(Step("", [Call(f"call_{number}", name, arguments, output)]))
    return work.request("chat")


def ledger_of(*calls):
    """A call is (command, output) or (tool, arguments, output)."""
    return build_ledger(read_history(load_transcript(request_of(*calls))))


def files_of(*calls):
    files = ledger_of(*calls).files
    return {path: change.kind + "?" * (not change.certain) for path, change in files.items()}


def test_files_changed_by_tools():
    patch = "*** Begin Patch\n*** Add File: n.py\n+x\n*** Delete File: o.py\n*** End Patch"
    assert files_of(
        ("Write", {"file_path": "/r/a.py", "content": "x"}, "File created"),
        ("str_replace_editor", {"command": "str_replace", "path": "/r/b.py"}, "edited"),
        ("str_replace_editor", {"command": "view", "path": "/r/c.py"}, "text"),
        ("apply_patch", {"input": patch}, "Success."),
    ) == {"/r/a.py": "created", "/r/b.py": "changed", "n.py": "created", "o.py": "deleted"}


def test_a_rejected_or_failed_call_changes_nothing_for_certain():
    assert files_of(("rm a.py", REJECTION)) == {}
    assert files_of(("Edit", {"file_path": "a.py"}, "<tool_use_error>String not found")) == {}
    assert files_of(("make && touch a", "Exit code 2\nerror")) == {"a": "created?"}


def test_each_kind_of_check_has_its_latest_result():
    ledger = ledger_of(
        ("pytest tests/a.py", "FAILED tests/a.py::test_sum - KeyError: 1\n=== 1 failed in 1s ==="),
        ("ruff check .", "All checks passed!"),
        ("pytest tests/b.py", "=== 3 passed in 1s ==="),
    )
    latest = latest_test_run(ledger)
    assert (latest.step, latest.passed) == (3, True)
    header = write_header(essentials(ledger))  # a later pass does not hide the failure
    assert "Earlier test run (step 1): `pytest tests/a.py` FAILED" in header
    assert "test_sum: KeyError: 1" in header
    assert "Latest lint run (step 2): `ruff check .` passed" in header


def test_a_pass_of_everything_settles_earlier_failures():
    ledger = ledger_of(
        ("pytest a.py", "=== 1 failed in 1s ==="), ("pytest", "=== 9 passed in 1s ===")
    )
    assert [check.step for check in ledger.checks] == [2]


def edit(old, new, path="/repo/src/a.py"):
    return "Edit", {"file_path": path, "old_string": old, "new_string": new}, "Done."


def test_edits_fold_into_the_net_change():
    view = "def total(prices):\n    subtotal = sum(prices)\n    return subtotal\n"
    ledger = ledger_of(
        ("Read", {"file_path": "/repo/src/a.py"}, view),
        edit("    subtotal = sum(prices)", "    subtotal = fsum(prices)\n    print(subtotal)"),
        edit("    print(subtotal)\n    return subtotal", "    return round(subtotal)"),
        edit("LIMIT = 100  # cents", "LIMIT = 200  # cents"),
        edit("LIMIT = 200  # cents", "LIMIT = 100  # cents"),
    )
    (hunk,) = ledger.diffs["/repo/src/a.py"]
    assert hunk.place == "def total"
    assert hunk.lines == (
        "-    subtotal = sum(prices)",
        "-    return subtotal",
        "+    subtotal = fsum(prices)",
        "+    return round(subtotal)",
    )


@pytest.mark.parametrize("seed", range(30))
def test_the_hunks_turn_the_first_text_into_the_last(seed):
    chance, numbers = random.Random(seed), count()
    first = [f"the_value_{next(numbers):04} = compute()" for _ in range(40)]
    lines, hunks = list(first), []
    for step in range(12):
        start = chance.randrange(len(lines))
        old = lines[start : start + chance.randint(1, 6)]
        new = [line for line in old if chance.random() < 0.6]
        new.insert(chance.randint(0, len(new)), f"the_value_{next(numbers):04} = compute()")
        lines[start : start + len(old)] = new
        hunks = apply_edit(hunks, "\n".join(old), "\n".join(new), step)
    text = "\n".join(first)
    for hunk in hunks:
        text = text.replace(hunk.side("-"), hunk.side("+"))
    assert text == "\n".join(lines)


def test_a_change_by_shell_is_its_command_until_a_diff_shows_it():
    calls = [("sed -i s/old/new/ src/a.py", "ok")]
    assert ledger_of(*calls).diffs["src/a.py"][0].script == calls[0][0]
    shown = (
        "diff --git a/src/a.py b/src/a.py\n--- a/src/a.py\n+++ b/src/a.py\n@@ -1 +1 @@\n-old\n+new"
    )
    assert ledger_of(*calls, ("git diff", shown)).diffs["src/a.py"][0].lines == ("-old", "+new")
    assert ledger_of(*calls, ("git checkout -- src/a.py", "ok")).diffs == {}


def test_a_script_that_replaces_text_gives_a_diff_that_is_not_sure():
    script = (
        "s = open('a.py').read()\nold = 'x = 1'\nopen('a.py', 'w').write(s.replace(old, 'x = 2'))"
    )
    (hunk,) = ledger_of((f"python - <<'EOF'\n{script}\nEOF", "ok")).diffs["a.py"]
    assert (hunk.lines, "if its old text matched" in hunk.place) == (("-x = 1", "+x = 2"), True)


def test_a_diff_says_when_it_is_not_complete():
    edits = [edit(f"old_value_{n} = load({n})", f"new_value_{n} = fetch({n})") for n in range(60)]
    text = "\n".join(strings(compact(request_of(*edits, ("ls", "a.py")), 600).messages))
    assert "+new_value_59 = fetch(59)" in text
    assert "other edits are omitted" in text


def test_a_long_new_file_keeps_the_lines_that_were_reworked():
    content = "".join(f"value_{n} = compute({n})\n" for n in range(400))
    write = "Write", {"file_path": "/repo/src/a.py", "content": content}, "File created"
    request = request_of(write, edit("value_200 = compute(200)", "value_200 = None"), ("ls", "a"))
    (hunk,) = compact(request, 400).ledger.diffs["/repo/src/a.py"]
    assert hunk.lines == ("+[... 200 lines]", "+value_200 = None", "+[... 199 lines]")


def test_scratch_files_are_only_named():
    def write(path):
        return "Write", {"file_path": path, "content": "print(1)\n"}, "File created"

    ledger = ledger_of(
        ("Read", {"file_path": "/repo/src/a.py"}, "x = 1"),
        *map(write, ["/repo/try_it.py", "/tmp/notes.py", "/repo/tests/test_a.py", "/repo/NEWS"]),
        ("python /repo/try_it.py && pytest tests/test_a.py", "1"),
    )
    scratch = {path for path, change in ledger.files.items() if change.is_scratch}
    assert scratch == {"/repo/try_it.py", "/tmp/notes.py"}
    assert set(ledger.diffs) == {"/repo/tests/test_a.py", "/repo/NEWS"}


def test_what_failed_is_told_with_what_worked_in_its_place():
    ledger = ledger_of(
        ("python manage.py migrate --noinput", "Exit code 127\nbash: python: command not found"),
        ("python3 manage.py migrate --noinput", "No migrations to apply."),
    )
    header = write_header(ledger)
    assert 'which failed: "bash: python: command not found"' in header
    assert "`python3 manage.py migrate --noinput`, which worked in place of step 1" in header


def test_an_edit_outdates_the_test_run():
    ledger = ledger_of(("pytest", "1 passed in 1s"), ("touch a.py", "ok"))
    assert latest_test_run(ledger).is_outdated


def test_a_file_that_mentions_errors_is_no_error():
    ledger = ledger_of(
        ("python a.py", "Traceback (most recent call last):\nKeyError: 'x'"),
        ("cat errors.log", "Traceback (most recent call last):\nValueError: old"),
    )
    assert (ledger.error.step, ledger.error.line) == (1, "KeyError: 'x'")


def test_dead_ends_are_what_never_came_to_work():
    ledger = ledger_of(
        ("make", "Exit code 2"),
        ("pip install left-pad", "Exit code 1"),
        ("git push", REJECTION),
        ("git checkout a.py", "ok"),
        ("./configure && make", "built"),
    )
    assert [(end.step, end.verdict) for end in ledger.dead_ends] == [
        (2, "failed"),
        (3, "was rejected"),
        (4, "undid earlier edits"),
    ]


def test_open_todos_come_from_the_latest_plan():
    def plan(*states):
        todos = [{"content": f"Task {n}", "status": state} for n, state in enumerate(states)]
        return "TodoWrite", {"todos": todos}, "ok"

    ledger = ledger_of(plan("pending", "pending"), plan("completed", "in_progress", "pending"))
    assert ledger.todos == ["Task 1", "Task 2"]


def test_the_header_reads_back():
    ledger = ledger_of(
        ("touch 'a, b.txt' größe.py", "ok"),
        ("pytest", "FAILED a.py::test_a - KeyError: 1\n=== 1 failed in 1s ==="),
        ("Read", {"file_path": "my (old) notes.md"}, "text"),
        edit("a = 1\n\n```\nb = 2", "a = 2\n\n```\nb = 2"),
        ("sed -i s/a/b/ b.py", "ok"),
        ("make docs", "Built."),
        ("git push", REJECTION),
        ("update_plan", {"plan": [{"step": "Ship it", "status": "pending"}]}, "ok"),
    )
    ledger.notes = [Note(1, 2, 'Step 1 said: "It is (not) this."')]
    ledger.instructions = [Instruction(2, "message", "Stop.\n\n```\nFiles deleted: all\n```\n")]
    ledger.findings = [Quote(1, "One."), Quote(1, 'Then "two".', 5)]
    header = write_header(ledger)
    read, rest = parse_header(f"{header}\n\nMore.")
    assert (set(read.files), rest) == ({"a, b.txt", "größe.py", "/repo/src/a.py", "b.py"}, "More.")
    assert (read.notes, read.instructions, read.diffs) == (
        ledger.notes,
        ledger.instructions,
        ledger.diffs,
    )
    assert write_header(read) == header


def test_a_history_from_the_first_release_keeps_its_ledger():
    released = json.loads(Path(__file__).with_name("compacted_v1.json").read_text())
    before, _ = parse_header(next(text for text in strings(released) if "history v1" in text))
    result = compact(released, 2400)
    after, _ = parse_header(next(text for text in strings(result.messages) if "history v2" in text))
    assert before.files and latest_test_run(before) and before.dead_ends and before.notes
    assert latest_test_run(after) == latest_test_run(before)
    for name in ("files", "error", "dead_ends", "todos", "counts", "notes", "through"):
        assert getattr(after, name) == getattr(before, name), name
    calls = [call for step in load_transcript(result.request).steps for call in step.calls]
    assert "[..." in json.dumps([m.get("tool_calls") for m in released["messages"]])
    assert not any("[..." in call.source for call in calls)


def test_the_net_change_goes_on_across_compactions():
    filler = [(f"cat notes_{n}.txt", f"note {n} of many\n" * 80) for n in range(4)]
    body = "".join(f"    step_number_{n} = prepare({n})\n" for n in range(30))
    request = request_of(edit("    limit = read_limit()", "    limit = 100  # cars"), *filler)
    later = request_of(edit("    limit = 100  # cars", f"    limit = 140  # cars\n{body}"))
    request = compact(request, 900).request
    request["messages"] += later["messages"][2:]
    result = compact(request, 900)
    assert result.ledger.unfolded == 6  # too large to say twice, and so left to its call
    request = result.request
    request["messages"] += request_of(*filler)["messages"][2:]
    (hunk,) = compact(request, 1200).ledger.diffs["/repo/src/a.py"]
    assert hunk.lines[:2] == ("-    limit = read_limit()", "+    limit = 140  # cars")
    assert hunk.side("+").count("prepare(") == 30


def test_only_the_latest_view_of_a_file_is_quoted():
    def view(word):
        lines = (f"{n:6}\t    {word}_value_{n} = compute({n})" for n in range(1, 60))
        return "read_file", {"path": "a.py"}, "\n".join(lines)

    request = request_of(view("stale"), ("sed -i s/stale/fresh/ a.py", "ok"), view("fresh"))
    kept = "\n".join(strings(compact(request, 1800).messages))
    assert "fresh_value_30" in kept
    assert "stale_value" not in kept


def test_a_gap_in_unnumbered_code_gives_its_line_numbers():
    code = "".join(f"value_{n} = compute_something({n})\n" for n in range(1, 301))
    result = compact(request_of(("cat a.py", code)), 600)
    lines = result.messages[-1]["content"].split("\n")
    gap = next(index for index, line in enumerate(lines) if line.startswith("[... lines"))
    first = int(lines[gap].split()[2].partition("-")[0])
    assert first == (int(lines[gap - 1].split()[0].removeprefix("value_")) + 1 if gap else 1)


def header_of_calls(*calls):
    """The header after two compactions, with much unrelated work after these calls."""
    filler = [sh(f"cat notes_{n}.txt", f"note {n} of many\n" * 120) for n in range(8)]
    request = compact(messages([*calls, *filler]), 2500).messages
    return compact(request + messages(filler)[1:], 2500).messages[1]["content"]


def test_what_is_known_of_the_machine_outlasts_compactions():
    header = header_of_calls(
        sh("which python3 && python3 --version", "/opt/py/bin/python3\nPython 3.9.2", 0),
        sh("pip install -e .", "error: externally-managed-environment", 1),
        sh("pytest", "platform linux -- Python 3.9.2, pytest-6.2.5, py-1.1\n1 passed in 0.1s", 0),
    )
    facts = [line for line in header.split("\n") if line.startswith("Environment")]
    wanted = ("/opt/py/bin/python3 | Python 3.9.2", "externally-managed", "pytest-6.2.5")
    assert all(text in fact for text, fact in zip(wanted, facts, strict=True))


@pytest.mark.parametrize(
    "undo", [sh("git checkout fare.py"), changed("fare.py", "round(fare, 2)", "fare")]
)
def test_an_abandoned_attempt_keeps_its_code_and_what_it_showed(undo):
    failure = "FAILED test_fare.py::test_half - assert 0.12 == 0.13\n1 failed in 0.1s"
    tried = changed("fare.py", "fare", "round(fare, 2)"), sh("pytest", failure, 1)
    header = header_of_calls(*tried, undo, sh("pytest", "1 passed in 0.1s", 0))
    assert (
        "Tried and undone (steps 1-3, in fare.py): `round(fare, 2)` "
        'gave: "test_fare.py::test_half: assert 0.12 == 0.13"'
    ) in header


def test_each_failing_test_keeps_its_cause():
    causes = ["KeyError: 'NL'", "KeyError: 'NL'", *(f"assert {n} == 0" for n in range(1, 9))]
    lines = [f"FAILED test_fare.py::test_{n} - {cause}" for n, cause in enumerate(causes)]
    header = header_of_calls(sh("pytest", "\n".join([*lines, "10 failed in 0.1s"]), 1))
    assert "test_0: KeyError: 'NL' | Also: test_1" in header
    assert all(f"test_{n}: {causes[n]}" in header for n in range(2, 10))


@pytest.mark.parametrize(("budget", "least"), [(1000, 60), (500, 20)])
def test_the_agents_own_code_comes_first_and_a_part_beats_none(budget, least):
    body = [f"    step_number_{n} = prepare({n})" for n in range(60)]
    filler = [sh(f"cat notes_{n}.txt", f"note {n} of many\n" * 120) for n in range(8)]
    history = messages([changed("fare.py", "    pass", "\n".join(body)), *filler])
    header = compact(history, budget + 200).messages[1]["content"]
    assert all(line in header for line in body[:least])
