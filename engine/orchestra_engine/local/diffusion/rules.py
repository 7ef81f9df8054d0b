"""Which of a pass's picks are accepted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from orchestra_engine.local.diffusion_options import RULES, DiffusionOptions
from orchestra_engine.local.passes import Floats
from orchestra_engine.request import Effort


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A rule for which picks to accept, in order of confidence.

    Of the criteria below, the one that accepts the most applies.
    """

    threshold: float | None = None
    """Accepts picks that are at least this probable (arXiv 2505.22618)."""
    entropy_bound: float | None = None
    """Accepts picks while their entropies, less the largest, sum to this (arXiv 2505.24857)."""
    steps: int | None = None
    """Accepts enough to finish a block in this many passes."""
    least: int = 1
    revise: bool = False

    def quota(self, width: int, masks: int, steps_taken: int) -> int:
        """Returns the fewest picks to accept in this pass, with `masks` left in the block."""
        if not self.steps:
            return self.least
        even_share = width // self.steps + (steps_taken < width % self.steps)
        return max(even_share, -(-masks // max(self.steps - steps_taken, 1)))

    def choose(
        self, confidence: Floats, entropy: Floats, quota: int = 1, *, in_order: bool = False
    ) -> list[int]:
        """Indices of the accepted picks. With `in_order` they are a prefix, as a grammar needs."""
        if in_order:
            order = np.arange(len(confidence))
        else:
            order = np.argsort(entropy if self.entropy_bound else -confidence, kind="stable")
        counts = [quota]
        if self.threshold:
            counts.append(_leading(confidence[order] >= self.threshold))
        if self.entropy_bound:
            spent = entropy[order].cumsum() - np.maximum.accumulate(entropy[order])
            counts.append(_leading(spent <= self.entropy_bound))
        chosen: list[int] = order[: max(counts)].tolist()
        return chosen

    def overridden(self, options: DiffusionOptions) -> Rule:
        given = options.model_dump(include=set(RULES), exclude_none=True)
        rule = Rule(**given) if given else self
        return rule if options.revise is None else replace(rule, revise=options.revise)


EFFORTS: Mapping[Effort, Rule] = {
    "instant": Rule(threshold=0.5, least=4),
    "low": Rule(threshold=0.7, least=2),
    "medium": Rule(threshold=0.9),
    "high": Rule(threshold=0.99, revise=True),
}


def _leading(passed: np.typing.NDArray[np.bool_]) -> int:
    return int(np.logical_and.accumulate(passed).sum())
