"""Finds what a sentence asserts about a coding agent's work."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from orchestra_agents.validator.grounding import identifiers, paths
from orchestra_agents.validator.words import Span

Verb: TypeAlias = Literal["created", "deleted", "changed", "ran"]

_RUNS = {
    "tests": r"tests?(?: (?:suite|cases?))?|suite|specs|pytest|jest|vitest|test_\w+(?:\.py)?",
    "build": r"build|compilation",
    "lint": r"lint(?:er|ing)?|ruff|eslint|flake8|clippy",
    "type check": r"type[ -]?check(?:s|er|ing)?|mypy|pyright|tsc",
}
_GOOD = r"pass(?:es|ed|ing)?|succeed(?:s|ed)?|successful(?:ly)?|green|clean"
_BAD = r"fail(?:s|ed|ing|ures?)?|broken|red"
_RESULT = re.compile(
    rf"\b(?:{'|'.join(f'(?P<run{i}>{form})' for i, form in enumerate(_RUNS.values()))})\b"
    rf"(?P<between>(?:(?!\b(?:that|which|because|so|but)\b)[^;]){{0,90}}?)"
    rf"\b(?:(?P<good>{_GOOD})|{_BAD})\b(?![-_/]|\.\w)",
    re.IGNORECASE,
)
_RESULT_FIRST = re.compile(
    r"\b(?:pass(?:es|ed)|passing) (?:all|every|the)\b[\w ]{0,25}? tests?\b|\b\d+ passed\b"
    r"|\bno (?:failing tests|test failures)\b",
    re.IGNORECASE,
)
_VERB = re.compile(
    r"\b(?:(?P<created>creat(?:ed?|ing))|(?P<deleted>delet(?:ed?|ing)|remov(?:ed?|ing))"
    r"|(?P<changed>chang(?:ed?|ing)|edit(?:ed|ing)?|modif(?:y|ied|ying)|updat(?:ed?|ing)|fix(?:ed)?"
    r"|patch(?:ed)?|touch(?:ed)?|add(?:ed|ing)?|(?:re)?wr(?:ote|itten)|refactored|implemented"
    r"|replaced|renamed|moved|corrected)"
    r"|(?P<ran>(?:re-?)?ran|run|executed)"
    r"|read|saw|looked|checked|found|inspected|reviewed|verified|tested|because|since|so|which"
    r"|that|when|using|to (?:match|use|call|import|handle|support|return)|like|as|with|instead)"
    r"\b(?![-_/(`]|\.\w)",
    re.IGNORECASE,
)
_NEGATION = re.compile(r"\b(?:not|no|never|none|without|cannot)\b|n['’]t\b", re.IGNORECASE)
_UNREAL = re.compile(
    r"\b(?:should|would|will|might|may|could|can|if|once|until|whether|let me|let's|need to|try"
    r"|want|going to|to (?:make|ensure|see|check|get)|expect\w*|used to|previously|before|earlier"
    r"|initially|originally|at first)\b|['’]ll\b",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"; |,? but |, (?:and|so) | and (?=I |we |the |all |it |now )")


@dataclass(frozen=True)
class RunClaim:
    """That the tests pass, or that the build fails."""

    run: str
    succeeded: bool
    clause: Span


@dataclass(frozen=True)
class ActClaim:
    """That a file or a function was changed, or that a command was run."""

    verb: Verb
    target: Span
    is_path: bool
    is_negated: bool


def clauses(sentence: Span) -> Iterator[Span]:
    start = 0
    for end, following in [*(m.span() for m in _CLAUSE_END.finditer(sentence.text)), (None, 0)]:
        text = sentence.text[start:end]
        yield Span(text, sentence.start + start, sentence.start + start + len(text))
        start = following


def work_claims(clause: Span) -> list[RunClaim | ActClaim]:
    """Hopes, plans, questions and what was so earlier assert nothing about the present."""
    if _UNREAL.search(clause.text) or clause.text.endswith("?"):
        return []
    return [*_acts(clause), *_runs(clause)]


def _runs(clause: Span) -> Iterator[RunClaim]:
    text = clause.text
    results = list(_RESULT.finditer(text))
    for result in results:
        run = next(name for index, name in enumerate(_RUNS) if result[f"run{index}"])
        before = text[max(0, result.start() - 16) : result.start()]
        is_negated = bool(_NEGATION.search(f"{before} {result['between']}"))
        yield RunClaim(run, bool(result["good"]) != is_negated, clause)
    if not results and (first := _RESULT_FIRST.search(text)):
        is_denied = _NEGATION.search(text, 0, first.start()) or re.search(r"[1-9]\d* failed", text)
        yield RunClaim("tests", not is_denied, clause)


def _acts(clause: Span) -> Iterator[ActClaim]:
    """Each verb governs what follows it up to the next; in the passive, what comes before it."""
    text = clause.text
    prose = re.sub(r"`[^`]*`", lambda code: "`" * len(code[0]), text)
    verbs = list(_VERB.finditer(prose))
    for index, verb in enumerate(verbs):
        if verb.lastgroup is None or re.search(r"\b(?:to|the|a|this) $", prose[: verb.start()]):
            continue
        previous = verbs[index - 1].end() if index else 0
        lead = prose[previous : verb.start()]
        start, end = verb.end(), verbs[index + 1].start() if verbs[index + 1 :] else len(text)
        if re.search(r"\b(?:was|were|been)(?:n['’]t)? (?:\w+ )?$", lead):
            start = previous
        is_negated = bool(_NEGATION.search(lead[-16:]))
        for kind, found in _targets(verb.lastgroup, text[start:end]):
            offset = clause.start + start
            target = Span(found.text, offset + found.start, offset + found.end)
            yield ActClaim(kind, target, found.is_path, is_negated)


@dataclass(frozen=True)
class _Target(Span):
    is_path: bool = False


def _targets(verb: str, text: str) -> Iterator[tuple[Verb, _Target]]:
    files = [path for path in paths(text) if path.is_certain and "://" not in path.text]
    files = [path for path in files if not text.startswith("(", path.end)]  # a call, not a file
    if verb == "ran":
        command = re.match(
            r" (?:the |all (?:the )?)?(?:`([^`]+)`|(?:\w+ )?(tests|test suite)\b)", text
        )
        if command:
            group = command.lastindex or 0
            yield "ran", _Target(command[group], *command.span(group))
        elif files:
            yield "ran", _Target(files[0].text, files[0].start, files[0].end)
        return
    for path in files:
        # "Removed the import from a.py" changes the file; "removed a.py" deletes it.
        is_inside = re.search(r"\b(?:in|from|to|of|inside|within)\b", text[: path.start])
        target = _Target(path.text, path.start, path.end, is_path=True)
        if is_inside or verb == "changed":
            yield "changed", target
        else:
            yield "created" if verb == "created" else "deleted", target
    if not files:
        for name in identifiers(text):
            yield "changed", _Target(name.text, name.start, name.end)
