"""Decodes a form's fields together, since the same words are seldom the value of two."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

from orchestra_agents.text.words import Span

SHARING = 0.003
"""The factor on a record's odds when two of its fields share words."""
BEAM = 64

Candidate = tuple[Span | None, float]
"""The span that a value would occupy, and the value's probability in its own slot."""


def marginals(fields: Sequence[Sequence[Candidate]]) -> list[list[float]]:
    """Returns each candidate's marginal probability over the records that a beam search finds.

    Each field's probabilities keep their original sum.
    """
    beam: list[tuple[float, tuple[int, ...], tuple[Span, ...]]] = [(1.0, (), ())]
    for candidates in fields:
        wider = [
            (
                odds * share * (SHARING if span and any(map(span.overlaps, used)) else 1),
                (*picks, at),
                (*used, span) if span else used,
            )
            for odds, picks, used in beam
            for at, (span, share) in enumerate(candidates or [(None, 1.0)])
        ]
        beam = heapq.nlargest(BEAM, wider, key=lambda record: record[0])
        best = beam[0][0] or 1.0
        beam = [(odds / best, picks, used) for odds, picks, used in beam]
    total = sum(odds for odds, _, _ in beam) or 1.0
    found = []
    for index, candidates in enumerate(fields):
        scale = sum(share for _, share in candidates) / total
        found.append(
            [
                scale * sum(odds for odds, picks, _ in beam if picks[index] == at)
                for at in range(len(candidates))
            ]
        )
    return found
