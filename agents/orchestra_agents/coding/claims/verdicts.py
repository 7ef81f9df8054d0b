"""Checks each thing that a statement asserts against the history."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestra_agents.coding.claims.checks import check_claims
from orchestra_agents.coding.claims.commands import (
    ACTIONS,
    judge_action,
    judge_command,
    judge_release,
    judge_run,
    judge_skip,
)
from orchestra_agents.coding.claims.edits import judge_edits
from orchestra_agents.coding.claims.form import ASSERTIONS, EDITS, KINDS, PHRASES
from orchestra_agents.coding.claims.history import Finding, History
from orchestra_agents.coding.claims.outcomes import judge_check, runs_of
from orchestra_agents.coding.claims.statements import LIKELY, SURE, Statement
from orchestra_agents.coding.claims.topics import touches
from orchestra_agents.text.words import terms

_NARROWING = {"new", "failed before", "except"}
_WIDENING = {"whole suite", "no warnings", "no skips", "only"}
_CHECKED = ("tests", "build", "lint", "types", "pass", "committed", "pushed")
_FIGURE = re.compile(r"(?<![\w.`/#-])[1-9]\d*(?![\w`]|[.,]\d)")


def judge(statements: Sequence[Statement], history: History) -> Iterator[Finding]:
    """Yields at least one finding for each sentence, unless it is surely a plan or a courtesy."""
    is_admitted = any(each.says("tests fail") for each in statements)
    for statement in statements:
        sentence = statement.sentence
        found = _findings(statement, history, is_admitted)
        slots = ["asserts", "holds", *["passing"] * statement.says("tests pass")]
        is_clear = statement.is_sure(*slots, least=LIKELY if found else SURE)
        if is_clear and not statement.is_sure("scope"):  # then it must pass in the widest scope
            widest = replace(statement, options=statement.options - _NARROWING | _WIDENING)
            is_clear = all(f.verdict == "pass" for f in _findings(widest, history, is_admitted))
        if not statement.is_sure("asserts"):  # a fail must not rest on a doubtful reading
            # A claim that a command was run has its own slot, so it can still be sure.
            is_run = statement.is_sure("ran", "holds") and not statement.says("plan")
            sure = [judge_command(history, each) for each in statement.texts("ran") if is_run]
            found = [
                replace(f, verdict="unknown") if f.verdict == "fail" and f not in sure else f
                for f in found
            ]
        if doubt := _doubt(statement, history, found, is_clear):
            found.append(Finding("unknown", f"{doubt}: {sentence.text[:200]}"))
        yield from (replace(finding, span=(sentence.start, sentence.end)) for finding in found)


def _findings(statement: Statement, history: History, is_admitted: bool) -> list[Finding]:
    return [*_on_commands(statement, history, is_admitted), *judge_edits(history, statement)]


def _on_commands(statement: Statement, history: History, is_admitted: bool) -> Iterator[Finding]:
    text, targets = statement.sentence.text, statement.texts("ran")
    for claim in check_claims(statement):
        if is_admitted and claim.passing.count and not claim.is_on_all:  # "5 pass. One fails."
            claim = replace(claim, scope=claim.scope | {"except"})
        yield judge_check(history, claim)
    for name, kind in KINDS.items():
        if kind and statement.says(f"ran {name}"):
            yield from judge_run(history, kind, statement)
        if kind and statement.says(f"skipped {name}"):
            yield judge_skip(history, kind, statement)
    if statement.says("installed"):
        yield judge_action(history, "installed", " ".join(targets))
    else:
        yield from (judge_command(history, target) for target in targets)
    for deed in ACTIONS.keys() - {"installed"}:
        if statement.says(deed):
            yield judge_action(history, deed, text)
        if statement.says(f"not {deed}"):
            yield judge_action(history, deed, "").negated()
    if statement.says("released"):
        yield judge_release(history)


def _doubt(
    statement: Statement, history: History, found: Sequence[Finding], is_clear: bool
) -> str | None:
    """Returns a reason why the findings may not cover the whole sentence, or None."""
    has_fact = statement.says("fact") or statement.texts("fact")
    is_unshown = statement.says("looked") or statement.says("unrelated failure")
    if is_unshown or (has_fact and not _quotes_a_failure(statement, history)):
        return "No tool call can confirm all of this"
    is_aside = statement.says("plan") or statement.says("courtesy")
    is_cut = statement.says("edit") and not any(map(statement.texts, EDITS))
    is_idle = not found and (not is_aside or any(map(statement.says, ASSERTIONS)))
    if is_cut or is_idle or not is_clear:
        return "It is not clear what this claims"
    rest = statement.sentence.text
    for phrase in (text for slot in PHRASES for text in statement.texts(slot)):
        rest = rest.replace(phrase, " ")
    prose = re.sub(r"`[^`]*`|\S+[/._]\w\S*", " ", rest)  # without commands and paths
    asserted = " ".join(statement.options & {*ASSERTIONS})
    asserted += " pass" * ("fail" in asserted)  # "The tests do not pass."
    overlooked = [topic for topic in _CHECKED if topic not in asserted and touches(prose, topic)]
    if found and overlooked and not statement.says("plan"):
        return "It is not clear what this claims"
    shown = set(re.findall(r"\d+", history.text)) if found and _FIGURE.search(rest) else None
    if shown is not None and not shown.issuperset(_FIGURE.findall(rest)):
        return "No tool call shows all the figures of this"
    return None


def _quotes_a_failure(statement: Statement, history: History) -> bool:
    """Whether a statement's facts quote the last run's failures, as "fails with a KeyError" may."""
    runs, said = runs_of(history, None), set(terms(" ".join(statement.texts("fact"))))
    if not (runs and said and any(statement.says(f"{kind} fail") for kind in KINDS)):
        return False
    return said <= set(terms(" ".join(map(str, runs[-1].report.failures))))
