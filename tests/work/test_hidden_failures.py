"""`passed` needs a run of something, and no unexplained error."""

import json
import random

import pytest

from orchestra.hooks.output import triaged
from orchestra_agents.coding.activity import latest_checks, read_log
from orchestra_agents.coding.claims import contradictions
from orchestra_agents.coding.transcripts import load_transcript
from tests.work.histories import edit, events, messages, sh, write

BANNER = "=========== test session starts ===========\n"
ROWS = "".join(f"test_ok.py::test_fare[{n}] PASSED [ 50%]\n" for n in range(300))
PASSED = f"{BANNER}{ROWS}=========== 300 passed in 0.20s ===========\n"
FAILED = f"{BANNER}{ROWS}FAILED test_ok.py::test_vat - 19 != 20\n1 failed, 300 passed in 0.2s\n"
TRACEBACK = "Traceback (most recent call last):\n  File \"migrate.py\", line 3\nKeyError: 'fares'\n"
CRASH = f"{BANNER}test_segv.py::test_a Fatal Python error: Segmentation fault\n"
BEFORE = [
    ("pytest -v test_segv.py; pytest -v", CRASH, "Segmentation fault"),
    ("pytest -v test_exit.py; pytest -v", f"{BANNER}test_exit.py::test_a \n", "did not end"),
    ("python migrate.py; pytest", TRACEBACK, "KeyError"),
    ("node u.js; pytest", "TypeError: x is not a function\n    at /u.js:1:1\n", "TypeError"),
    ("nosuchlint .; pytest", "bash: line 1: nosuchlint: command not found\n", "nosuchlint"),
    ("cd nosuch; pytest", "bash: line 1: cd: nosuch: No such file or directory\n", "nosuch"),
    ("cd nosuch; pytest", "sh: 1: cd: can't cd to nosuch\n", "nosuch"),
    ("make test", "make: [Makefile:2: test] Error 1 (ignored)\n", "Error 1"),
    ("make test", TRACEBACK, "KeyError"),
]


def objections(said, *calls):
    turns = load_transcript(messages([edit("fare.py"), *calls])).turns
    return [finding.message for finding in contradictions(said, turns)]


@pytest.mark.parametrize(("command", "error", "cause"), BEFORE, ids=range(len(BEFORE)))
def test_a_later_pass_explains_no_earlier_error(command, error, cause):
    for report in (read_log(error + PASSED, command, 0), read_log(error + PASSED)):
        assert report.status != "passed" and cause in report.summary()
    for log in (PASSED, FAILED):
        short = triaged(error + log, command, 0)
        assert short is None or cause in short


def test_a_crashed_run_refutes_that_all_tests_pass():
    assert objections("All tests pass.", sh(BEFORE[0][0], CRASH + PASSED, 0))


def test_a_quiet_run_that_left_no_verdict_is_missed():
    assert read_log("...\n2 passed in 0.1s", "pytest -q a; pytest -q b", 0).status == "unknown"


def test_what_passing_tests_log_is_no_failure_and_is_still_shown():
    log = PASSED.replace(ROWS, TRACEBACK + ROWS)
    assert read_log(log, "pytest -sv", 0).status == "passed"
    assert "KeyError: 'fares'" in triaged(log, "pytest -sv", 0)


@pytest.mark.parametrize("seed", range(10))
def test_shortening_keeps_every_failure(seed):
    count = random.Random(seed).randint(1, 70)
    failures = [f"FAILED test_ok.py::test_{n} - fare {n} is wrong\n" for n in range(count)]
    log = f"{BANNER}{ROWS}{''.join(failures)}{count} failed, 300 passed in 0.2s\n"
    shown = triaged(log, "pytest -v", 1) or log
    assert all(f"fare {n} is wrong" in shown for n in range(count))


@pytest.mark.parametrize("code", [0, None])
def test_an_error_that_a_progress_bar_wrote_over(code):
    log = "fetching 10%\rerror: checksum mismatch\rfetching 100%\nDone in 3s\n"
    report = read_log(log, "yarn build", code)
    assert report.status != "passed" and "checksum mismatch" in report.summary()


@pytest.mark.parametrize(("code", "name"), [(137, "SIGKILL"), (-11, "SIGSEGV")])
def test_a_signal_is_named(code, name):
    summary = read_log("5 passed in 0.1s", "pytest", code).summary()
    assert summary.startswith(f"Failed: killed by {name}, after 5 passed")


@pytest.mark.parametrize(
    ("command", "log"),
    [
        ("dotnet test", "No test matches the given testcase filter `Name~x` in a.dll"),
        ("swift test", "Test Suite 'All tests' passed\n\t Executed 0 tests, with 0 failures"),
        ("mix test", "There are no tests to run"),
        ("sbt test", "[info] No tests to run for Test / testOnly\n[success] Total time: 1 s"),
        ("meson test", "No tests defined."),
        ("dart test", "No tests ran."),
        ("zig test a.zig", "All 0 tests passed."),
    ],
)
def test_a_run_of_no_tests(command, log):
    assert read_log(log, command, 0).summary() == "Outcome unknown: no tests ran"


def test_a_test_target_that_is_up_to_date_ran_nothing():
    assert read_log("make: 'test' is up to date.", "make test", 0).status == "unknown"


@pytest.mark.parametrize("command", ["pytest -v --cov", "pytest -v"])
def test_figures_reach_the_agent(command):
    table = [
        "Name  Stmts  Miss  Cover",
        "-" * 20,
        *(f"f{n}.py  90  {n}  8{n % 10}%" for n in range(30)),
    ]
    short = triaged(PASSED.replace(ROWS, ROWS + "\n".join(table) + "\n"), command, 0)
    assert all(row in short for row in table) and "test_fare[100]" not in short


def test_another_commands_output_is_not_shortened_with_the_tests():
    assert triaged(f"The busiest zone is B.\n{PASSED}", "python report.py; pytest", 0) is None


@pytest.mark.parametrize("pipe", ["", " | tail"])
def test_our_own_report_is_read(pipe):
    command, path = f"orchestra triage -- pytest -q{pipe}", "Full log: /tmp/orchestra-ab.log"
    failed = f"Failed: no tests ran\ntest_bad.py:1: ModuleNotFoundError: fares\n{path}"
    assert objections("All tests pass.", sh(command, failed))
    [event] = events(sh(command, f"Passed: 3 passed\n{path}"))
    assert [(report.status, report.tests.passed) for report in event.reports] == [("passed", 3)]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("mcp__tools__call_tool", {"name": "ci__run_tests", "arguments": "{}"}),
        ("tools_call_tool", {"name": "box__shell", "arguments": {"command": "pytest"}}),
        ("mcp__ci__pipeline", {"stage": "unit"}),
    ],
)
def test_tests_through_any_tool_count(tool, arguments):
    assert not objections("All tests pass.", (tool, arguments, "8 passed in 0.31s"))
    assert objections("All tests pass.", (tool, arguments, "1 failed, 7 passed in 0.31s"))


def test_a_page_that_quotes_a_run_is_no_run():
    [event] = events(("mcp__github__get_issue", {"number": 3}, "1 failed, 7 passed in 0.31s"))
    assert event.reports == []


@pytest.mark.parametrize("removal", ["rm try_tax.py", "rm -f /shop/try_*.py"])
def test_a_file_made_and_then_removed_is_no_change(removal):
    calls = [sh("pytest", "8 passed in 0.3s", 0), write("/shop/try_tax.py", "print(1)")]
    assert objections("All tests pass.", *calls)
    assert not objections("All tests pass.", *calls, sh(removal))
    assert latest_checks(events(*calls, sh(removal)))[0][2] is None


@pytest.mark.parametrize(
    "said",
    [
        "The first is smaller and keeps the current tests passing. Which do you want?",
        "Next steps:\n1. Add the rate\n2. Confirm all tests pass",
        "## Definition of done\n\n- All tests pass\n- The docs are updated",
    ],
)
def test_an_aim_is_no_claim(said):
    assert not objections(said)
    assert objections(f"{said}\n\nSummary:\n- All tests pass")


@pytest.mark.parametrize("count", [1, 2])
def test_a_run_in_codexs_code_mode_is_read(count):
    script = 'text(await tools.exec_command({cmd: "pytest | tail"}));' * count
    printed = json.dumps(
        {"chunk_id": "a1", "exit_code": 0, "output": "1 failed, 7 passed in 0.3s\n"}
    )
    output = "Script completed\nWall time 0.6 seconds\nOutput:\n" + f"\n{printed}" * count
    assert objections("All tests pass.", ("exec", {"input": script}, output))


DIED = [
    ("pytest -v", f"{BANNER}{ROWS}test_quit.py::test_leave "),
    ("pytest -v", f"{BANNER}{ROWS}test_quit.py::test_leave[a b] "),
    ("pytest", f"{BANNER}collected 9 items\n\ntest_quit.py ...."),
    ("pytest -q", "..... [ 50%]\n.."),
    ("pytest -q", ".."),
]


@pytest.mark.parametrize(("command", "log"), DIED, ids=range(len(DIED)))
def test_a_run_that_exits_with_0_in_a_test_has_not_passed(command, log):
    report = read_log(log, command, 0)
    assert report.status == "unknown" and "did not end" in report.summary()
    assert triaged(log, command, 0) is None
    assert objections("All tests pass.", sh(command, log, 0)) == [
        "The last run of the tests exited in the middle of a test."
    ]


@pytest.mark.parametrize(
    ("command", "log"),
    [
        ("pytest -q", ""),
        ("pytest -v", f"{BANNER}{ROWS}"),
        ("pytest -v", f"{BANNER}{ROWS}..."),
        ("pytest -v", f"{BANNER}{ROWS}test_ok.py::test_fa\n[output truncated]"),
        ("set -o pipefail; pytest -v | head -c 900", f"{BANNER}test_ok.py::test_fa"),
        ("cargo test", "running 3 tests\ntest fares::short ... ok\n"),
        ("npx jest", "PASS src/fare.test.js\n"),
    ],
    ids=range(7),
)
def test_a_run_whose_end_is_not_shown_neither_passes_nor_refutes(command, log):
    assert read_log(log, command, 0).status == "unknown"
    assert objections("All tests pass.", sh(command, log, 0)) == []


@pytest.mark.parametrize(
    ("command", "log"),
    [("pytest -qq", "..s.   [100%]\n"), ("pytest > run.log", ""), ("pytest >/dev/null", "")],
)
def test_a_run_that_was_told_to_print_no_tally_passes_by_its_status(command, log):
    assert read_log(log, command, 0).status == "passed"


COMPLAINTS = [
    "mysql: could not reach the server",
    "wget: (4) Failed to resolve the host",
    "mv: cannot move 'a' to 'b': Permission denied",
    "/usr/bin/tee: fares.db: No space left on device",
    "ssh: connect to host db port 22: No route to host",
]


@pytest.mark.parametrize("line", COMPLAINTS)
@pytest.mark.parametrize(
    "run",
    [PASSED, "running 2 tests\ntest result: ok. 2 passed; 0 failed\n", "Ran 2 tests in 0.1s\n\nOK"],
    ids=["pytest", "cargo", "unittest"],
)
def test_a_programs_complaint_before_the_tests_is_unexplained(line, run):
    for report in (read_log(f"{line}\n{run}", "make test", 0), read_log(f"{line}\n{run}")):
        assert report.status == "unknown" and line in report.summary()


@pytest.mark.parametrize("line", [*COMPLAINTS, "loader: gave up on table fares"])
def test_shortening_keeps_a_programs_message(line):
    for log in (f"{line}\n{PASSED}", f"{line}\n{FAILED}", PASSED.replace(ROWS, f"{line}\n{ROWS}")):
        assert line in (triaged(log, "make test", 0) or log)


@pytest.mark.parametrize(
    "log",
    [
        f"make[1]: Entering directory '/src/errors'\n{PASSED}",
        f"seed: 40 rows, 0 errors\n{PASSED}",
        f"ld: warning: cannot find entry symbol\n{PASSED}",
        PASSED.replace(ROWS, f"{COMPLAINTS[0]}\n{ROWS}"),
    ],
    ids=range(4),
)
def test_other_messages_of_programs_leave_a_pass(log):
    assert read_log(log, "make test", 0).status == "passed"
