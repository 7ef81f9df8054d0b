import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestra_agents.coding.activity import Counts, cleaning, is_log, read_log
from orchestra_agents.coding.activity.runners import runners

UNDECLARED = tomllib.loads((Path(__file__).parent / "undeclared.toml").read_text("utf-8"))
SAMPLES = [sample for runner in runners() for sample in runner.samples] + UNDECLARED["samples"]
FAILING = [sample for sample in SAMPLES if sample["exit_code"]]
every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["command"])
PYTEST = next(sample for sample in FAILING if "= FAILURES =" in sample["output"])


@every_sample
def test_real_output(sample):
    report = read_log(sample["output"], sample["command"])
    assert report.status == ("failed" if sample["exit_code"] else "passed")
    assert report.summary() == sample["summary"].strip()
    assert read_log(sample["output"], sample["command"], sample["exit_code"]) == report


@every_sample
def test_colours_and_prefixes_change_nothing(sample):
    plain = read_log(sample["output"], sample["command"])
    for prefix in ("2026-01-02T03:04:05.6789012Z ", "web-1  | ", "#7 0.31 ", " 10%\r 99%\r    \r"):
        lines = (f"{prefix}\x1b[31m{line}\x1b[0m\r\n" for line in sample["output"].split("\n"))
        assert read_log(lines, sample["command"]) == plain


def test_a_failing_log_is_no_pass_wherever_it_is_cut():
    for sample in FAILING:
        lines = sample["output"].split("\n")
        for end in range(0, len(lines), 3):
            cut = "\n".join([*lines[:end], "[output truncated]"])
            assert read_log(cut, sample["command"]).status != "passed", cut


@pytest.mark.parametrize(
    ("log", "status"),
    [
        ("", "unknown"),
        ("Listening on port 80", "unknown"),
        ("ERROR lost the link\nTraceback (most recent call last):\n3 passed in 1s", "passed"),
        ("3 passed in 1s\n##[error]Process completed with exit code 2.", "failed"),
        ("=== RUN   TestA\n    a_test.go:9: error: as planned\nok  \tx\t0.1s", "passed"),
        ("a.c:3:1: error: no\n3 passed in 1s", "unknown"),
        ("1 passed, 1 failed in 1s\rdone", "failed"),
        ("3 passed in 1s\nSegmentation fault (core dumped)", "failed"),
        ("FAIL Required test coverage of 90% not reached.\n3 passed in 1s", "failed"),
        ("test result: ok. 3 passed; 0 failed\n\nrunning 9 tests\ntest a ... ok", "unknown"),
        ("Successfully installed a-1\n" + "compiling a module\n" * 50, "unknown"),
        ("tests/a.py::test_error PASSED\ntests/a.py::test_b PASSED", "unknown"),
    ],
)
def test_status(log, status):
    assert read_log(log).status == status


@pytest.mark.parametrize(
    ("summary", "counts"),
    [
        (
            "Failed!  - Failed: 1, Passed: 2, Skipped: 3, Total: 6, Duration: 9 ms - A.dll",
            (2, 1, 3),
        ),
        ("Executed 5 tests, with 1 failure (0 unexpected) in 0.1 (0.1) seconds", (4, 1, 0)),
        ("[  PASSED  ] 4 tests.\n[  FAILED  ] 1 test, listed below:", (4, 1, 0)),
        ("  1 failed\n    [chromium] a.spec.ts:3:1 opens\n  4 passed (3.1s)", (4, 1, 0)),
        ("5 tests, 1 failure, 1 skipped", (3, 1, 1)),
        ("4/5 tests passed", (4, 1, 0)),
    ],
)
def test_counts_in_unknown_words(summary, counts):
    report = read_log(summary)
    assert (report.status, report.tests) == ("failed", Counts(*counts))


def test_an_exit_status_that_is_not_the_checks_own_shows_nothing():
    assert read_log("", "pytest > run.log", 0).status == "passed"
    assert read_log("", "pytest", 0).status == "unknown"  # its first test may have exited
    assert read_log("", "pytest | tail", 0).status == "unknown"


@pytest.mark.parametrize("window", [700, 2500])
def test_windows_lose_and_repeat_nothing(monkeypatch, window):
    whole = read_log(PYTEST["output"])
    monkeypatch.setattr(cleaning, "WINDOW", window)
    padding = "collecting an item\n" * 2500
    assert read_log(padding + PYTEST["output"] + "\n" * 31_500 + "done") == whole


def test_an_endless_line_is_not_held():
    pieces = ["x" * cleaning.WINDOW] * 3 + ["\n1 failed in 1s"]
    held = [len(text) for text, _ in cleaning.windows(pieces, cleaning.lines_like("(?!)"))]
    assert max(held) < 2 * cleaning.MAX_LINE
    assert read_log(pieces).tests == Counts(failed=1)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([x for s in SAMPLES for x in s["output"].split("\n")]) | st.text()),
    st.integers(1, 80),
)
def test_any_mixture_gives_a_short_printable_summary(lines, max_words):
    report = read_log("\n".join(lines), exit_code=1)
    assert report.status == "failed"
    assert 0 < len(report.summary(max_words).split()) <= max_words
    assert "\x1b" not in report.summary()


def test_logs_are_told_from_prose():
    assert is_log(PYTEST["output"])
    assert not is_log("The build failed twice last week, and we still do not know why it did.")
