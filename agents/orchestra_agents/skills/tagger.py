"""The second opinion in an `orchestra-skill/1` folder, from a linear tagger of words.

The adapter is often certain of a wrong boundary. A maximum-entropy Markov model errs in other
places, so an answer that both find likely is right more often than the adapter's surest.

Stored taggers were fitted to these features, so they cannot change.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load

from orchestra_agents.text.grounding import Source
from orchestra_agents.text.words import words_and_marks


@dataclass(frozen=True)
class TaggedWord:
    features: list[int]
    tag: int
    """0 outside any value; 2n + 1 at the start of field n's, and 2n + 2 further in."""


class Tagger:
    def __init__(self, fields: Sequence[str], stored: bytes) -> None:
        self._fields, tensors = fields, load(stored)
        self._rows = {feature: row for row, feature in enumerate(tensors["features"].tolist())}
        self._weights = tensors["weights"].astype(np.float32)  # [features, tags]

    def log_chance(self, text: str, record: Mapping[str, Any]) -> float:
        """Of tagging the text as the record does. A tagger that learnt nothing never objects."""
        if not self._rows:
            return 0.0
        if (words := _tagged(text, record, self._fields)) is None:
            return -np.inf
        return sum(float(self._log_chances(self._rows_of(word))[word.tag]) for word in words)

    def _rows_of(self, word: TaggedWord) -> list[int]:
        return [self._rows[feature] for feature in word.features if feature in self._rows]

    def _log_chances(self, rows: list[int]) -> NDArray[np.float32]:
        scores: NDArray[np.float32] = self._weights[rows].sum(axis=0)
        scores -= np.logaddexp.reduce(scores)
        return scores


def _tagged(text: str, record: Mapping[str, Any], fields: Sequence[str]) -> list[TaggedWord] | None:
    """None unless each value has words of its own in the text."""
    spans, source = words_and_marks(text), Source(text)
    tags = [0] * len(spans)
    values = [(n, record[name]) for n, name in enumerate(fields) if record.get(name) is not None]
    if not all(isinstance(value, str) for _, value in values):
        return None
    for field, value in sorted(values, key=lambda each: -len(each[1])):
        for place in source.places(value):
            inside = [at for at, span in enumerate(spans) if span.overlaps(place)]
            if not any(tags[at] for at in inside):
                for at in inside:
                    tags[at] = 2 * field + 1 + (at != inside[0])
                break
        else:
            return None
    padded, before = ["", "", *(span.text for span in spans), "", ""], [0, *tags]
    return [TaggedWord(_features(padded[at : at + 5], before[at]), t) for at, t in enumerate(tags)]


def _features(window: list[str], tag_before: int) -> list[int]:
    """Of the middle word of five."""
    folded, shapes = [word.casefold() for word in window], [*map(_shape, window[1:4])]
    word = folded[2]
    facts = ["", *folded, *shapes, word[:3], word[-3:], f"{folded[1]} {shapes[1]}"]
    facts += [str(tag_before), f"{tag_before} {word}"]
    return [crc32(f"{kind} {fact}".encode(errors="replace")) for kind, fact in enumerate(facts)]


def _shape(word: str) -> str:
    """McDonald is AaAa, and 1990s is 0a."""
    kinds = (
        "A" if c.isupper() else "0" if c.isdigit() else "a" if c.isalpha() else c for c in word
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))
