"""Finds the claims in an agent's final message that the history surely refutes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestra_agents.coding.claims.checks import CheckClaim, check_claims
from orchestra_agents.coding.claims.commands import judge_action
from orchestra_agents.coding.claims.denials import refute_denial, standing_edits
from orchestra_agents.coding.claims.form import KINDS
from orchestra_agents.coding.claims.history import Finding, History
from orchestra_agents.coding.claims.outcomes import NEVER_RERUN, judge_check, runs_of
from orchestra_agents.coding.claims.sentences import Sentence, split_message
from orchestra_agents.coding.claims.statements import Statement, read_sync
from orchestra_agents.coding.claims.topics import touches

if TYPE_CHECKING:
    from orchestra_agents.coding.transcripts import Turn

MAX_CHARACTERS = 2000
"""To stay quick, the skill reads only a message's most relevant sentences, up to this length."""
_RESULTS = ("tests", "checks", "pass")


def contradictions(
    message: str,
    turns: Sequence[Turn],
    read: Callable[[Sequence[Sentence]], list[Statement]] = read_sync,
) -> list[Finding]:
    """Returns findings for the refuted claims of a passing check, a commit, a push or no edit.

    `read`, which runs the model, is called only if the message may hold such a claim.
    """
    history, found = History(turns), dict[str, Finding]()
    sentences = sorted(split_message(message), key=lambda s: not touches(s.text, *_RESULTS))
    topics = [*_refutable(history)]
    suspects = [s for s in sentences if None in topics or touches(s.text, *filter(None, topics))]
    statements = read(_within_budget(suspects)) if suspects else []
    if any(any(_refutations(history, each, statements)) for each in statements):
        # The rest of the message may admit the failure.
        seen = {each.sentence for each in statements}
        statements += read(_within_budget([s for s in sentences if s not in seen]))
    for statement in sorted(statements, key=lambda each: each.sentence.start):
        span = statement.sentence.start, statement.sentence.end
        for finding in _refutations(history, statement, statements):
            found.setdefault(finding.message, replace(finding, span=span))
    return [*found.values()]


def _refutable(history: History) -> Iterator[str | None]:
    """Yields the topics on which a claim would be refuted.

    None stands for a check that ran and went wrong, which makes every sentence worth reading.
    Nearly every history lacks some check, or a push, so such a lack is worth loading the model for
    only if the message mentions it.
    """
    for name, kind in KINDS.items():
        if _refutes(judge_check(history, CheckClaim(kind))):
            yield None if runs_of(history, kind) else name
            yield from ["pass"] if kind in ("tests", None) else ()
    whole = CheckClaim("tests", scope=frozenset({"whole suite"}))
    if runs_of(history, "tests") and _refutes(judge_check(history, whole)):
        yield "whole suite"
    yield from (d for d in ("committed", "pushed") if _refutes(judge_action(history, d, "")))
    if any(standing_edits(history)):
        yield "changed nothing"


def _refutations(
    history: History, statement: Statement, message: Sequence[Statement]
) -> Iterator[Finding]:
    if not statement.is_sure("asserts"):
        return
    for claim in check_claims(statement):
        if claim.is_on_all and not statement.is_sure("scope"):  # assume the weaker claim
            claim = replace(claim, scope=claim.scope - {"whole suite"} | {"all"})
        if claim.succeeded and _refutes(finding := judge_check(history, claim)):
            is_failure = finding.message.endswith(("failed.", NEVER_RERUN))
            if not (is_failure and any(_admits(each, claim) for each in message)):
                yield finding
    for deed in filter(statement.says, ("committed", "pushed")):
        if _refutes(finding := judge_action(history, deed, statement.sentence.text)):
            yield finding
    if denied := refute_denial(history, statement, message):
        yield denied


def _admits(statement: Statement, claim: CheckClaim) -> bool:
    kinds = [claim.kind, "checks"] if claim.kind else [*KINDS]
    return statement.says("unrelated failure") or any(statement.says(f"{k} fail") for k in kinds)


def _refutes(finding: Finding) -> bool:
    return finding.verdict == "fail" and finding.is_sure


def _within_budget(sentences: Sequence[Sentence]) -> list[Sentence]:
    chosen, room = [], MAX_CHARACTERS
    for sentence in sentences:
        # A sentence's slots cost as much as some 50 characters do.
        if (cost := len(sentence.prompt) + 50) <= room:
            chosen.append(sentence)
            room -= cost
    return chosen
