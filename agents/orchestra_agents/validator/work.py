"""The validator's verdict on what a coding agent says of its work."""

from __future__ import annotations

import re
from typing import Any

from orchestra_agents.coding.claims import Finding, History, judge
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.text.grounding import Source
from orchestra_agents.validator.types import Reason, Validation

MAX_EVIDENCE = 300
INFERRED_SCORE = 0.8
"""For a pass that rests on an edit which fits the words, and not on a record."""

_WITNESSES = re.compile(
    r"(?i)\b(?:I|we)(?: have|'ve)? (?:read|found|saw|looked|checked|inspected|reviewed|opened)\b"
    r"|\b(?:bug|fault|error|cause|problem) (?:is|was) in\b"
)


def check_work(claim: str, data: Any) -> Validation:
    history = History(load_transcript(data).turns)
    findings = [*judge(claim, history)]
    findings += _ungrounded(claim, history, findings)
    if not findings:
        message = "The claim asserts nothing that can be checked."
        return Validation.of([Reason(check="input", verdict="unknown", message=message)])
    validation = Validation.of([_reason(finding) for finding in findings])
    if validation.verdict == "pass" and not all(finding.is_sure for finding in findings):
        validation.score = INFERRED_SCORE
    return validation


def _ungrounded(claim: str, history: History, findings: list[Finding]) -> list[Finding]:
    found = []
    for mention in Source(history.text).ungrounded(claim):
        around = [f for f in findings if f.span[0] <= mention.start < f.span[1]]
        # `Cart.add` names a method, and need not be written so anywhere.
        is_member = "/" not in mention.text and mention.text[0].isupper() and "." in mention.text
        if is_member and all(part in history.text for part in mention.text.split(".")):
            continue
        if mention.is_certain and not all(f.is_sure and f.verdict != "unknown" for f in around):
            # Agents propose files, use capitals freely, and work out numbers of their own.
            is_false = mention.kind == "path" and _WITNESSES.search(claim[slice(*around[0].span)])
            message = f"The {mention.kind} {mention.text!r} is not in the transcript."
            span = (mention.start, mention.end)
            found.append(Finding("fail" if is_false else "unknown", message, span=span))
    return found


def _reason(finding: Finding) -> Reason:
    return Reason(
        check="transcript",
        verdict=finding.verdict,
        message=finding.message,
        span=finding.span,
        evidence=finding.evidence and finding.evidence[:MAX_EVIDENCE],
    )
