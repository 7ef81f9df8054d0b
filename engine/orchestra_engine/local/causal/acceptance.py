"""How often guesses of each kind are accepted, learnt while the engine runs."""

from __future__ import annotations

from collections.abc import Hashable

PRIOR_WEIGHT = 20
MEMORY = 500


class AcceptanceRates:
    def __init__(self) -> None:
        self._counts: dict[Hashable, tuple[float, float]] = {}  # accepted, tried

    def estimate(self, kind: Hashable, prior: float) -> float:
        accepted, tried = self._counts.get(kind, (0.0, 0.0))
        return (accepted + PRIOR_WEIGHT * prior) / (tried + PRIOR_WEIGHT)

    def record(self, kind: Hashable, accepted: bool) -> None:
        hits, tried = self._counts.get(kind, (0.0, 0.0))
        kept = 1 - 1 / MEMORY
        self._counts[kind] = (hits * kept + accepted, tried * kept + 1)
