"""Whether a text denies something, and what."""

from __future__ import annotations

import re

from orchestra_agents.text.words import word_set

NEGATIONS = word_set("not no non never cannot t without nor neither none nothing")
"""Negation words as `words` splits them, so "t" is the end of "don't"."""

_DENIAL = re.compile(
    rf"\b(?:{'|'.join(sorted(NEGATIONS - {'t'}))})\b(?! (?:only|just)\b)|n['’]t\b|\bdont\b",
    re.IGNORECASE,
)
# These words negate what follows them, as "not" does.
_REFUSAL = re.compile(
    r"\b(?:(?:avoid|skip|disabl|exclud|ignor|omit)\w*|except|(?:instead of|rather than)"
    r"|(?:unable|failed|refused?) to|(?:turn|switch)\w* off|leave out)\b",
    re.IGNORECASE,
)
_SET_OFF = re.compile(
    r"[\w-]*(?: \w+)??(?: ?[=:] ?| | (?:is|are|to|set to|turned|should be) )"
    r"(?:off|false|disabled)\b|[\w-]* ?[=:] ?no\b",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(
    r"[;!?\n]|[.:,](?=\s)|\s[-–—]\s|\b(?:but|and|so|because|then|although|however|while)\b",
    re.IGNORECASE,
)
_LONGEST_CLAUSE = 300


def has_negation(text: str) -> bool:
    """Whether the text has a "not", "never", "without" or the like."""
    return _DENIAL.search(text) is not None


def is_negated(text: str, position: int) -> bool:
    """Whether the word at that offset is denied within its clause. "Don't skip" denies nothing."""
    clause = _CLAUSE_END.split(text[max(0, position - _LONGEST_CLAUSE) : position])[-1]
    is_refused = bool(_REFUSAL.search(clause) or _SET_OFF.match(text, position))
    return has_negation(clause) != is_refused
