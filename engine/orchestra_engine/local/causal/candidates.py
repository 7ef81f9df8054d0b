"""The tokens that the denoiser may write for one request: its shortlist, and the request's own."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from orchestra_engine.local.causal.denoiser import (
    GATE_COUNTS,
    MEMORY_SPANS,
    SLOTS,
    CopyFeatures,
    Denoiser,
)
from orchestra_engine.local.causal.pointer import CONTEXT, Pointer
from orchestra_engine.local.passes import Floats

MAX_EXTRAS = 768
LOOK_BACK = 2048
NEVER = -20_000.0
"""The last-seen position of a token that has not been seen.

It is far enough back for the recency boost to decay fully, without producing slow denormals.
"""

_GATE_SPANS = list(pairwise(accumulate(GATE_COUNTS, initial=0)))


class CandidateTokens:
    def __init__(self, denoiser: Denoiser) -> None:
        self._denoiser, self._listed = denoiser, len(denoiser.shortlist)
        self._extras: dict[int, int] = {}
        self._embeddings = np.empty((MAX_EXTRAS, denoiser.width), np.float32)
        self._tokens = np.concatenate([denoiser.shortlist, np.zeros(MAX_EXTRAS, np.int32)])
        self._last_seen = np.full(len(self._tokens), NEVER, np.float32)
        self._pointer = Pointer(denoiser.pointer_heads, denoiser.width)
        self._read = 0
        self._recency = self._last_seen[None]

    @property
    def tokens(self) -> np.ndarray[tuple[int], np.dtype[np.int32]]:
        """The token of each column."""
        return self._tokens[: self._listed + len(self._extras)]

    def read(self, tokens: Sequence[int]) -> None:
        """Adds the tokens that were committed since the last call."""
        if self._read == len(tokens):
            return
        start = max(self._read, len(tokens) - LOOK_BACK)
        embeddings = self._denoiser.embed(tokens[start:])
        for position, token in enumerate(tokens[start:], start):
            [column] = self._columns([token])
            if column < 0 and len(self._extras) < MAX_EXTRAS:
                self._embeddings[len(self._extras)] = embeddings[position - start]
                column = self._extras[token] = self._listed + len(self._extras)
                self._tokens[column] = token
            if column >= 0:
                self._last_seen[column] = position
            if position >= len(tokens) - CONTEXT:
                self._pointer.note(position, column, embeddings[position - start])
        self._read = len(tokens)
        self._recency = recency(self._last_seen[: len(self.tokens)] - (len(tokens) - 1))

    def probabilities(
        self, prediction: Floats, listed: Floats, copy_features: CopyFeatures
    ) -> Floats:
        """Returns each slot's unnormalised probabilities over the candidates.

        The shape is [SLOTS, columns + 1]. The last column stands for all other tokens.
        """
        queries, gates = np.split(prediction, [self._denoiser.width], axis=1)
        seen, unlisted, none, seeds, trail, pointing = (gates[:, a:b] for a, b in _GATE_SPANS)
        extras = queries @ self._embeddings[: len(self._extras)].T
        logits = np.concatenate([listed, extras + unlisted, none], 1)
        logits[:, :-1] += seen @ self._recency
        context, pointed = self._pointer.boosts(
            self._denoiser.embed(copy_features.recent), pointing
        )
        boosts = np.concatenate([seeds, trail, pointed], 1)
        columns = np.empty(boosts.shape, np.intp)
        columns[:, : len(copy_features.seeds)].T[:] = list(map(self._columns, copy_features.seeds))
        columns[:, len(copy_features.seeds) :] = np.concatenate(
            [self._columns(copy_features.trail), context]
        )
        places = columns + logits.shape[1] * np.arange(SLOTS)[:, None]
        np.add.at(logits.reshape(-1), places.ravel(), (boosts * (columns >= 0)).ravel())
        logits -= logits.max(axis=1, keepdims=True)
        probabilities: Floats = np.exp(np.maximum(logits, -40, out=logits), out=logits)
        return probabilities

    def _columns(self, tokens: Sequence[int]) -> list[int]:
        """Returns each token's column, or -1 for a token that is not a candidate."""
        listed, extras = self._denoiser.columns, self._extras
        return [listed.get(token, extras.get(token, -1)) for token in tokens]


def recency(offsets: Floats) -> Floats:
    """Decays offsets from the newest token, [..., columns], into weights, [..., spans, columns]."""
    faded = offsets[..., None, :] / np.array(MEMORY_SPANS, np.float32)[:, None]
    near: Floats = np.exp(np.maximum(faded, -20))
    return near
