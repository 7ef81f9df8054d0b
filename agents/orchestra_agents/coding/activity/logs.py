"""Turns a command's output into a report, in one pass and bounded memory.

A check has passed only if its output or its exit status shows that it ran and passed.
"""

from __future__ import annotations

import re
import signal
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from orchestra_agents.coding.activity.cleaning import OVERLAP, lines_like, windows
from orchestra_agents.coding.activity.failures import MAX_CHARACTERS, explain
from orchestra_agents.coding.activity.report import (
    MAX_FAILURES,
    CheckKind,
    Counts,
    Failure,
    Report,
    Status,
)
from orchestra_agents.coding.activity.runners import Runner, find_runner, runners
from orchestra_agents.coding.activity.shell import Command, is_active, split_commands
from orchestra_agents.coding.activity.signs import (
    FATAL,
    PASSING,
    SIGNAL_MESSAGES,
    ErrorLine,
    Signs,
    explain_elsewhere,
)
from orchestra_agents.coding.activity.tallies import TALLY_LINE, counts, is_tally, read_tally

SAMPLE_CHARACTERS = 20_000
TAIL_LINES = 4

UNKNOWN_RUNNER = Runner("a test runner", "tests")
_OUTCOMES = {"p": "passed", "o": "passed", "n": "failed", "f": "failed", "s": "skipped"}
_CUT = re.compile(r"(?i)truncated|\bomitted\b|\d more lines|timed out|^\^C|interrupted")
_UNENDED = "A run of the tests did not end."
_OWN_REPORT = (
    r"(?P<status>Passed|Failed|Outcome unknown)(?:: (?P<detail>.*)|\.)(?P<causes>(?:\n.+){0,60}?)"
    r"\n(?:Full log: .*orchestra-|\nIts \w+ lines:)"
)
"""Matches our own report, as `orchestra triage` and the output hook write it."""
_STATUSES: dict[str, Status] = {
    "Failed": "failed",
    "Outcome unknown": "unknown",
    "Passed": "passed",
}
_SIGNALS = {
    number: each.name for each in signal.Signals for number in (-each, 128 + each) if each < 32
}
_IDLE = re.compile(r"(?i)up.to.date|built in")
_SUCCESS = re.compile(
    r"(?i)(?<!not )\b(?:success(?:ful(?:ly)?)?|succeeded|passed|built in|done in|up.to.date"
    r"|(?:0|no) (?:\w+ )?(?:errors?|issues?|problems?|offenses|vulnerabilities))\b"
    r"|^\W*(?:ok|pass|(?:\w+ )?(?:done|finished|completed?))\b"
)


@dataclass
class RunnerOutput:
    """What one runner printed in a log."""

    tally: Counter[str] = field(default_factory=Counter)
    lines: dict[str, str] = field(default_factory=dict)
    """The runner's last line of each meaning: `start`, `passed`, `failed` and `empty`."""
    offsets: dict[str, int] = field(default_factory=lambda: defaultdict(lambda: -1))
    failures: dict[str, dict[Failure, int]] = field(default_factory=lambda: defaultdict(dict))
    """For each pattern, the failures that it found and their offsets."""

    verdicts: int = 0
    began: int | None = None
    """The offset of the runner's first `start` line."""
    runs: list[tuple[int, int]] = field(default_factory=list)
    """Where each finished run begins and ends, for a tool that has a banner."""
    opened: int | None = None
    was_cut_off: bool = False
    """Whether a run began before the previous one had ended."""

    def track_runs(self, marks: Iterable[tuple[int, str]]) -> None:
        """Records where each run begins and ends, by pairing its start with its final counts.

        A mark is an offset and one of `banner`, `start` or `tally`.
        """
        for offset, mark in sorted(marks):
            if mark == "tally" and self.opened is not None:
                self.runs.append((self.opened, offset))
                self.opened = None
            elif mark == "banner" or (mark == "start" and self.opened is None):
                self.was_cut_off |= self.opened is not None
                self.opened = offset

    def note_line(self, meaning: str, line: str, offset: int) -> None:
        self.lines[meaning] = _tidy(line)
        self.offsets[meaning] = max(offset, self.offsets[meaning])

    def count(self, tally: dict[str, int], line: str, offset: int) -> None:
        found = counts(tally)
        self.tally.update(vars(found))
        self.verdicts += 1
        self.note_line(
            "failed" if found.failed else "passed" if found.passed else "empty", line, offset
        )

    @property
    def is_unfinished(self) -> bool:
        return self.offsets["start"] > max(self.offsets[m] for m in ("passed", "failed", "empty"))


class Log:
    def __init__(self, log: str | Iterable[str]) -> None:
        self.outputs: dict[Runner, RunnerOutput] = defaultdict(RunnerOutput)
        self.signs = Signs()
        self._own: list[Report] = []
        self._unclaimed_tallies: list[tuple[int, str]] = []
        offset, text = 0, ""
        ignored = lines_like("|".join(runner.ignore for runner in runners() if runner.ignore))
        for text, end in windows(log, ignored):
            self._read(text, end, offset)
            offset += end
        self.tail = [line for line in text[-4000:].split("\n") if line.strip()][-TAIL_LINES:]
        self._tail_offset = offset - len(text) + text.rfind(self.tail[0]) - 1 if self.tail else 0
        if not any(
            v.tally or (v.lines and (r.tally or r.is_in_parts)) for r, v in self.outputs.items()
        ):
            self._read_unknown_runner()

    def _read(self, text: str, end: int, offset: int) -> None:
        def found(pattern: str) -> Iterator[re.Match[str]]:
            matches = lines_like(pattern).finditer(text) if pattern else ()
            return (match for match in matches if match.start() < end)

        self.signs.read(text, end, offset)
        for runner in runners():
            for meaning in ("start", "passed", "failed", "empty"):
                for match in [*found(getattr(runner, meaning))][-1:]:
                    line = text[match.start() + 1 : match.end() + 200].partition("\n")[0]
                    self.outputs[runner].note_line(meaning, line, offset + match.start())
            if runner in self.outputs and self.outputs[runner].began is None:
                for match in islice(found(runner.start), 1):
                    self.outputs[runner].began = offset + match.start()
            for match in found(runner.tally):
                self.outputs[runner].count(read_tally(match[0]), match[0], offset + match.start())
            if runner.banner and runner in self.outputs:
                self.outputs[runner].track_runs(
                    (offset + match.start(), mark)
                    for mark in ("banner", "start", "tally")
                    for match in found(getattr(runner, mark))
                )
            if runner.each and runner in self.outputs and "start" in self.outputs[runner].lines:
                outcomes = (_OUTCOMES[match["outcome"][0].lower()] for match in found(runner.each))
                self.outputs[runner].tally.update(outcomes)
            # In a long log, failures may come in an earlier window than the lines that identify the
            # runner.
            for pattern in runner.failure if runner in self.outputs or end < len(text) else ():
                known = self.outputs[runner].failures[pattern]
                heads = [*islice(found(pattern), 2 * (MAX_FAILURES - len(known)))]
                for head, failure in zip(heads, _explain(runner, heads), strict=True):
                    if len(known) < MAX_FAILURES:
                        known.setdefault(failure, offset + head.start())
        for match in found(_OWN_REPORT):
            causes = [Failure("", line) for line in match["causes"].split("\n") if line]
            own = Report(
                _STATUSES[match["status"]], failures=causes, headline=match["detail"] or ""
            )
            self._own = [*self._own[-MAX_FAILURES:], own]
        for match in [*found(TALLY_LINE)][-20:]:
            if is_tally(match[0]):  # a summary may take several lines, with a count on each
                near = [
                    old for old in self._unclaimed_tallies if offset + match.start() - old[0] < 500
                ]
                self._unclaimed_tallies = [*near, (offset + match.start(), match[0])]

    def _read_unknown_runner(self) -> None:
        tally = {
            name: n for _, line in self._unclaimed_tallies for name, n in read_tally(line).items()
        }
        lines = "".join(line for _, line in self._unclaimed_tallies)
        if tally.keys() & {"passed", "failed"} and re.search(
            "(?i)pass|test|spec|example|check", lines
        ):
            runner_output = self.outputs[UNKNOWN_RUNNER]
            runner_output.count(tally, lines, self._unclaimed_tallies[-1][0])
            if not tally.keys() & {"passed", "total"}:
                runner_output.tally.clear()

    def kinds(self) -> list[CheckKind]:
        """Returns the kinds of check for which some runner gave a verdict."""
        heard = (
            r.kind
            for r, runner_output in self.outputs.items()
            if runner_output.lines.keys() - {"start"}
        )
        return [kind for kind in dict.fromkeys(heard) if kind]

    def report(
        self,
        runner: Runner | None,
        exit_code: int | None,
        kind: CheckKind | None = None,
        commands: Sequence[Command] = (),
    ) -> Report:
        """Builds the report on this log.

        Pass `kind` when the log holds several checks, to report on the tools of that kind alone.
        `commands` are those that wrote the log, if they are known.
        """
        report = self._verdict(runner, exit_code, kind)
        if report.status == "passed" and not self._own and kind in (None, "tests"):
            self._account_for_ending(report, runner, commands)
        if self._own and kind is None:
            own = min(self._own, key=lambda each: [*_STATUSES.values()].index(each.status))
            if own.status != "passed" or report.status == "unknown":
                report.status = "failed" if exit_code else own.status
                report.failures, report.headline = own.failures, own.headline
        elif kind in (None, "tests"):
            self._account_for_errors(report, commands, is_alone=kind is None)
        if report.status == "failed" and not (report.tests and report.tests.failed):
            said = (FATAL.search(e.failure.why) for e in self.signs.errors if e.is_of_shell)
            named = next((SIGNAL_MESSAGES[death[1]] for death in said if death), "")
            report.signal = _SIGNALS.get(exit_code or 0, named)
        return report

    def _account_for_ending(
        self, report: Report, runner: Runner | None, commands: Sequence[Command]
    ) -> None:
        """Changes a pass to `unknown` if a test run started and never finished.

        A test can make its runner exit with a status of 0, so that status does not show that the
        run finished.
        """
        tests = {
            each: runner_output
            for each, runner_output in self.outputs.items()
            if each.kind == "tests"
        }
        unended = [
            each
            for each, runner_output in tests.items()
            if runner_output.is_unfinished
            and not _is_like(each.complete, runner_output.lines["start"])
        ]
        is_shown = not any(c.written or c.is_piped for c in commands)
        has_no_output = runner and runner.midway and not any(v.lines for v in tests.values())
        last = self.tail[-1] if self.tail else ""
        if runner and has_no_output and is_shown and (not last or _is_like(runner.midway, last)):
            unended.append(runner)
        if not unended:
            return
        # A client that truncates output marks the cut, if only with an ellipsis.
        is_cut = any(map(_CUT.search, self.tail)) or (last.endswith("...") and "::" in last)
        is_cut |= last == "..." and len(self.tail) > 1
        report.status, report.failures = "unknown", [Failure("", _UNENDED)]
        if is_shown and not is_cut and any(_is_like(each.midway, last) for each in unended):
            report.has_died, report.headline = True, _tidy(last)

    def _account_for_errors(
        self, report: Report, commands: Sequence[Command], is_alone: bool
    ) -> None:
        """Withholds a pass while an error or an unfinished run is unexplained."""
        active = [command for command in commands if is_active(command)]
        named = [found[0] for command in active if (found := find_runner(command.line))]
        is_direct = len(active) == len(named) == 1 and not named[0].is_task
        is_mixed = len(active) > 1 and len(named) < len(active)
        tests = [
            runner_output for each, runner_output in self.outputs.items() if each.kind == "tests"
        ]
        runs = [run for runner_output in tests for run in runner_output.runs]
        ended = max([-1, *(v.offsets[m] for v in tests for m in ("passed", "failed"))])

        def is_from_tests(error: ErrorLine) -> bool:
            if any(start <= error.offset <= stop for start, stop in runs):
                return True
            # Where a task or a script ran, another program may have printed before any test did.
            has_begun = any(v.began is not None and v.began <= error.offset for v in tests)
            is_early = error.is_of_program and not has_begun
            is_open = is_direct or not (runs or is_mixed or is_early)
            return is_open and error.offset <= ended and not error.is_of_shell

        errors = self.signs.errors
        stray = [e for e in errors if not is_from_tests(e) and (is_alone or e.is_of_shell)]
        is_cut_off = any(runner_output.was_cut_off for runner_output in tests)
        asked = Counter(
            found[0]
            for command in active
            if not (command.is_conditional or command.written or command.operator in ("|", "||"))
            if (found := find_runner(command.line)) and found[0].banner
        )
        is_short = any(
            0 < self.outputs[r].verdicts < n for r, n in asked.items() if r in self.outputs
        )
        causes = list({error.offset: error.failure for error in reversed(stray)}.values())[::-1]
        unended = [Failure("", _UNENDED)] * is_cut_off
        if report.status == "failed":  # its own failures are already listed
            first = min([ended, *(start for start, _ in runs)])
            apart = [e.failure for e in stray if e.offset < first or (tests and e.is_of_shell)]
            told = " ".join(map(str, report.failures))
            causes = [cause for cause in causes if cause in apart and cause.why not in told]
            report.failures = [*causes, *report.failures, *unended][:MAX_FAILURES]
        elif is_cut_off or (report.status == "passed" and (stray or is_short)):
            report.status = "failed" if is_cut_off and stray else "unknown"
            unended = unended or [Failure("", "A run of the tests gave no verdict.")] * is_short
            report.failures = [*dict.fromkeys(causes), *unended][:MAX_FAILURES]
        elif report.status == "passed":
            report.logged = [*dict.fromkeys(error.failure for error in errors)]

    def _verdict(
        self, runner: Runner | None, exit_code: int | None, kind: CheckKind | None
    ) -> Report:
        outputs = {
            r: runner_output for r, runner_output in self.outputs.items() if kind in (None, r.kind)
        }
        tally = sum((runner_output.tally for runner_output in outputs.values()), Counter[str]())
        said = {meaning for r, v in outputs.items() if r.kind == "tests" for meaning in v.lines}
        is_counted = tally["passed"] or tally["failed"]
        is_empty = "empty" in said and "passed" not in said and not is_counted
        status = self._status(outputs, runner, exit_code, is_alone=kind is None)
        heard = [*self.kinds(), *([runner.kind] if runner else [])]
        report = Report(
            "unknown" if is_empty and status == "passed" else status,
            kind or ("tests" if "tests" in heard else heard[-1] if heard else None),
            tests=Counts(**tally) if is_counted or is_empty else None,
        )
        ordered = sorted(outputs, key=lambda r: (not outputs[r].tally, r is not runner))
        meanings = ("empty",) * is_empty + (status,)
        lines = [outputs[r].lines.get(meaning, "") for meaning in meanings for r in ordered]
        closing = filter(_is_success, self.tail) if status == "passed" else self.tail
        report.headline = next(filter(None, lines), _tidy(["", *closing][-1]))
        if status == "failed":
            last = report.headline if any(lines) else _tidy(" ".join(self.tail[-2:]))
            report.failures = self._failures(outputs) or [Failure("", last)][: bool(last)]
        elif status == "unknown" and self.signs.last_sure >= 0 and kind is None:
            report.failures = self._failures(outputs)
        return report

    def _status(
        self,
        outputs: dict[Runner, RunnerOutput],
        runner: Runner | None,
        code: int | None,
        is_alone: bool,
    ) -> Status:
        if code or any("failed" in runner_output.lines for runner_output in outputs.values()):
            return "failed"
        last, verdicts = self.signs.last, [(r, v.offsets["passed"]) for r, v in outputs.items()]
        # A successful package install says nothing about what ran after it.
        ending = self._tail_offset - 500
        passed = max([-1, *(at for r, at in verdicts if r.kind or (not runner and at > ending))])
        has_verdicts = runner and not runner.is_quiet and (runner.tally or runner.passed)
        is_tests = runner is not None and runner.kind == "tests"
        closing = [line for line in self.tail if not (is_tests and _IDLE.search(line))]
        is_success = not has_verdicts and any(map(_is_success, closing))
        if code == 0:  # a command that is only named after tests must show that some ran
            is_named = runner and is_tests and (runner.is_task or not has_verdicts)
            return "unknown" if is_named and passed < 0 and not is_success else "passed"
        is_whole = not any(runner_output.is_unfinished for runner_output in outputs.values())
        if not is_alone:
            return "passed" if passed >= 0 and is_whole else "unknown"
        # Errors before a tool's verdict are what its tests logged. Those after it are not.
        if self.signs.last_sure > passed or (UNKNOWN_RUNNER in outputs and last["test"] >= 0):
            has_recovered = is_success and self.signs.last_sure < self._tail_offset
            return "unknown" if has_recovered and last["test"] < 0 else "failed"
        is_cut = any(map(_CUT.search, self.tail[-1:]))
        doubt = max(last["hint"], last["position"])
        if doubt > passed and doubt >= self._tail_offset and is_whole:
            return "unknown" if is_success or is_cut or passed >= 0 else "failed"
        is_logged = any(
            r.is_in_parts and runner_output.lines for r, runner_output in outputs.items()
        )
        if is_cut or not is_whole or (last["diagnostic"] >= 0 and not is_logged):
            return "unknown"
        is_quiet = runner and runner.is_quiet and doubt < 0
        return "passed" if passed >= 0 or is_success or is_quiet else "unknown"

    def _failures(self, outputs: dict[Runner, RunnerOutput]) -> list[Failure]:
        declared: dict[Failure, int] = {}
        for runner_output in outputs.values():
            if "failed" in runner_output.lines or runner_output.is_unfinished:
                # A runner prints each failure in several forms, and a shortened log may keep any of
                # them.
                declared |= max(runner_output.failures.values(), key=_informativeness, default={})
        # A failure with no cause of its own, such as a suite that holds failed tests, is secondary.
        told = [failure for failure in sorted(declared, key=declared.__getitem__) if failure.why]
        if not told:
            has_failed_tests = any(
                r.kind == "tests" and "failed" in outputs[r].lines for r in outputs
            )
            signs = self.signs.failures(has_failed_tests)
            is_sure = any(self.signs.found[sign] for sign in ("diagnostic", "crash"))
            return [*signs, *declared] if is_sure or not declared else [*declared]
        first = min(declared.values())
        unbuilt = [f for f, offset in self.signs.found["diagnostic"].items() if offset < first]
        return [*(f for f in unbuilt if f.where not in str(told)), *told][:MAX_FAILURES]


def _is_like(pattern: str, line: str) -> bool:
    return bool(pattern and lines_like(pattern).match(f"\n{line}"))


def _is_success(line: str) -> bool:
    """Whether a line says that the whole run succeeded, and not just one test."""
    return bool(_SUCCESS.search(line)) and not lines_like(PASSING).match(f"\n{line}")


def _tidy(line: str) -> str:
    return " ".join(line.split()).strip("=_! ")[:MAX_CHARACTERS]


def _informativeness(failures: dict[Failure, int]) -> tuple[int, int]:
    return sum(bool(failure.why) for failure in failures), len(failures)


def _explain(runner: Runner, heads: Sequence[re.Match[str]]) -> Iterator[Failure]:
    for before, head, after in zip([None, *heads], heads, [*heads[1:], None], strict=False):
        text, parts = head.string, head.groupdict("")
        if "why" in parts:
            body = parts["why"]
        elif runner.is_cause_first:
            body = text[max(before.end() if before else 0, head.start() - OVERLAP) : head.start()]
        else:
            body = text[
                head.end() : min(after.start() if after else len(text), head.end() + OVERLAP)
            ]
            end = lines_like(runner.until or runner.tally or r"\Z").search(body)
            body = body[: end.start() if end else None]
        name = " ".join(parts[key] for key in ("name", "place") if key in parts)
        if runner.heading:
            above = lines_like(runner.heading).findall(
                text, max(0, head.start() - OVERLAP), head.start()
            )
            name = ":".join([*above[-1:], name]).strip()
        failure = explain(name, body, runner.cause)
        yield failure if failure.why or not name else explain_elsewhere(name, text, head.start())


def read_log(log: str | Iterable[str], command: str = "", exit_code: int | None = None) -> Report:
    """Reads a command's output into a report.

    `log` may come in pieces of any size, such as a file's lines with their line endings.
    """
    commands = split_commands(command)
    known = [(c, found[0]) for c in commands if (found := find_runner(c.line))]
    is_masked = any(c.is_masked for c, _ in known)
    runner = known[-1][1] if known and known[-1][0] is commands[-1] else None
    report = Log(log).report(
        runner, None if is_masked and not exit_code else exit_code, commands=commands
    )
    report.command = command
    return report


def is_log(text: str) -> bool:
    """Whether a text is the output of a build or of tests, or a stack trace."""
    half = SAMPLE_CHARACTERS // 2
    sample = text if len(text) <= 2 * half else f"{text[:half]}\n{text[-half:]}"
    lines = [line for line in sample.split("\n") if line.strip()]
    sentences = sum(len(line.split()) > 7 and line.rstrip()[-1] in ".?!" for line in lines)
    if 3 * sentences > len(lines) or re.search(r"(?m)^(?:diff --git|@@ -\d|```)", sample[:2000]):
        return False
    log = Log(sample)
    has_runner_output = any(runner_output.lines for runner_output in log.outputs.values())
    return has_runner_output or any(
        log.signs.found[sign] for sign in ("diagnostic", "crash", "echo")
    )
