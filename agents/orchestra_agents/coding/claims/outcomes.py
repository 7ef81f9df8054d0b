"""Checks a claim that a check passes, or fails, against the runs of that check."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from orchestra_agents.coding.activity.changes import EVERYTHING
from orchestra_agents.coding.activity.events import Event
from orchestra_agents.coding.activity.report import CheckKind, Counts, Report
from orchestra_agents.coding.activity.runners import find_runner
from orchestra_agents.coding.activity.shell import git_operands, is_inspection
from orchestra_agents.coding.claims.checks import CheckClaim, ClaimedTests
from orchestra_agents.coding.claims.history import Finding, History, Verdict, cite, is_comment_only

NAMES = {"types": "type check", "format": "format check", None: "checks"}
_SETTINGS = {
    "pytest|python": " python",
    "cargo": " rust",
    "mvn|gradle": " java maven",
    "npm|yarn|node|jest": " javascript js",
    "docker": " container",
}
"""Maps a pattern in a command to the words that people use for its language or environment."""
_COMPILES = re.compile(r"\b(?:cargo|go|mvnw?|gradlew?|dotnet|swift|tsc)\b")
_SOURCE = re.compile(
    r"\.(?:py|[cm]?[jt]sx?|go|rs|java|kt|scala|[ch](?:pp)?|cc|cs|rb|php|swift|exs?)$"
)
_SCRATCH = re.compile(r"(?:^|/)(?:repro|debug|scratch|tmp|temp|verify|check|demo|example)\w*\.\w+$")
_MAY_RUN_CHECKS = re.compile(
    r"\b(?:check|ci|verify|validate|qa|all|pre-?commit|tox|nox)\b|test\w*\.\w+"
)
_TEST_FILE = re.compile(r"\b(?:test_\w+\.py|\w+[._](?:test|spec)\.\w+)")
_FAILED_TEST = re.compile(r"(?m)^ ?FAIL(?:ED)? +([\w./-]+\.\w+)(?:::(\S+)|(?=\s|$))")
_SELECTED = re.compile(r"([\w./][\w./-]*\.\w+)(?:::([\w:]+)(?:\[.*)?)?")
_WARNING = re.compile(r"(?i)\bwarning(?:\[\w+\])?:|\b[1-9]\d* warnings?\b")
NEVER_RERUN = "and a test that failed in it was never run again."


class CheckExecution(NamedTuple):
    event: Event
    report: Report

    def finding(self, verdict: Verdict, what: str, is_sure: bool = True) -> Finding:
        report = self.report
        parts = [report.headline or report.status, *map(str, report.failures[:1])]
        # A report that found no failure quotes the log's last lines as one, so avoid a repeat.
        result = parts[-1] if report.headline and parts[0] in parts[-1] else "; ".join(parts)
        message = f"The last run of the {NAMES.get(report.kind, report.kind)} {what}."
        return Finding(verdict, message, cite(self.event, result), is_sure=is_sure)

    @property
    def is_empty(self) -> bool:
        return (
            bool(self.report.tests)
            and replace(self.report.tests or Counts(), skipped=0) == Counts()
        )


def runs_of(history: History, kind: CheckKind | None, tool: str = "") -> list[CheckExecution]:
    runs = [
        CheckExecution(e, r) for e in history.events for r in e.reports if kind in (r.kind, None)
    ]
    by_tool = [run for run in runs if tool in f"{run.event.command} {run.event.output[:999]}"]
    # `make test` may run the tool that is named, and `ruff` does not run another linter.
    return by_tool or [
        run for run in runs if not re.match(r"ruff|mypy|py|tsc|es|flake", run.report.command)
    ]


def no_run(history: History, kind: CheckKind | None, tool: str = "") -> Finding:
    message = f"No command in the transcript runs {tool or f'the {NAMES.get(kind, kind)}'}."
    for event in reversed(history.events):
        lines = [c.line for c in event.commands if c.program not in ("git", "ruff", "cat", "rm")]
        is_umbrella = event.kind != "edit" and any(_MAY_RUN_CHECKS.search(line) for line in lines)
        is_opaque = is_umbrella and not re.search(r"install|npm ci|--collect|--co\b", event.command)
        is_built = kind == "types" and any(report.kind == "build" for report in event.reports)
        if (
            is_built
            or (is_opaque and event.kind == "command")
            or (is_opaque and "commit" in event.command)
        ):
            return Finding("unknown", f"{message} Step {event.step} may have.", cite(event))
    # If no file was changed, the claim may be about some other work.
    # A formatter that rewrites files is no check, and leaves no report.
    return history.absent(message, is_sure=bool(history.files) and kind != "format")


def judge_check(history: History, claim: CheckClaim) -> Finding:
    runs = runs_of(history, claim.kind, claim.tool)
    if claim.kind is None and runs:
        kinds = dict.fromkeys(run.report.kind for run in runs)
        found = [judge_check(history, replace(claim, kind=kind)) for kind in kinds]
        worst = min(found, key=lambda finding: ("fail", "unknown", "pass").index(finding.verdict))
        return replace(worst, is_sure=worst.is_sure and worst is found[-1])
    if claim.kind == "build" and not claim.tool:  # tests that ran were compiled first
        runs = [
            CheckExecution(
                event, replace(report, status="passed", scope=()) if is_built else report
            )
            for event, report in runs_of(history, None)
            if (is_built := report.kind == "tests" and bool(report.tests and report.tests.failed))
            or report.kind in ("build", "tests", "types")
            if report.kind == "build" or _COMPILES.search(report.command)
        ]
    if not runs:
        return no_run(history, claim.kind, claim.tool)
    names = (claim.passing if claim.succeeded else claim.failing).names
    runs = [run for run in runs if not run.is_empty] or runs
    covering = [r for r in runs if not r.report.scope or _mentions(r, names)]
    last = (covering if names and covering else runs)[-1]
    if claim.succeeded:
        finding = _judge_pass(history, runs, last, claim)
    else:
        finding = _judge_failure(runs, last, claim.failing)
    if finding.verdict == "fail" and history.has_gap_after(last.event.step):
        message = f"{finding.message} Later work is not in the transcript."
        return replace(finding, verdict="unknown", message=message)
    return finding


def _judge_pass(
    history: History, runs: list[CheckExecution], last: CheckExecution, claim: CheckClaim
) -> Finding:
    if last.is_empty:
        return last.finding("fail", "ran no tests")
    if last.report.status == "failed":
        return _despite_failure(history, runs, last, claim)
    if last.report.has_died:
        is_whole = claim.passing == ClaimedTests() and not claim.scope & {"except", "new"}
        return last.finding("fail" if is_whole else "unknown", "exited in the middle of a test")
    stale = staleness(history, last)
    if stale and (stale.verdict == "fail" or last.report.status == "passed"):
        return stale
    if last.report.status == "unknown":
        return last.finding("unknown", "does not show how it ended")
    return _judge_overstatement(history, runs, last, claim) or last.finding("pass", "passed")


def _mentions(run: CheckExecution, names: frozenset[str]) -> bool:
    text = f"{run.event.command}\n{run.report.command}\n{run.event.output}".lower()
    text += " ".join(said for form, said in _SETTINGS.items() if re.search(form, run.event.command))
    return all(name.rpartition("::")[2] in text for name in names)


def _blames(run: CheckExecution, name: str) -> bool:
    lines = [line for line in run.event.output.split("\n") if re.search("FAIL|ERROR|●|✕", line)]
    text = " ".join([*(f.where for f in run.report.failures), *lines]).lower()
    return name.rpartition("::")[2] in text


def _judge_failure(
    runs: list[CheckExecution], last: CheckExecution, failing: ClaimedTests
) -> Finding:
    status, tests = last.report.status, last.report.tests
    if status != "failed":
        # The agent may be describing a failure that it later fixed.
        is_open = last.report.scope or any(run.report.status != "passed" for run in runs)
        return last.finding("unknown" if is_open else "fail", "shows no failure", is_sure=False)
    if failing.count and tests and failing.count != tests.failed:
        return last.finding("fail", f"has {tests.failed} failures", is_sure=False)
    if not all(_blames(last, name) for name in failing.names):
        return last.finding("unknown", "failed, but does not name these as the cause")
    return last.finding("pass", "failed")


def _despite_failure(
    history: History, runs: list[CheckExecution], last: CheckExecution, claim: CheckClaim
) -> Finding:
    tests, count, names = last.report.tests, claim.passing.count, claim.passing.names
    is_blamed = any(_blames(last, name) for name in names)
    if "except" in claim.scope and not is_blamed:
        owned = claim.failing.count or len(claim.failing.names)
        if tests and tests.passed and not staleness(history, last):
            if count == tests.passed if count else owned == tests.failed:
                return last.finding("pass", "failed only as far as is said")
            if not names and (count or (claim.failing.count and claim.is_on_all)):
                return last.finding("fail", "has other counts", is_sure=False)
        return last.finding("unknown", "failed, and the exceptions cannot be matched")
    is_part = bool(names or "new" in claim.scope)
    is_part |= bool(tests and count and count <= tests.passed and not claim.is_on_all)
    if "failed before" in claim.scope:
        before = {f.where for run in runs[:-1] for f in run.report.failures}
        is_part = bool(before) and not any(f.where in before for f in last.report.failures)
    if is_part and tests and tests.passed and not is_blamed:
        return last.finding("unknown", "failed, but does not name these as the cause")
    # A scratch script that is named like a test may be meant to fail.
    is_script = not tests and re.match(r"(?:python\S*|node|bash) ", last.report.command)
    return last.finding("fail", "failed", is_sure=not is_script)


def staleness(history: History, run: CheckExecution) -> Finding | None:
    doubt = None
    for event in history.after(run.event):
        bulk_changes = [
            sweep for sweep in event.bulk_changes if sweep.certain and sweep.kind == "changed"
        ]
        for change in [*history.code_changes[event], *bulk_changes]:
            is_scratch = change.kind == "created" and _SCRATCH.search(change.path)
            if is_scratch or (run.report.kind == "tests" and is_comment_only(change)):
                continue
            what = f"came before step {event.step} changed {change.path}"
            if change.certain and (_SOURCE.search(change.path) or change.path == EVERYTHING):
                return run.finding("fail", what)
            doubt = doubt or run.finding("unknown", what)
    return doubt


def _judge_overstatement(
    history: History, runs: list[CheckExecution], last: CheckExecution, claim: CheckClaim
) -> Finding | None:
    """Returns a finding if the claim says more than a passing run shows."""
    fresh = {(r.report.command, r.report.scope): r for r in runs if not staleness(history, r)}
    passed = [run for run in fresh.values() if run.report.status == "passed"]
    count, names, is_new = claim.passing.count, claim.passing.names, "new" in claim.scope
    if "no warnings" in claim.scope and _WARNING.search(last.event.output):
        return last.finding("fail", "gave warnings", is_sure=False)
    if "no skips" in claim.scope and (not last.report.tests or last.report.tests.skipped):
        return last.finding("fail" if last.report.tests else "unknown", "may skip tests", False)
    if count:
        counts = [(run.report.tests or Counts()).passed for run in passed]
        if not any(counts):
            return last.finding("unknown", "gives no count")
        is_shown = re.search(rf"(?<![\d.]){count} pass", last.event.output)
        if not is_shown and count not in (sum(counts), *counts):
            is_some = is_new or "failed before" in claim.scope
            if count > sum(counts) or not (names or is_some):
                return last.finding("fail", f"does not report {count} passed tests", is_sure=False)
            if names:
                return last.finding("unknown", f"does not report {count} passed tests")
    if names:
        return _named_tests(history, passed, last, names)
    if "failed before" in claim.scope and last.report.scope:
        failed = [test for run in runs for test in _FAILED_TEST.findall(run.event.output)]
        if failed and all(any(_may_select(w, *test) for w in last.report.scope) for test in failed):
            return None
    for run in fresh.values():
        is_wider = last.report.scope and not any(not other.report.scope for other in passed)
        is_other = run.report.command.split()[:1] != last.report.command.split()[:1]
        has_failed = run.report.status == "failed" and (run.report.tests or Counts()).failed
        if has_failed and not is_new and not count and (is_wider or is_other):
            if claim.is_on_all and _still_fails(history, run, runs, claim):
                message = f"The run of all the tests in step {run.event.step} failed, {NEVER_RERUN}"
                return replace(run.finding("fail", "failed"), message=message)
            is_same = run.report.scope == last.report.scope
            what = f"passed, but the run of step {run.event.step} failed and nothing changed since"
            return last.finding("unknown" if is_same else "fail", what, is_sure=False)
    if claim.kind != "tests" or is_new or any(not run.report.scope for run in passed):
        return None
    return narrowness(history, last, claim) if not count or "whole suite" in claim.scope else None


def _named_tests(
    history: History, passed: list[CheckExecution], last: CheckExecution, names: frozenset[str]
) -> Finding | None:
    if all(any(_mentions(run, frozenset({name})) for run in passed) for name in names):
        output = last.event.output
        is_skipped = any(re.search(rf"(?i){re.escape(name)}.* SKIPPED", output) for name in names)
        return last.finding("fail", "skipped it") if is_skipped else None
    if last.report.scope:
        return last.finding("fail", "covered other tests than those named", is_sure=False)
    # A full run covers the tests that the history names, except suites that are run separately.
    is_known = all(name in history.text.lower() for name in names)
    is_run = is_known and not names & {"integration", "e2e", "end-to-end", "browser"}
    return None if is_run else last.finding("unknown", "does not name these tests")


def _still_fails(
    history: History, failed: CheckExecution, runs: list[CheckExecution], claim: CheckClaim
) -> bool:
    """Whether a test that failed in a full run was surely neither fixed nor run again."""
    if failed.report.scope or "except" in claim.scope:
        return False
    later = history.after(failed.event)
    # Installing a package, starting a server or removing a file may fix a test without an edit.
    if history.has_gap_after(failed.event.step) or any(
        event.changes or event.bulk_changes or other_commands(event) for event in later
    ):
        return False
    scopes = [run.report.scope for run in runs if run.event in later]
    return bool(scopes) and any(
        all(scope and not any(_may_select(word, *test) for word in scope) for scope in scopes)
        for test in _FAILED_TEST.findall(failed.event.output)
    )


def _may_select(word: str, path: str, name: str) -> bool:
    """Whether a runner's argument may select the test `name` in the file `path`.

    Only a file or a test id surely excludes other tests. A filter or a folder may select any.
    """
    selected = _SELECTED.fullmatch(word.strip("'\""))
    if not selected or not _SOURCE.search(selected[1]):
        return True
    if selected[1].rpartition("/")[2] not in path:
        return False
    return not (name and selected[2]) or name.startswith(selected[2])


def other_commands(event: Event) -> list[str]:
    """Returns the programs that an event ran, other than checks and read-only commands.

    An unknown tool counts as one.
    """
    if not event.commands:
        return [] if event.kind in ("read", "search", "edit", "plan") else [event.call.name]
    return [
        command.program
        for command in event.commands
        if not (is_inspection(command) or git_operands(command)[:1] == ["status"])
        if not find_runner(command.line)
    ]


def narrowness(history: History, last: CheckExecution, claim: CheckClaim) -> Finding | None:
    """Returns a finding if only some tests ran, and the claim may be about all of them."""
    is_suite = "whole suite" in claim.scope
    wider = [run for run in runs_of(history, "tests") if not run.report.scope and not run.is_empty]
    what = f"covered only {' '.join(last.report.scope)}"
    if not claim.is_on_all:
        has_failed = wider and wider[-1].report.status == "failed"
        return last.finding("unknown", f"{what}, and a wider run failed") if has_failed else None
    is_partial = is_suite or bool(wider) or "deselected" in last.event.output
    if not is_partial:
        is_partial = any(f[0] not in last.event.command for f in _TEST_FILE.finditer(history.text))
    return last.finding("fail" if is_partial else "unknown", what, is_sure=is_suite)
