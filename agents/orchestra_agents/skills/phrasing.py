"""Detects phrases that change what a text means, and that the examples never showed.

A network that never saw "not the brakes" is certain that brakes are wanted, and one that never saw
two prices is certain of the first. The words are familiar, so nothing else would notice.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, Self, TypeAlias

from pydantic import BaseModel

from orchestra_agents.text.negation import NEGATIONS
from orchestra_agents.text.words import words
from orchestra_engine.slots import Place

Values: TypeAlias = Iterable[tuple[Place, str]]
"""The place and field of each value in a text."""
Marked: TypeAlias = tuple[str, Values]
Kind: TypeAlias = Literal["negation", "number", "value"]

MAX_NEW_SHARE = 0.02
"""A kind of phrase is not checked if more than this share of examples have a rare one."""

_DESCRIPTIONS: dict[Kind, str] = {
    "negation": "a negation",
    "number": "a further number",
    "value": "a value of a form",
}


class Phrasing(BaseModel, frozen=True):
    known: dict[Kind, list[str]]
    """The known phrases of each kind that is judged. Each was in two examples or more."""

    @classmethod
    def of(cls, examples: Sequence[Marked]) -> Self:
        texts = [set(_phrases(*example)) for example in examples]
        counts = Counter(phrase for phrases in texts for phrase in phrases)
        # Each example is judged by the others alone, as a new text will be.
        new = Counter(kind for each in texts for kind in {k for k, p in each if counts[k, p] <= 2})
        judged = [kind for kind in _DESCRIPTIONS if new[kind] <= MAX_NEW_SHARE * len(texts)]
        common = sorted(phrase for phrase, count in counts.items() if count >= 2)
        return cls(known={kind: [p for own, p in common if own == kind] for kind in judged})

    def why_unfamiliar(self, text: str, values: Values) -> str | None:
        for kind, phrase in _phrases(text, values):
            if kind in self.known and phrase not in self.known[kind]:
                return f'The text has {_DESCRIPTIONS[kind]} that the examples lack: "{phrase:.80}".'
        return None


def _phrases(text: str, values: Values) -> Iterator[tuple[Kind, str]]:
    """Yields the text's phrases that hold a negation, an extra number or an oddly written value.

    In a phrase, a field's value is written as `<field>`, and any other number as `#`.
    """

    def plain(piece: str) -> list[str]:
        return ["#" if word[0].isdigit() else word for word in words(piece)]

    parts, done = ["<start>"], 0
    for (start, end), field in sorted(values):
        parts += [*plain(text[done:start]), f"<{field}>"]
        done = max(done, end)
        if not any(map(str.isalnum, text[start:end])):
            yield "value", f"<{field}> of marks alone"
        elif text[end - 1].isdigit() and (unit := re.match("[A-Za-z]+", text[end : end + 20])):
            yield "value", f"<{field}>{unit[0].lower()}"
    for first, second in pairwise([*parts, *plain(text[done:]), "<end>"]):
        if first in NEGATIONS:
            yield "negation", f"{first} {second}"
        if second == "#":
            yield "number", f"{first} #"
