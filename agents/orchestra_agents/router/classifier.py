"""Kernel ridge regression from texts' vectors to routes. It is fitted in one linear solve."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from orchestra_agents.retrieval.store import Vectors

SHARPNESS = 3.0
RIDGE = 0.05
MAX_LANDMARKS = 2048
"""With more texts than this, the regression is spanned by a sample of them (Nyström)."""


class Classifier:
    def __init__(self, vectors: Vectors, counts: Sequence[int]) -> None:
        """`vectors` are unit rows grouped by route; `counts` says how many each route has."""
        self._counts = counts
        starts = np.cumsum([0, *counts[:-1]])
        self._centroids = unit(np.add.reduceat(vectors, starts))
        place = np.concatenate([np.arange(count) for count in counts])
        self._landmarks = vectors[np.argsort(place, kind="stable")[:MAX_LANDMARKS]]

        kernel = self._kernel(vectors).astype(np.float64)  # [texts, landmarks]
        system = kernel.T @ kernel + RIDGE * self._kernel(self._landmarks)
        system[np.diag_indices_from(system)] += 1e-5  # the same text may be given twice
        targets = np.add.reduceat(kernel, starts).T  # [landmarks, routes]
        self._weights = np.linalg.solve(system, targets).astype(np.float32)

    def rank(self, vector: Vectors) -> tuple[list[int], dict[str, float]]:
        """Returns the routes' indices, best first, and the calibration features of the best."""
        votes = self._kernel(vector) @ self._weights
        similarity = self._centroids @ vector
        scores = votes + similarity
        order = np.argsort(-scores, kind="stable")
        best = order[0]
        lead = scores[best] - (scores[order[1]] if len(order) > 1 else 0)
        # The sizes are capped near the largest that the calibration was fitted on.
        texts, routes = math.log(min(self._counts[best], 12)), math.log(min(len(order), 200))
        return order.tolist(), {
            "vote": float(votes[best]),
            "similarity": float(similarity[best]),
            "lead": math.sqrt(max(0, lead)),
            "texts": texts,
            "similarity by texts": float(similarity[best]) * texts,
            "routes": routes,
            "routes by texts": routes * texts,
        }

    def _kernel(self, vectors: Vectors) -> Vectors:
        # Subtracting the value for unrelated texts gives no votes to a task that is like nothing
        # known.
        kernel = np.expm1(SHARPNESS * (vectors @ self._landmarks.T)) / math.expm1(SHARPNESS)
        return kernel.astype(np.float32, copy=False)


def unit(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled
