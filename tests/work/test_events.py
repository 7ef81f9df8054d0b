import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestra_agents.coding.activity import Counts, changed_files, latest_checks, read_events
from orchestra_agents.coding.transcripts import load_transcript
from tests.work.histories import edit, events, messages, sh

FAILED = "FAILED tests/a.py::test_b - assert 4 == 6\n1 failed, 5 passed in 0.1s"


def files(*calls):
    states = changed_files(events(*calls))
    return {path: state.kind + "?" * (not state.certain) for path, state in states.items()}


def checks(*calls):
    return [(report.kind, report.status) for _, report, _ in latest_checks(events(*calls))]


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("echo hi > a.txt", {"a.txt": "created"}),
        ("cd /repo && echo hi >> 'my notes.md'", {"/repo/my notes.md": "changed"}),
        ("cat > a.sh <<'EOF'\nrm b\necho > c\nEOF", {"a.sh": "created"}),
        ("cat <<EOF > a && touch b\nx\nEOF", {"a": "created", "b": "created"}),
        ("sed -i.bak -e 's/a/b/' x.py y.py", {"x.py": "changed", "y.py": "changed"}),
        ("mv a.py b.py", {"a.py": "deleted", "b.py": "created"}),
        ("cp a.py lib/", {"lib/a.py": "created"}),
        ("make 2>&1 | tee build.log", {"build.log": "created"}),
        ("sudo -u app bash -lc 'touch a'", {"a": "created"}),
        ("git -C . checkout -- a.py", {"a.py": "reverted"}),
        ("python -c \"open('out.json', 'w').write('1')\"", {"out.json": "changed?"}),
        ("test -f a || touch a", {"a": "created?"}),
        ("[ -f a ] || touch a", {"a": "created?"}),
        ("if true; then touch a; fi; touch b", {"a": "created?", "b": "created"}),
        ("git apply <<'E'\n--- a/x.c\n+++ b/x.c\nE", {"x.c": "changed"}),
        ("mkdir d; touch d/a.py; rm -rf d", {"d/a.py": "deleted"}),
        ('cat > "$BODY_FILE" <<E\nx\nE', {}),
        ("ruff format src; rm -rf build; cp -r a b; rm *.tmp", {}),
        ("grep '>' a.py 2>/dev/null", {}),
        ("echo 'rm a > b'", {}),
        ("f() { rm a; }", {}),
    ],
)
def test_files_changed_by_the_shell(command, wanted):
    assert files(sh(command, "ok")) == wanted


def test_edits_keep_their_old_and_new_text():
    patch = "*** Begin Patch\n*** Update File: a.py\n@@\n keep\n-old\n+new\n*** End Patch"
    several = {"file_path": "b.py", "edits": [{"oldText": "1", "newText": "2"}]}
    first, second = events(("apply_patch", {"input": patch}, "Done."), ("MultiEdit", several, "ok"))
    assert first.changes[0].edits == (("keep\nold\n", "keep\nnew\n"),)
    assert second.changes[0].edits == (("1", "2"),)


def test_a_stash_that_is_popped_reverts_nothing_and_its_runs_do_not_count():
    for calls in (
        [sh("git stash; pytest; git stash pop", FAILED)],
        [sh("git stash", "Saved"), sh("pytest", FAILED), sh("git stash pop", "Dropped")],
    ):
        assert files(edit("a.py"), *calls) == {"a.py": "changed"}
        assert checks(sh("pytest", "6 passed in 1s"), *calls) == [("tests", "passed")]
    assert files(edit("a.py"), sh("git stash", "Saved")) == {"a.py": "changed?"}


@pytest.mark.parametrize(
    "command",
    [
        "npm install -D jest",
        "./gradlew build -x test",
        "make install VERSION=latest",
        "cargo test --no-run",
        "go test -c",
        "uv run --with pytest python app.py",
        "git commit -m 'run pytest'",
    ],
)
def test_a_word_in_a_command_is_no_test_run(command):
    assert "tests" not in dict(checks(sh(command, "", 0)))


@pytest.mark.parametrize(
    ("command", "scope"),
    [
        ("pytest -x -n 4 --cov src tests/", ()),
        ("pytest -q tests/test_a.py -k slow", ("tests/test_a.py", "-k", "slow")),
        ("go test -count 1 ./...", ()),
        ("go test -v ./fare", ("./fare",)),
        ("cargo test --release", ()),
        ("cargo test -p fare", ("-p", "fare")),
        ("npm test -- fare.test.js", ("fare.test.js",)),
        ("mvn -B clean test", ()),
        ("python -m unittest discover -s tests", ()),
    ],
)
def test_scope(command, scope):
    assert events(sh(command, "", 0))[0].reports[0].scope == scope


@pytest.mark.parametrize(
    "result",
    [
        "Exit code 3\nboom",
        "<returncode>3</returncode>\n<output>\nboom\n</output>",
        "Chunk ID: 1\nWall time: 1 seconds\nProcess exited with code 3\nOutput:\nboom",
        "boom\n[The command completed with exit code 3.]",
        "boom\n<exited with exit code 3>",
        json.dumps({"output": "boom", "metadata": {"exit_code": 3}}),
    ],
)
def test_harnesses_wrappings(result):
    [event] = events(sh("./run", result))
    assert (event.outcome, event.exit_code, event.output) == ("failed", 3, "boom")


def test_the_error_is_never_a_passing_line():
    [event] = events(sh("pytest -v", f"tests/a.py::test_error_not_found PASSED\n{FAILED}", 1))
    assert event.error == "tests/a.py::test_b: assert 4 == 6"


def test_late_output_joins_its_command():
    running = "Process running with session ID 7\nOutput:\ntest result: ok. 2 passed; 0 failed"
    ended = "Process exited with code 101\nOutput:\ntest result: FAILED. 1 passed; 1 failed"
    start = "exec_command", {"cmd": "cargo test"}, running
    [alone] = events(start)
    assert (alone.outcome, alone.background, alone.reports[0].status) == ("running", "7", "unknown")
    run, poll = events(start, ("write_stdin", {"session_id": 7, "chars": ""}, ended))
    assert (run.outcome, run.reports[0].tests, poll.continues) == ("failed", Counts(3, 1), run)


def test_a_background_task_ends_with_its_notice():
    history = messages(
        [("Bash", {"command": "pytest"}, "Command running in background with ID: b1")]
    )
    notice = "<task-id>b1</task-id><status>failed</status><summary>exit code 1</summary>"
    history.append({"role": "user", "content": f"<task-notification>{notice}</task-notification>"})
    [run] = read_events(load_transcript(history).turns)
    assert (run.outcome, run.reports[0].status) == ("failed", "failed")


def test_calls_inside_code_mode():
    script = (
        'const patch = "*** Begin Patch\\n*** Add File: a.ts\\n+tools.no(1)\\n*** End Patch";\n'
        "await tools.apply_patch(patch);\n"
        "const cmd = `npm test`; text((await tools.exec_command({cmd, workdir: '/r'})).output);"
    )
    patched, ran = events(("exec", {"input": script}, "Output:\nTests: 2 passed, 2 total"))
    assert (patched.path, patched.changes[0].content) == ("a.ts", "tools.no(1)\n")
    assert (ran.command, ran.reports[0].status) == ("npm test", "passed")


def test_an_edit_of_code_outdates_a_check():
    *_, code = history = events(sh("pytest", "1 passed in 1s"), edit("README.md"), edit("a.py"))
    assert latest_checks(history)[0][2] is code


WORDS = "pytest make cd git stash pop | || && ; & > >> <<E \n E ( ) { } $( ` ' \" sudo -u bash -c a"


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(WORDS.split(" ")) | st.text(max_size=3), max_size=14))
def test_no_script_turns_a_failure_into_a_pass(words):
    [event] = events(sh(" ".join(words), FAILED, 0))
    assert ("tests", "passed") not in [(report.kind, report.status) for report in event.reports]
