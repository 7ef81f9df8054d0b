"""Checks what a coding agent says of its work against what its tool calls show."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestra_agents.coding.claims.check_wording import check_claims, named_check
from orchestra_agents.coding.claims.commands import DEEDS, judge_deed, judge_release, judge_run
from orchestra_agents.coding.claims.denials import refute_denial
from orchestra_agents.coding.claims.edits import judge_behaviour, judge_edit
from orchestra_agents.coding.claims.history import Finding, History, Verdict
from orchestra_agents.coding.claims.outcomes import NEVER_RERUN, judge_check
from orchestra_agents.coding.claims.wording import ActClaim, act_claims, clauses, is_asserted

if TYPE_CHECKING:
    from orchestra_agents.coding.transcripts import Turn

__all__ = ["Finding", "History", "contradictions", "judge"]

_COURTESY = re.compile(
    r"(?i)[\W\d]*(?:(?:all )?(?:done|set)|finished|ok(?:ay)?|great|perfect|thanks|summary|changes"
    r"|let me know.*|feel free.*|here(?:'s| is| are) .*:|(?:after|with) (?:the|this|my) \w+|)\W*"
)
_UNSEEN = re.compile(
    r"(?i)\b(?:fast(?:er)?|slower|quicker|speed|performance|memory|secure|safe|race|leak|deadlock"
    r"|flak\w+|production|deploy\w*|compatib\w+|coverage|verified|checked|reviewed|manually)\b"
)
"""What an edit or a command does not show, though the clause around it holds."""
_BEHAVIOUR = re.compile(r"\bnow\b|\bno longer\b|^(?:`[^`]+`|[\w.]+\(\))(?= \w+s\b)")
_OWN_DEED = re.compile(r"(?i)\W*(?:(?:I|I've|I have|(?:all )?changes) )?(?:committed|pushed)")
_ADMISSION = re.compile(r"(?i)pre-?existing|unrelated|still fail|already fail")


def judge(message: str, history: History) -> Iterator[Finding]:
    """At least one finding for each clause that says something."""
    for clause, sentence in clauses(message):
        found, text, is_covered = [], clause.text, False
        if is_asserted(text, sentence.text):
            checks = [*_checks(text, sentence.text, history)]
            for act in act_claims(text):
                # "The tests ran clean" is a claim on a check alone.
                if not (checks and act.verb in ("ran", "fixed") and not named_check(act.target)):
                    found += _act(history, act, sentence.text)
            if not (found or checks) and (behaviour := _BEHAVIOUR.search(text)):
                found = [judge_behaviour(history, text[: behaviour.end()], text[behaviour.end() :])]
            is_covered = bool(checks or (found and not _UNSEEN.search(text)))
            found += checks
        if not is_covered and not _COURTESY.fullmatch(text):
            found.append(Finding("unknown", f"No tool call can confirm this: {text[:200]}"))
        yield from (replace(finding, span=(clause.start, clause.end)) for finding in found)


def contradictions(message: str, turns: Sequence[Turn]) -> list[Finding]:
    """The claims of a passing check, a commit, a push or no edit that the history refutes."""
    history, found = History(turns), dict[str, Finding]()
    for clause, sentence in clauses(message):
        if not is_asserted(clause.text, sentence.text):
            continue
        findings = [*_checks(clause.text, sentence.text, history)]
        for act in act_claims(clause.text) if _OWN_DEED.match(clause.text) else ():
            if act.verb in DEEDS and not act.is_negated:
                findings.append(judge_deed(history, act.verb, act.target))
        if denied := refute_denial(history, message, sentence):
            findings.append(denied)
        for finding in findings:
            is_failure = finding.message.endswith(("failed.", NEVER_RERUN))
            is_admitted = is_failure and _ADMISSION.search(message)
            if finding.verdict == "fail" and finding.is_sure and not is_admitted:
                found.setdefault(finding.message, replace(finding, span=(clause.start, clause.end)))
    return list(found.values())


def _act(history: History, claim: ActClaim, sentence: str) -> list[Finding]:
    if claim.verb == "skipped":
        is_unrun = judge_run(history, "tests").verdict == "fail"
        found = [Finding("pass", "No test ran.") if is_unrun else Finding("unknown", "Tests ran.")]
    elif claim.verb == "elsewhere":
        found = [judge_release(history, claim.target)]
    elif claim.verb == "ran":
        target = re.sub(r"^the (?:rest|others)\b", "the full suite", claim.target)
        target = "tests" if re.match(r"them\W*$", target) and "tests" in sentence else target
        first, *others = re.split(r",? and |, ", target)
        found = [judge_run(history, part) for part in (first, *filter(str.strip, others))]
    elif claim.verb in DEEDS:
        found = [judge_deed(history, claim.verb, claim.target)]
    else:
        found = judge_edit(history, claim)
    if not claim.is_negated:
        return found
    opposite: dict[Verdict, Verdict] = {"pass": "fail", "fail": "pass", "unknown": "unknown"}
    # An edit that merely fits the words refutes nothing.
    return [
        replace(f, verdict=opposite[f.verdict] if f.is_sure or claim.verb == "ran" else "unknown")
        for f in found
    ]


def _checks(clause: str, sentence: str, history: History) -> Iterator[Finding]:
    """In "I ran mypy and it passes", the claim is on what was run."""
    is_pronoun = re.match(
        r"(?i)(?:it|they|both|everything|all)\b(?= (?:all|are|is|now|pass|succ|fail|came))", clause
    )
    earlier = named_check(sentence.partition(clause)[0]) if is_pronoun else None
    clause = f"everything{clause[is_pronoun.end() :]}" if is_pronoun and earlier else clause
    for claim in check_claims(clause, sentence):
        if earlier and claim.kind is None:
            claim = replace(
                claim,
                kind=earlier[0],
                tool=earlier[1],
                subject=claim.subject.removeprefix("everything"),
            )
        finding = judge_check(history, claim)
        yield finding if claim.succeeded else replace(finding, is_sure=False)
