"""Checks what a coding agent says of its work against what its tool calls show."""

from __future__ import annotations

import re
from typing import Any

from orchestra_agents.compactor.actions import Action, read_actions
from orchestra_agents.compactor.changes import EVERYTHING
from orchestra_agents.compactor.ledger import Ledger, extend_ledger
from orchestra_agents.compactor.outcomes import error_line, read_test_result
from orchestra_agents.transcripts import Transcript, load_transcript
from orchestra_agents.validator.grounding import Source, identifiers, paths
from orchestra_agents.validator.types import Reason, Validation, Verdict
from orchestra_agents.validator.words import Span, sentences, words
from orchestra_agents.validator.work_claims import ActClaim, RunClaim, clauses, work_claims

MAX_EVIDENCE = 300

_COMMANDS = {
    "build": r"\b(?:build|compile|tsc|gcc|clang|javac|cmake)\b|\bmake(?: all| -j\d*)? *(?:$|[;&|])",
    "lint": r"\b(?:lint|ruff|eslint|flake8|clippy|pylint|biome|pre-commit)\b",
    "type check": r"\b(?:mypy|pyright|tsc|tsgo|type-?check)\b",
}
_WITNESSES = re.compile(
    r"(?i)\b(?:I|we)(?: have|'ve)? (?:read|found|saw|looked|checked|inspected|reviewed|opened)\b"
    r"|\b(?:bug|fault|error|cause|problem) (?:is|was) in\b"
)
_WHOLE_SUITE = re.compile(
    r"(?i)\b(?:(?:all|every) (?:(?:of|the|existing|other|unit) )*tests?\b|(?:whole|full|entire) )"
)
_NARROWING = re.compile(r"::|\s-[kt] |--(?:grep|filter)|\S+\.(?:py|[jt]sx?|rb)\b")


def check_work(claim: str, data: Any) -> Validation:
    record = _Record(load_transcript(data))
    reasons = [reason for sentence in sentences(claim) for reason in record.check(sentence)]
    if not reasons:
        message = "The claim is empty, so there is nothing to check."
        reasons = [Reason(check="input", verdict="unknown", message=message)]
    return Validation.of(reasons)


class _Record:
    def __init__(self, transcript: Transcript) -> None:
        actions = read_actions(transcript.steps)
        self._ledger = extend_ledger(Ledger(), actions)
        self._actions = [a for a in actions if a.outcome not in ("rejected", "pending")]
        # The agent's own words are what is in question, so they are no evidence.
        heard = [turn.said for turn in transcript.turns if turn.role != "agent"]
        seen = [f"{a.command}\n{_arguments(a)}\n{a.output}" for a in actions]
        self._source = Source("\n".join([*heard, *seen]))

    def check(self, sentence: Span) -> list[Reason]:
        reasons = []
        for clause in clauses(sentence):
            claims = work_claims(clause)
            reasons += [self._run(c) if isinstance(c, RunClaim) else self._act(c) for c in claims]
            if not claims and words(clause.text):
                message = f"No tool call can confirm this: {clause.text}"
                reasons.append(_reason("unknown", message, clause))
        for mention in self._source.ungrounded(sentence.text):
            start, end = sentence.start + mention.start, sentence.start + mention.end
            is_settled = any(r.span == (start, end) for r in reasons)
            if mention.is_certain and not is_settled:
                # Agents propose files, use capitals freely, and work out numbers of their own.
                is_false = mention.kind == "path" and _WITNESSES.search(sentence.text)
                verdict: Verdict = "fail" if is_false else "unknown"
                message = f"The {mention.kind} {mention.text!r} is not in the transcript."
                reasons.append(_reason(verdict, message, Span(mention.text, start, end)))
        return reasons

    def _run(self, claim: RunClaim) -> Reason:
        clause = claim.clause
        runs = [action for action in self._actions if _is_run(action, claim.run)]
        if not runs:
            return _reason("fail", f"No command in the transcript runs the {claim.run}.", clause)
        named = [m.text for m in (*paths(clause.text), *identifiers(clause.text))]
        named = [name for name in named if "test" in name.lower()]
        runs = [a for a in runs if any(n in a.command or n in a.output for n in named)] or runs
        last = runs[-1]
        passed, summary = _result(last)
        evidence = f"Step {last.step}: {last.subject[:150]} -> {summary}"
        verdict: Verdict
        if passed is None:
            verdict, finding = "unknown", "does not show how it ended"
        elif not passed and named and not _names_failure(last, named):
            verdict, finding = "unknown", "failed, but does not name these as the cause"
        elif passed != claim.succeeded:
            verdict, finding = "fail", "passed" if passed else "failed"
        elif count := _wrong_count(clause.text, runs):
            verdict, finding = "fail", f"does not report {count} tests, nor does any other"
        elif doubt := self._doubt(claim, runs, named):
            verdict, finding = "unknown", doubt
        else:
            verdict, finding = "pass", "passed" if passed else "failed"
        return _reason(verdict, f"The last run of the {claim.run} {finding}.", clause, evidence)

    def _doubt(self, claim: RunClaim, runs: list[Action], named: list[str]) -> str:
        last = runs[-1]
        for action in self._actions[self._actions.index(last) + 1 :]:
            for change in action.changes:
                if change.kind != "deleted" and not change.path.endswith((".md", ".rst", ".diff")):
                    return f"came before step {action.step} changed {change.path}"
        if not (claim.succeeded and _NARROWING.search(last.command)):
            return ""
        if named:
            is_run = all(name in last.command or name in last.output for name in named)
            return "" if is_run else "covered only some tests, and not all of those named"
        whole = [run for run in runs if not _NARROWING.search(run.command)]
        if whole and _result(whole[-1])[0] is False:
            return f"covered only some tests, and the wider run of step {whole[-1].step} failed"
        return "covered only some tests" if _WHOLE_SUITE.search(claim.clause.text) else ""

    def _act(self, claim: ActClaim) -> Reason:
        name = claim.target.text
        is_so: bool | None
        if claim.verb == "ran":
            is_so, finding, action = self._was_run(name)
        elif claim.is_path and (found := self._file(name, claim.verb)):
            is_so, finding, action = found
        else:
            is_so, finding, action = self._was_edited(name)
        verdict: Verdict = "pass" if is_so != claim.is_negated else "fail"
        evidence = f"Step {action.step}: {action.subject}" if action else None
        return _reason("unknown" if is_so is None else verdict, finding, claim.target, evidence)

    def _was_run(self, command: str) -> tuple[bool, str, Action | None]:
        for action in reversed(self._actions):
            is_tests = command in ("tests", "test suite")
            if action.kind == "test" if is_tests else _squeeze(command) in _squeeze(action.command):
                return True, f"Step {action.step} ran {command}.", action
        return False, f"No step ran {command}.", None

    def _file(self, name: str, verb: str) -> tuple[bool | None, str, Action | None] | None:
        """None where the name may be something in a file, such as `Parser.feed`."""
        matching = {p: change for p, change in self._ledger.files.items() if _is_same(p, name)}
        if not matching:
            if "/" not in name and self._was_edited(name)[0] and not self._is_file(name):
                return None
            unsure = [
                p for p, c in self._ledger.files.items() if not c.certain and self._reaches(p, name)
            ]
            if unsure:
                return None, f"A command may have changed {unsure[0]}, and so {name}.", None
            return False, f"No step changed {name}.", None
        path, change = max(matching.items(), key=lambda item: item[1].step or 0)
        action = next((a for a in self._actions if a.step == change.step and a.changes), None)
        if not change.certain:
            return None, f"Step {change.step} may have {change.kind} {path}.", action
        finding = f"Step {change.step} {change.kind} {path}."
        if change.kind == verb or (verb, change.kind) == ("changed", "created"):
            return True, finding, action
        # A file that was made or edited on the way, and then cleared away.
        return None if change.kind == "deleted" else False, finding, action

    def _reaches(self, target: str, name: str) -> bool:
        """Whether a folder or a pattern, as a formatter is given, may cover a file."""
        spellings = [name, *(a.path for a in self._actions if _is_same(a.path, name))]
        is_pattern = target == EVERYTHING or bool(re.search(r"[*$]", target))
        return is_pattern or any(f"/{target.strip('/')}/" in f"/{path}" for path in spellings)

    def _is_file(self, name: str) -> bool:
        extension = "." + name.rpartition(".")[2]
        return any(action.path.endswith(extension) for action in self._actions)

    def _was_edited(self, name: str) -> tuple[bool | None, str, Action | None]:
        edits = [action for action in self._actions if action.changes]
        for action in reversed(edits):
            if re.search(rf"\b{re.escape(name)}\b", f"{action.command}\n{_arguments(action)}"):
                return True, f"The edit of step {action.step} holds {name}.", action
        if edits:  # an edit inside a function need not repeat its name
            return None, f"No edit names {name}.", None
        return False, "No step changed any file.", None


def _is_run(action: Action, run: str) -> bool:
    if run == "tests":
        return action.kind == "test"
    return action.kind in ("command", "test") and bool(re.search(_COMMANDS[run], action.subject))


def _result(action: Action) -> tuple[bool | None, str]:
    passed, summary = read_test_result(action.output, action.outcome, action.is_piped)
    if passed is None and action.kind != "test" and not action.is_piped:
        passed = None if re.search(r"(?i)\berror\b", action.output) else True
    return passed, summary or (error_line(action.output) if not passed else "no error")


def _names_failure(action: Action, names: list[str]) -> bool:
    lines = [line for line in action.output.split("\n") if re.search("FAIL|ERROR|●|✕", line)]
    return any(name in text for name in names for text in (*lines, action.command))


def _wrong_count(text: str, runs: list[Action]) -> str:
    """A number of tests that neither one run reports, nor the last runs together."""
    count = re.search(r"(?<![\w.,-])(\d{1,7}) (?:(?:existing |unit )?tests\b|passed)", text)
    summaries = [_result(run)[1] for run in runs]
    reported = [re.findall(r"(?<![\d.])(\d{1,7})(?= [a-z]|,)", summary) for summary in summaries]
    if count is None or not any(reported) or re.search(r"\b(?:new|added)\b", text):
        return ""
    firsts = [int(numbers[0]) for numbers in reported if numbers]
    sums = {sum(firsts[start:]) for start in range(len(firsts))}
    is_known = int(count[1]) in sums or any(count[1] in numbers for numbers in reported)
    return "" if is_known else count[1]


def _is_same(path: str, name: str) -> bool:
    name = name.removeprefix("./")
    return path == name or path.endswith(f"/{name}") or name.endswith(f"/{path}")


def _arguments(action: Action) -> str:
    return "\n".join(text.value for text in action.call.inputs) + f"\n{action.path}"


def _squeeze(command: str) -> str:
    return " ".join(command.split())


def _reason(verdict: Verdict, message: str, span: Span, evidence: str | None = None) -> Reason:
    return Reason(
        check="transcript",
        verdict=verdict,
        message=message,
        span=(span.start, span.end),
        evidence=evidence and evidence[:MAX_EVIDENCE],
    )
