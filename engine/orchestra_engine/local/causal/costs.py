"""What a wider pass costs on this machine, measured when the model loads."""

from __future__ import annotations

import bisect
import time
from dataclasses import dataclass
from itertools import accumulate

from orchestra_engine.local.passes import PAGE, Backend, Segment

WIDTHS = (1, 3, 6, 12, 24, 48)
LONG_CONTEXT = 768
ROUNDS = 3
PATIENCE = 0.45  # seconds, after which no new round starts


@dataclass(frozen=True)
class PassCosts:
    seconds: tuple[float, ...]
    """The time of a pass of each of `WIDTHS` rows, with no context."""
    attention: float
    """The extra seconds for each row and each position that it attends to."""
    is_measured: bool = True
    """False for costs that were set by hand to force a width. Live timings then do not apply."""

    def of(self, rows: float) -> float:
        high = min(max(bisect.bisect_left(WIDTHS, rows), 1), len(WIDTHS) - 1)
        slope = (self.seconds[high] - self.seconds[high - 1]) / (WIDTHS[high] - WIDTHS[high - 1])
        return self.seconds[high] + slope * (rows - WIDTHS[high])


def measure(backend: Backend, window: int) -> PassCosts:
    """Times passes of several widths, and keeps each one's fastest round as the least noisy.

    It overwrites page 0, so call it before any request.
    """

    def segment(rows: int) -> Segment:
        return Segment(tokens=[0] * rows, start=0, pages=[0], reads=range(rows), wants_states=True)

    # Every page of the long context is page 0, which the other probes have written in full.
    start = max(min(LONG_CONTEXT, window - PAGE), 0) // PAGE * PAGE
    long = segment(12)
    long.start, long.pages = start, [0] * (start // PAGE + 1)
    probes = [[segment(min(width, 12))] * max(width // 12, 1) for width in WIDTHS] + [[long]]
    backend.run([Segment(tokens=[0] * PAGE, start=0, pages=[0])])
    best, deadline = [float("inf")] * len(probes), time.perf_counter() + PATIENCE
    for _ in range(ROUNDS):
        for index, probe in enumerate(probes):
            began = time.perf_counter()
            backend.run(probe)
            best[index] = min(best[index], time.perf_counter() - began)
        if time.perf_counter() > deadline:
            break
    # A narrower pass is never really slower than a wider one.
    seconds = tuple(accumulate(best[-2::-1], min))[::-1]
    attention = max(best[-1] - seconds[WIDTHS.index(12)], 0) / (12 * max(start, 1))
    return PassCosts(seconds, attention)
