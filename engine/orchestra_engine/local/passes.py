"""The input and output of one forward pass, and the interface of a backend that runs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from orchestra_engine.local.adapter import Adapter

PAGE = 16
"""The number of positions in a page of the KV cache."""

Floats: TypeAlias = NDArray[np.float32]
Bitmask: TypeAlias = NDArray[np.uint8]
"""One bit for each token, lowest bit first."""


@dataclass(kw_only=True, slots=True)
class Segment:
    """One request's consecutive positions in a pass. Their keys and values are always written."""

    tokens: Sequence[int]
    start: int
    pages: Sequence[int] = ()
    """Position p lives in `pages[p // PAGE]`. The scheduler fills this in."""
    visible: Sequence[int] | None = None
    """The attention pattern: token i sees the positions below `visible[i]`. None is causal."""
    reads: Sequence[int] = ()
    """The tokens whose logits are needed, as ascending indices into `tokens`."""
    temperature: float = 0.0
    top_p: float = 1.0
    draws: Sequence[float] = ()
    """When sampling, a uniform number for each read, to look up in its cumulative distribution."""
    allowed: Sequence[Bitmask | None] = ()
    """Empty, or for each read the tokens that may be picked."""
    labels: Sequence[int] | None = None
    """The tokens whose logits are returned in `Picks.logits`."""
    wants_confidence: bool = False
    wants_states: bool = False
    adapter: Adapter | None = None
    forks: Sequence[Segment] = ()
    """Alternative single tokens for some of these positions.

    Each attends to what precedes it in this segment, and leaves nothing in the cache.
    """

    def visible_counts(self) -> Sequence[int]:
        return self.visible or range(self.start + 1, self.start + len(self.tokens) + 1)


@dataclass(kw_only=True, slots=True)
class Picks:
    """A pass's results for one segment, with one entry for each of its reads."""

    tokens: list[int]
    confidence: Floats | None = None
    """The pick's probability among the allowed tokens, before temperature and top-p."""
    entropy: Floats | None = None
    """The entropy of the same distribution, in nats."""
    logits: Floats | None = None
    """The logits of the segment's `labels`, [reads, labels]."""
    states: Floats | None = None
    """[reads, taps, hidden]: the residual stream after each of `Architecture.taps` layers."""
    forks: Sequence[Picks] = ()


class Backend(Protocol):
    description: str
    """A readable description of the device and precision."""
    page_count: int
    pass_tokens: int
    """How many prompt tokens to read in one pass: enough to fill the device, and no more."""
    max_draft: int
    """The longest draft that can save time on this device."""
    max_forks: int
    """The most forks in one pass."""

    def run(self, segments: Sequence[Segment]) -> list[Picks]: ...
