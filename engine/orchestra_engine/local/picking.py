"""From logits to picks, on the host."""

from __future__ import annotations

import numpy as np

from orchestra_engine.local.passes import Floats, Picks, Segment


def pick(segment: Segment, logits: Floats, states: Floats | None = None) -> Picks:
    """`logits` is [reads, vocabulary], and is overwritten."""
    picks = Picks(tokens=[], states=states if segment.wants_states else None)
    if not segment.reads:
        return picks
    if segment.labels is not None:
        picks.logits = logits[:, segment.labels]
    for row, allowed in zip(logits, segment.allowed, strict=False):
        if allowed is not None:
            bits = np.unpackbits(allowed, count=len(row), bitorder="little")
            np.putmask(row, bits == 0, -np.inf)
    if segment.temperature:
        picks.tokens = [
            _sample(row, segment.temperature, segment.top_p, draw)
            for row, draw in zip(logits, segment.draws, strict=True)
        ]
    else:
        picks.tokens = logits.argmax(axis=1).tolist()
    if segment.wants_confidence:
        chances = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        picks.confidence = chances[np.arange(len(chances)), picks.tokens]
        picks.entropy = -(chances * np.log(np.maximum(chances, 1e-30))).sum(axis=1)
    return picks


def _sample(logits: Floats, temperature: float, top_p: float, draw: float) -> int:
    peak = logits.max()
    # What is left out has under one chance in a billion for each token.
    tokens = np.flatnonzero(logits >= peak - min(21 * temperature, 1e30))
    weights = np.exp((logits[tokens] - peak).astype(np.float64) / temperature)
    if top_p < 1:
        descending = np.sort(weights)[::-1]
        totals = descending.cumsum()
        weights *= weights >= descending[totals.searchsorted(top_p * totals[-1])]
    totals = weights.cumsum()
    return int(tokens[totals.searchsorted(draw * totals[-1], side="right")])
