"""Brings the ledger up to date with a history's events."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestra_agents.coding.activity import EVERYTHING, Event, Failure, Report, latest_checks
from orchestra_agents.coding.activity.shell import READERS
from orchestra_agents.coding.activity.state import code_changes
from orchestra_agents.coding.compaction.header.entries import (
    SHARED_BY,
    Background,
    CheckRun,
    DeadEnd,
    Instruction,
    LatestError,
    Ledger,
)
from orchestra_agents.coding.compaction.ledger.attempts import record_attempts
from orchestra_agents.coding.compaction.ledger.commands import (
    command_line,
    last_lines,
    record_commands,
)
from orchestra_agents.coding.compaction.ledger.environment import record_environment
from orchestra_agents.coding.compaction.ledger.files import account_for_files
from orchestra_agents.coding.compaction.ledger.findings import read_findings, read_intent
from orchestra_agents.coding.compaction.read.history import ParsedHistory
from orchestra_agents.coding.compaction.read.passages import error_of
from orchestra_agents.coding.compaction.read.staleness import file_key
from orchestra_agents.coding.transcripts import Turn

_DONE = ("completed", "done", "cancelled", "canceled", "deleted")
_PASSED = {"passed": True, "failed": False, "unknown": None}
_INTENT_STEPS = 4
"""A stated intent that is more steps old than this has already been acted on."""
_MAX_RUNNING = 4
_MAX_FAILURES, _MAX_SHARING = 12, 5
_SKILL_FILE = "SKILL.md"
_FRONT_MATTER = re.compile(r"^---\r?\n(?:.+\n){0,20}?description:", re.M)
_LINE_NUMBER = re.compile(r"^ *\d+(?:[→\t]|: ?)", re.M)


def build_ledger(history: ParsedHistory, folds_latest: bool = True) -> Ledger:
    """Builds the full ledger. Without `folds_latest`, the diffs omit the latest step's edits."""
    earlier, steps = history.earlier, history.steps
    latest = steps[-1].number if steps else 0
    through = max(earlier.through, latest - 1 if steps and steps[-1].is_pending else latest)
    events = [e for e in history.events if e.step <= through and e.call.is_answered]
    awaited = {job.step for job in earlier.running}
    new = [event for event in events if event.step > earlier.through]
    unsettled = [e for e in events if e.step > earlier.through or e.step in awaited]
    ledger = replace(earlier, through=through, unfolded=None if folds_latest else latest)
    ledger.files, ledger.diffs = account_for_files(history, events, ledger.unfolded)
    ledger.checks = _checks(earlier.checks, unsettled)
    ledger.running = [
        Background(event.step, event.background, command_line(event))
        for event in unsettled
        if event.outcome == "running"
    ][-_MAX_RUNNING:]
    ledger.counts = dict(Counter(earlier.counts) + Counter(map(_counted_as, new)))
    ledger.todos = _todos(earlier.todos, new)
    ledger.dead_ends = _dead_ends(earlier.dead_ends, new)
    ledger.error = _latest_error(new, earlier.error)
    read = {e.path: e.step for e in new if e.kind == "read" and e.path and e.outcome == "ok"}
    ledger.read = earlier.read | read
    # Steps that are still whole are read again, since an earlier header may have skipped them.
    whole = [event for event in events if event.step not in history.shortened]
    ledger.commands = record_commands(earlier.commands, whole)
    ledger.environment = record_environment(earlier.environment, whole)
    scratch = {path for path, change in ledger.files.items() if change.is_scratch}
    ledger.attempts = record_attempts(earlier.attempts, events, scratch)
    whole_steps = [step for step in steps if step.number not in history.shortened]
    ledger.instructions = _instructions(earlier.instructions, whole_steps, _skills(whole, ledger))
    _record_quotes(ledger, history, whole_steps)
    return ledger


def _skills(events: Sequence[Event], ledger: Ledger) -> Iterator[Instruction]:
    """Yields the skills that the agent loaded by reading their file.

    A skill file that the agent is itself writing does not count.
    """
    for event in events:
        viewed = [word for c in event.commands if c.program in READERS for word in c.operands]
        paths = [path for path in (event.path, *viewed) if path.endswith(_SKILL_FILE)]
        is_named = _SKILL_FILE in event.call.source or _SKILL_FILE in event.command
        if is_named and event.outcome == "ok" and not event.changes:
            text = _LINE_NUMBER.sub("", event.output).strip()
            is_written = any(file_key(p) == file_key(q) for p in paths for q in ledger.files)
            is_read = (paths and event.kind == "read") or _FRONT_MATTER.search(text)
            if is_read and not is_written and "\n" in text:
                yield Instruction(event.step, "skill", text)


def _instructions(
    earlier: Sequence[Instruction], steps: Sequence[Turn], skills: Iterable[Instruction]
) -> list[Instruction]:
    said = [Instruction(step.number, d.kind, d.text) for step in steps for d in step.directives]
    said += skills
    reread = {(each.step, each.kind) for each in said}
    latest: dict[object, Instruction] = {}
    kept = [each for each in earlier if (each.step, each.kind) not in reread]
    for each in sorted([*kept, *said], key=lambda each: each.step):
        latest[{"plan": "plan", "skill": each.text}.get(each.kind, each)] = each
    return sorted(latest.values(), key=lambda each: each.step)


def _record_quotes(ledger: Ledger, history: ParsedHistory, steps: Sequence[Turn]) -> None:
    numbers = {step.number for step in steps}
    trials = {e.step for e in history.events if e.outcome != "ok" or e.kind in ("check", "command")}
    scratch = {path for path, change in ledger.files.items() if change.is_scratch}
    edits = {e.step for e in history.events for change in e.changes if change.path not in scratch}
    thoughts = history.transcript.thoughts
    found = [quote for quote in ledger.findings if quote.step not in numbers]
    for step in steps:
        facts = (step.number - 1 in trials, step.number in edits)
        found += read_findings(step, thoughts.get(step.number, ""), *facts)
    ledger.findings = sorted(found, key=lambda quote: quote.step)
    latest = [step for step in steps if step.number > ledger.through - _INTENT_STEPS]
    intents = (read_intent(step, thoughts.get(step.number, "")) for step in reversed(latest))
    is_fresh = ledger.intent and ledger.intent.step > ledger.through - _INTENT_STEPS
    ledger.intent = next(filter(None, intents), ledger.intent if is_fresh else None)


def _latest_error(events: Sequence[Event], earlier: LatestError | None) -> LatestError | None:
    """Returns the latest error, unless it has been resolved.

    It is resolved if the same call, or another edit of the same file, has succeeded since.
    """
    worked = set()
    for event in reversed(events):
        if event.kind != "search" and (line := error_of(event)):
            return None if _call_key(event) in worked else LatestError(event.step, event.tool, line)
        worked.add(_call_key(event))
    return earlier


def _call_key(event: Event) -> tuple[str, str]:
    return (event.kind, event.path) if event.path and not event.command else ("", event.subject)


def _counted_as(event: Event) -> str:
    return "test" if any(report.kind == "tests" for report in event.reports) else event.kind


def _checks(earlier: Sequence[CheckRun], events: Sequence[Event]) -> list[CheckRun]:
    """Returns the latest run of each check. A passing full run replaces earlier narrower runs."""
    has_changed = any(code_changes(events).values())
    checks = [replace(check, is_outdated=check.is_outdated or has_changed) for check in earlier]
    causes = {_test_of(f): f.why for e in events for r in e.reports for f in r.failures if f.why}
    for event, report, change in latest_checks(events):
        new = _check(event, report, change is not None, causes)
        is_settled = new.passed and not report.scope
        checks = [
            check
            for check in checks
            if check.kind != new.kind
            or (check.step == new.step and check.summary != new.summary)
            or not (is_settled or check.command == new.command)
        ]
        checks.append(new)
    return checks


def _failures(failures: Sequence[Failure], causes: Mapping[str, str]) -> tuple[str, ...]:
    """Writes one line for each cause, naming the tests that share it.

    `causes` maps tests to their causes in all runs, for failures that this run does not explain.
    """
    by_cause: dict[str, list[Failure]] = defaultdict(list)
    for failure in failures:
        by_cause[failure.why or causes.get(_test_of(failure), "")].append(failure)
    lines = []
    for why, (first, *rest) in by_cause.items():
        others = ", ".join(dict.fromkeys(map(_test_of, rest[:_MAX_SHARING])))
        others += f" and {len(rest) - _MAX_SHARING} more" if rest[_MAX_SHARING:] else ""
        told = replace(first, why=why if first.why or not why else f"(in another run) {why}")
        lines.append(f"{told}{SHARED_BY}{others}" if others else str(told))
    return tuple(lines[:_MAX_FAILURES])


def _test_of(failure: Failure) -> str:
    """Returns a test's bare name, since a runner gives its file and class only in some places."""
    return re.split(r"::|(?<=[a-z\d])\.(?=test)", failure.where.partition(" ")[0])[-1]


def _check(event: Event, report: Report, is_outdated: bool, causes: Mapping[str, str]) -> CheckRun:
    counts = report.tests
    has_counts = counts is not None and counts.passed + counts.failed > 0
    is_told = counts is not None and f"{counts.failed or counts.passed} " in report.headline
    summary = str(counts) if has_counts and not is_told else report.headline
    if report.status == "unknown" and counts is None:
        summary = last_lines(event.output)
    return CheckRun(
        event.step,
        command_line(event),
        _PASSED[report.status],
        summary,
        is_outdated,
        "test" if report.kind == "tests" else report.kind or "check",
        _failures(report.failures, causes),
    )


def _dead_ends(earlier: Sequence[DeadEnd], events: Sequence[Event]) -> list[DeadEnd]:
    ends = {end.subject: end for end in earlier}
    failed_edits: dict[str, str] = {}
    for event in events:
        if event.kind in ("read", "search", "plan") or event.outcome in ("pending", "running"):
            continue
        subject, changes = event.subject, (*event.changes, *event.bulk_changes)
        for known in (subject, *(subject.split(" && ") if event.outcome == "ok" else ())):
            ends.pop(known, None)
        if event.changes and (missed := failed_edits.pop(event.path, None)):
            ends.pop(missed, None)
        if event.outcome == "rejected":
            ends[subject] = DeadEnd(event.step, subject, "was rejected")
        elif any(c.kind == "reverted" and (c.certain or c.path == EVERYTHING) for c in changes):
            ends[subject] = DeadEnd(event.step, subject, "undid earlier edits")
        elif event.outcome == "failed" and event.kind != "check":
            ends[subject] = DeadEnd(event.step, subject, "failed")
            failed_edits |= {} if event.command else {event.path: subject}
    return list(ends.values())


def _todos(todos: list[str], events: Sequence[Event]) -> list[str]:
    for event in events:
        if event.kind != "plan" or event.outcome != "ok":
            continue
        arguments = event.arguments
        items = next((value for value in arguments.values() if isinstance(value, list)), None)
        if "taskId" in arguments:
            if arguments.get("status") in _DONE:
                todos = [todo for todo in todos if not todo.startswith(f"#{arguments['taskId']} ")]
        elif "subject" in arguments:
            number = re.search(r"#\d+ ", event.output[:100])
            todos = [*todos, f"{number[0] if number else ''}{_title(arguments)}"]
        elif items is not None:
            todos = [
                _title(item)
                for item in items
                if _title(item) and not (isinstance(item, dict) and item.get("status") in _DONE)
            ]
        elif boxes := re.findall(r"\[([ xX-])\] (.+)", "\n".join(map(str, arguments.values()))):
            todos = [title.strip() for mark, title in boxes if mark not in "xX"]
    return todos


def _title(item: Any) -> str:
    if isinstance(item, Mapping):
        keys = ("content", "step", "title", "subject", "task", "text", "description")
        item = next((item[key] for key in keys if item.get(key)), "")
    return " ".join(str(item).split())
