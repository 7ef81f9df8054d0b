"""The tokens that the denoiser may write for one request: its shortlist, and the request's own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from orchestra_engine.local.causal.denoiser import MEMORY_SPANS, TRAIL, Clues, Denoiser
from orchestra_engine.local.passes import Floats

MAX_EXTRAS = 768
LOOK_BACK = 2048
NEVER = -20_000.0
"""A position so far back that every boost has faded, yet no product is a slow denormal."""


class Lexicon:
    def __init__(self, denoiser: Denoiser) -> None:
        self._denoiser, self._listed = denoiser, len(denoiser.shortlist)
        self._extras: dict[int, int] = {}
        self._embeddings = np.empty((MAX_EXTRAS, denoiser.width), np.float32)
        self._tokens = np.concatenate([denoiser.shortlist, np.zeros(MAX_EXTRAS, np.int32)])
        self._last_seen = np.full(len(self._tokens), NEVER, np.float32)
        self._read = 0
        self._nearness = self._last_seen[None]

    @property
    def tokens(self) -> np.ndarray[tuple[int], np.dtype[np.int32]]:
        """The token of each column."""
        return self._tokens[: self._listed + len(self._extras)]

    def column(self, token: int) -> int | None:
        return self._denoiser.columns.get(token, self._extras.get(token))

    def read(self, tokens: Sequence[int]) -> None:
        """Catch up with the committed text."""
        start = max(self._read, len(tokens) - LOOK_BACK)
        embeddings = self._denoiser.embed(tokens[start:])
        for position, token in enumerate(tokens[start:], start):
            column = self.column(token)
            if column is None and len(self._extras) < MAX_EXTRAS:
                self._embeddings[len(self._extras)] = embeddings[position - start]
                column = self._extras[token] = self._listed + len(self._extras)
                self._tokens[column] = token
            if column is not None:
                self._last_seen[column] = position
        self._read = len(tokens)
        self._nearness = nearness(self._last_seen[: len(self.tokens)] - (len(tokens) - 1))

    def chances(self, prediction: Floats, listed: Floats, clues: Clues) -> Floats:
        """[SLOTS, columns + 1], unnormalised. The last column is any token that is not here."""
        width, spans = self._denoiser.width, len(MEMORY_SPANS)
        gates = prediction[:, width:]
        extras = prediction[:, :width] @ self._embeddings[: len(self._extras)].T
        logits = np.concatenate(
            [listed, extras + gates[:, spans, None], gates[:, spans + 1, None]], 1
        )
        logits[:, :-1] += gates[:, :spans] @ self._nearness
        for seed, boosts in zip(clues.seeds, gates[:, spans + 2 : -TRAIL].T.tolist(), strict=True):
            for slot, token in enumerate(seed):
                if (column := self.column(token)) is not None:
                    logits[slot, column] += boosts[slot]
        for token, boosts in zip(clues.trail, gates[:, -TRAIL:].T, strict=True):
            if (column := self.column(token)) is not None:
                logits[:, column] += boosts
        logits -= logits.max(axis=1, keepdims=True)
        chances: Floats = np.exp(np.maximum(logits, -40, out=logits), out=logits)
        return chances


def nearness(offsets: Floats) -> Floats:
    """[..., columns] of positions relative to the newest token, to [..., spans, columns]."""
    faded = offsets[..., None, :] / np.array(MEMORY_SPANS, np.float32)[:, None]
    near: Floats = np.exp(np.maximum(faded, -20))
    return near
