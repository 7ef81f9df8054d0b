"""Holds a small model's sentences to the wording of their digest.

Such a model joins true names into false claims ("resolved the error by ..."), which a check of
names and numbers lets through. So it may shorten and join the digest's lines, and no more.
"""

from __future__ import annotations

import re

from orchestra_agents.validator.words import FUNCTION_WORDS, stem, word_set, words

_NEGATIONS = word_set("not no never cannot t without nor none")
_QUALIFIERS = word_set("not if unless whether might may could would should probably likely maybe")
_LINKS = word_set("because since so by before after only instead than")
_NARRATION = word_set("agent said found ran")
_CLAUSE_END = re.compile(r",? (?:and|but) |, which |, (?=as )|; |\Z")
_QUALIFIED_TERMS = 3
"""How far a qualifier reaches."""


def faithful_part(sentence: str, digest: str) -> str:
    """The sentence, as far as each clause is a stretch of one line and the lines are in order."""
    lines = [(_terms(line), line.startswith("Said")) for line in digest.split("\n")]
    at, verb, start, end = 0, list[str](), 0, 0
    for joint in _CLAUSE_END.finditer(sentence):
        clause, start = _terms(sentence[start : joint.start()]), joint.end()
        if not clause:
            continue
        for index, (line, is_said) in enumerate(lines[at:], at):
            goes_on = bool(verb) and index == at
            forms = [clause, verb + clause] if len(clause) > 1 or goes_on or not is_said else []
            if any(_follows(form, line, is_said or goes_on) for form in forms):
                at, verb, end = index, line[:1], joint.start()  # "edited a and b" is two lines
                break
        else:
            return f"{sentence[:end].rstrip('. ')}." if end else ""
    return sentence if end else ""


def _terms(text: str) -> list[str]:
    plain = ("not" if word in _NEGATIONS else word for word in words(text))
    return [
        word if word in _QUALIFIERS else stem(word)
        for word in plain
        if word in _QUALIFIERS
        or word in _LINKS
        or not (word in FUNCTION_WORDS or word in _NARRATION)
    ]


def _follows(clause: list[str], line: list[str], may_start_inside: bool) -> bool:
    """A line that tells of an action begins with what was done, which cannot be left out."""
    return any(
        line[start : start + len(clause)] == clause
        and not _QUALIFIERS & {*line[max(0, start - _QUALIFIED_TERMS) : start]}
        for start in range(len(line) if may_start_inside else 1)
    )
