import pytest

from orchestra.compaction import compact
from orchestra_agents.compactor.header import Detail, Note, parse_header, write_header
from orchestra_agents.compactor.ledger import build_ledger
from orchestra_agents.transcripts import load_transcript
from tests.compactor.conversations import REJECTION, Call, Step, Work, strings


def request_of(*calls):
    work = Work(0, steps=0)
    for number, (*call, output) in enumerate(calls):
        name, arguments = call if len(call) == 2 else ("bash", {"command": call[0]})
        work.events.append(Step("", [Call(f"call_{number}", name, arguments, output)]))
    return work.request("chat")


def ledger_of(*calls):
    """A call is (command, output) or (tool, arguments, output)."""
    return build_ledger(load_transcript(request_of(*calls)).steps)


def files_of(*calls):
    files = ledger_of(*calls).files
    return {path: change.kind + "?" * (not change.certain) for path, change in files.items()}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("echo hi > a.txt", {"a.txt": "created"}),
        ("cd /repo && echo hi >> 'my notes.md'", {"/repo/my notes.md": "changed"}),
        ("cat > a.sh <<'EOF'\nrm b\necho > c\nEOF", {"a.sh": "created"}),
        ("sed -i.bak -e 's/a/b/' x.py y.py", {"x.py": "changed", "y.py": "changed"}),
        ("perl -pi -e 's/a/b/' x.pl", {"x.pl": "changed"}),
        ("mv a.py b.py", {"a.py": "deleted", "b.py": "created"}),
        ("cp a.py lib/", {"lib/a.py": "created"}),
        ("make 2>&1 | tee build.log", {"build.log": "created"}),
        ("bash -lc 'touch a'", {"a": "created"}),
        ("git checkout -- a.py", {"a.py": "reverted"}),
        ("python -c \"open('out.json', 'w').write('1')\"", {"out.json": "changed?"}),
        ("ruff format src", {"src": "changed?"}),
        ("rm *.tmp", {"*.tmp": "deleted?"}),
        ("test -f a || touch a", {"a": "created?"}),
        ("git apply <<'E'\n--- a/x.c\n+++ b/x.c\nE", {"x.c": "changed"}),
        ("grep '>' a.py 2>/dev/null", {}),
        ("echo 'rm a > b'", {}),
        ("sed -n 1,5p a.py", {}),
        ("git checkout -b fix", {}),
        ("black --check .", {}),
    ],
)
def test_files_changed_by_the_shell(command, files):
    assert files_of((command, "ok")) == files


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


@pytest.mark.parametrize(
    ("command", "output", "passed"),
    [
        ("python -m pytest tests/a.py", "=== 3 passed in 1s ===", True),
        ("pytest | tail -1", "=== 1 failed, 2 passed in 1s ===", False),
        ("pytest -k nothing", "=== no tests ran in 1s ===", None),
        ("python -m unittest", "Ran 4 tests in 0.1s\n\nFAILED (errors=1)", False),
        ("npm test", "Tests: 5 passed, 5 total", True),
        ("go test ./...", "ok  \tshop\t0.1s\nFAIL\tshop/cart\t0.2s", False),
        ("cargo test", "test result: ok. 7 passed; 0 failed; 0 ignored", True),
    ],
)
def test_the_latest_test_run(command, output, passed):
    test = ledger_of(("pytest old.py", "1 failed"), (command, output)).test
    assert (test.step, test.command, test.passed) == (2, command, passed)


def test_an_edit_outdates_the_test_run():
    assert ledger_of(("pytest", "1 passed"), ("touch a.py", "ok")).test.is_outdated


def test_a_file_that_mentions_errors_is_no_error():
    ledger = ledger_of(
        ("python a.py", "Traceback (most recent call last):\n  File\nKeyError: 'x'"),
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
        ("pytest", "E   KeyError: 1\n1 failed"),
        ("git push", REJECTION),
        ("update_plan", {"plan": [{"step": "Ship it", "status": "pending"}]}, "ok"),
    )
    notes, detail = [Note(1, 2, 'Step 1 said: "It is (not) this."')], Detail(5, 200)
    header = write_header(ledger, notes, detail)
    read, read_notes, rest = parse_header(f"{header}\n\nMore.")
    assert (set(read.files), read_notes, rest) == ({"a, b.txt", "größe.py"}, notes, "More.")
    assert write_header(read, read_notes, detail) == header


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
