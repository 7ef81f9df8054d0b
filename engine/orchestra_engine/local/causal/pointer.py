"""Attention over a request's own text, so that the denoiser can point at what to copy.

A seed needs the last tokens to match exactly, and only continues them. The pointer attends to
places whose embeddings are like theirs, such as another form of the word, and each slot can boost
any token around such a place. `training/drafter/network.py` has the same in torch, for training.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.passes import Floats

RECENT = 3
"""How many tokens before the slots the denoiser reads."""
CONTEXT = 384
"""How many of the latest committed tokens can be pointed at."""
HEADS = 4
BEHIND, AHEAD = 3, 8
POINTER_GATES = HEADS * (BEHIND + 1 + AHEAD)
SCORE_SCALE = 12.0
"""The factor that turns a cosine similarity into an attention score."""

_AROUND = np.arange(BEHIND + 1 + AHEAD)[:, None] + np.arange(CONTEXT)


class Pointer:
    """Attends to the places in one request's text that resemble its most recent tokens.

    `heads` is [HEADS, RECENT + 1]: a weight for each recent token, then a no-match score.
    """

    def __init__(self, heads: Floats, width: int) -> None:
        self._heads = heads * np.float32(SCORE_SCALE)
        # Ring buffers: position p is at p % CONTEXT.
        self._embeddings = np.zeros((CONTEXT, width), np.float32)
        self._columns = np.full(CONTEXT, -1)
        self._oldest = 0

    def note(self, position: int, column: int, embedding: Floats) -> None:
        place, self._oldest = position % CONTEXT, (position + 1) % CONTEXT
        self._embeddings[place], self._columns[place] = embedding * (column >= 0), column

    def boosts(self, recent: Floats, gates: Floats) -> tuple[NDArray[Any], Floats]:
        """Returns each context position's candidate column (or -1), and the boosts to its logit.

        The boosts are [slots, CONTEXT].
        """
        order = np.arange(self._oldest, self._oldest + CONTEXT) % CONTEXT
        cosines = (self._embeddings @ recent[::-1].T).take(order, axis=0).T / recent.shape[1]
        # The newest position would only match itself, so its entry stands for no match.
        aligned = np.zeros((RECENT + 1, CONTEXT), np.float32)
        for back in range(RECENT):
            aligned[back, back:-1] = cosines[back, : CONTEXT - 1 - back]
        aligned[-1, -1] = 1
        scores = self._heads @ aligned
        weights = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
        padded = np.zeros((HEADS, AHEAD + CONTEXT + BEHIND), np.float32)
        padded[:, AHEAD : -BEHIND - 1] = weights[:, :-1] / weights.sum(axis=1, keepdims=True)
        return self._columns[order], gates @ padded.take(_AROUND, axis=1).reshape(-1, CONTEXT)
