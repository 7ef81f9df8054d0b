"""Picks tokens from logits on the host, greedily or by sampling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap, zip_longest

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.passes import Bitmask, Floats, Picks, Segment

NEGLIGIBLE = 21
"""A token this many nats below the best has a probability of under one in a billion."""


@dataclass(frozen=True)
class LogitsProcessor:
    """Top-k and penalties.

    Backends do not apply them, so the canvas gets all logits and samples.
    """

    vocabulary: int
    top_k: int | None
    presence_penalty: float
    frequency_penalty: float

    def penalize(self, logits: Floats, answer: Sequence[int]) -> None:
        tokens, counts = np.unique(np.array(answer, np.intp), return_counts=True)
        logits[tokens] -= self.presence_penalty + self.frequency_penalty * counts


def pick(
    segment: Segment, logits: Floats, states: Floats | None = None, top_k: int | None = None
) -> Picks:
    """Picks a token for each of a segment's reads.

    `logits` is [reads, vocabulary], and is overwritten.
    """
    picks = Picks(tokens=[], states=states if segment.wants_states else None)
    if not segment.reads:
        return picks
    if segment.labels is not None:
        picks.logits = logits.take(segment.labels, axis=1)
    if not (segment.temperature or segment.wants_confidence):
        picks.tokens = list(starmap(_best, zip_longest(logits, segment.allowed)))
        return picks
    for row, allowed in zip(logits, segment.allowed, strict=False):
        if allowed is not None:
            _mask(row, allowed)
    if segment.temperature:
        picks.tokens = [
            _sample(row, segment.temperature, segment.top_p, top_k, draw)
            for row, draw in zip(logits, segment.draws, strict=True)
        ]
    else:
        picks.tokens = logits.argmax(axis=1).tolist()
    if segment.wants_confidence:
        spreads = list(map(_confidence_and_entropy, logits, picks.tokens))
        picks.confidence, picks.entropy = np.array(spreads, np.float32).T
    return picks


def _best(logits: Floats, allowed: Bitmask | None) -> int:
    """Returns the best allowed token. The overall best is tried first: masking costs 10x more."""
    token = int(logits.argmax())
    if allowed is None or allowed[token >> 3] >> (token & 7) & 1:
        return token
    tokens = np.flatnonzero(_bits(allowed, len(logits)))
    return int(tokens[logits[tokens].argmax()])


def _confidence_and_entropy(logits: Floats, token: int) -> tuple[float, float]:
    """Returns the token's probability, and the entropy of the distribution."""
    peak = logits.max()
    near = logits[~(logits < peak - NEGLIGIBLE)] - peak
    weights = np.exp(near)
    total = weights.sum()
    return np.exp(logits[token] - peak) / total, np.log(total) - (weights * near).sum() / total


def _mask(logits: Floats, allowed: Bitmask) -> None:
    np.putmask(logits, ~_bits(allowed, len(logits)), -np.inf)


def _bits(allowed: Bitmask, count: int) -> NDArray[np.bool_]:
    return np.unpackbits(allowed, count=count, bitorder="little").view(np.bool_)


def _sample(
    logits: Floats, temperature: float, top_p: float, top_k: int | None, draw: float
) -> int:
    peak = logits.max()
    tokens = np.flatnonzero(logits >= peak - min(NEGLIGIBLE * temperature, 1e30))
    if top_k and top_k < len(tokens):
        tokens = np.sort(tokens[np.argpartition(-logits[tokens], top_k - 1)[:top_k]])
    weights = np.exp((logits[tokens] - peak).astype(np.float64) / temperature)
    if top_p < 1:
        descending = np.sort(weights)[::-1]
        totals = descending.cumsum()
        weights *= weights >= descending[totals.searchsorted(top_p * totals[-1])]
    totals = weights.cumsum()
    return int(tokens[totals.searchsorted(draw * totals[-1], side="right")])
