"""A second opinion on which words belong to which field, from a linear tagger of words.

A network is often certain of a wrong boundary. A maximum-entropy Markov model errs in other
places, so an answer that both find likely is right more often than the network's surest.

Stored taggers were fitted to these features, so they cannot change within a format version.
"""

from __future__ import annotations

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from orchestra_agents.skills.profile import COPIED_SHARE
from orchestra_agents.text.grounding import Source
from orchestra_agents.text.words import words_and_marks

EPOCHS = 5
LEARNING_RATE = 0.3
MAX_CELLS = 1_000_000
"""The limit on training words times tags. It bounds the time to fit and the size of the file."""


@dataclass(frozen=True)
class TaggedWord:
    features: list[int]
    tag: int
    """0 outside any value, 2n + 1 at the start of field n's value, and 2n + 2 inside it."""


class Tagger:
    def __init__(
        self, fields: Sequence[str], features: Sequence[int], weights: NDArray[np.float32]
    ) -> None:
        self._fields = fields
        self._rows = {feature: row for row, feature in enumerate(features)}
        self._weights = weights  # [features, tags]

    @classmethod
    def fit(cls, fields: Sequence[str], examples: Sequence[tuple[str, Mapping[str, Any]]]) -> Self:
        """Fits the tagger. It learns nothing unless nearly all answers are spans of their texts."""
        tags, tried, tagged = 2 * len(fields) + 1, 0, 0
        words: list[TaggedWord] = []
        for text, record in examples:
            if len(words) * tags > MAX_CELLS:
                break
            more = _tagged(text, record, fields)
            words += more or ()
            tried, tagged = tried + 1, tagged + (more is not None)
        words = words if tagged >= COPIED_SHARE * tried else []
        features = sorted({feature for word in words for feature in word.features})
        tagger = cls(fields, features, np.zeros((len(features), tags), np.float32))
        draw = random.Random(0)
        order = [word for _ in range(EPOCHS) for word in draw.sample(words, len(words))]
        for step, word in enumerate(order):
            rows = tagger._rows_of(word)
            gradient = np.exp(tagger._log_probabilities(rows))
            gradient[word.tag] -= 1
            tagger._weights[rows] -= LEARNING_RATE * (1 - step / len(order)) * gradient
        return tagger

    @classmethod
    def read(cls, fields: Sequence[str], stored: bytes) -> Self:
        tensors = load(stored)
        return cls(fields, tensors["features"].tolist(), tensors["weights"].astype(np.float32))

    def write(self) -> bytes:
        features = np.array([*self._rows], np.uint32)
        return save({"features": features, "weights": self._weights.astype(np.float16)})

    @property
    def has_learnt(self) -> bool:
        return bool(self._rows)

    def log_probability(self, text: str, record: Mapping[str, Any]) -> float:
        """Returns the log-probability of the tags that the record implies for the text.

        An untrained tagger always returns 0.
        """
        if not self.has_learnt:
            return 0.0
        if (words := _tagged(text, record, self._fields)) is None:
            return -np.inf
        return sum(float(self._log_probabilities(self._rows_of(word))[word.tag]) for word in words)

    def _rows_of(self, word: TaggedWord) -> list[int]:
        return [self._rows[feature] for feature in word.features if feature in self._rows]

    def _log_probabilities(self, rows: list[int]) -> NDArray[np.float32]:
        scores: NDArray[np.float32] = self._weights[rows].sum(axis=0)
        scores -= np.logaddexp.reduce(scores)
        return scores


def _tagged(text: str, record: Mapping[str, Any], fields: Sequence[str]) -> list[TaggedWord] | None:
    """Tags each word with its field. Returns None unless each value has a span of its own."""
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
    """The features of the middle word of five."""
    folded, shapes = [word.casefold() for word in window], [*map(_shape, window[1:4])]
    word = folded[2]
    facts = ["", *folded, *shapes, word[:3], word[-3:], f"{folded[1]} {shapes[1]}"]
    facts += [str(tag_before), f"{tag_before} {word}"]
    return [crc32(f"{kind} {fact}".encode(errors="replace")) for kind, fact in enumerate(facts)]


def _shape(word: str) -> str:
    """Returns a word's shape: McDonald is AaAa, and 1990s is 0a."""
    kinds = (
        "A" if c.isupper() else "0" if c.isdigit() else "a" if c.isalpha() else c for c in word
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))
