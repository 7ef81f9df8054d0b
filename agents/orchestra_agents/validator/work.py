"""The validator's verdict on what a coding agent says of its work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from orchestra_agents.coding.claims import Finding, History, Statement, judge, read, split_message
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.context import Context, off_loop
from orchestra_agents.text.grounding import Source
from orchestra_agents.validator.types import Reason, Validation

MAX_EVIDENCE = 300
INFERRED_SCORE = 0.8
"""The score of a pass that is inferred from a matching edit, not from a recorded result."""


async def check_work(ctx: Context, claim: str, data: Any) -> Validation:
    history = await off_loop(None, lambda: History(load_transcript(data).turns))
    with ctx.step("read claims"):
        statements = await read(ctx, [*split_message(claim)])
    return await off_loop(None, lambda: judge_work(statements, history))


def judge_work(statements: Sequence[Statement], history: History) -> Validation:
    findings, source = [], Source(history.text)
    judged = [*judge(statements, history)]
    for statement in statements:
        own = [finding for finding in judged if finding.span[0] == statement.sentence.start]
        is_recorded = all(finding.is_sure and finding.verdict != "unknown" for finding in own)
        findings += [*own, *_ungrounded(statement, source, is_recorded)] if own else []
    if not findings:
        message = "The claim asserts nothing that can be checked."
        validation = Validation.of([Reason(check="input", verdict="unknown", message=message)])
    else:
        validation = Validation.of([_reason(finding) for finding in findings])
    if validation.verdict == "pass" and not all(finding.is_sure for finding in findings):
        validation.score = INFERRED_SCORE
    validation.rung = "encoder" if statements else "exact"
    return validation


def _ungrounded(statement: Statement, source: Source, is_recorded: bool) -> list[Finding]:
    """Returns findings for what the sentence mentions and the transcript does not.

    `is_recorded` means that the history confirms the sentence, so only a missing name is reported.
    """
    found, start = [], statement.sentence.start
    for mention in source.ungrounded(statement.sentence.text):
        # `Cart.add` names a method, and need not be written so anywhere.
        is_member = "/" not in mention.text and mention.text[0].isupper() and "." in mention.text
        if is_member and all(part in source.text for part in mention.text.split(".")):
            continue
        # A file that was left alone need not appear in the transcript.
        if mention.kind == "path" and any(mention.text in t for t in statement.texts("untouched")):
            continue
        is_inside = statement.sentence.text[: mention.start].rstrip()[-1:].isalpha()
        is_name = mention.kind == "name" and is_inside and not mention.text.isupper()
        if mention.is_certain and (is_name or not is_recorded):
            # Agents propose files, use capitals freely, and work out numbers of their own.
            is_false = mention.kind == "path" and statement.says("looked")
            message = f"The {mention.kind} {mention.text!r} is not in the transcript."
            span = (start + mention.start, start + mention.end)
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
