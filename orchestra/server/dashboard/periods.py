"""A stretch of time, and its division into round buckets for a chart."""

from __future__ import annotations

import math
from typing import NamedTuple

_MAX_BUCKETS = 40
_FEWEST_BUCKETS = 10
_ROUND_WIDTHS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_DAY = 86400


class Period(NamedTuple):
    """A time range in seconds since the epoch. None leaves that end open."""

    since: float | None = None
    until: float | None = None

    def within(self, first: float, last: float) -> tuple[float, float]:
        """Returns the start and the end, using `first` or `last` where that end is open."""
        return (
            first if self.since is None else self.since,
            last if self.until is None else self.until,
        )


ALL_TIME = Period()


def buckets_of(first: float, last: float, narrowest: int = 1) -> tuple[int, range]:
    """Divides a time range into buckets, and returns their width in seconds and their numbers.

    A bucket starts at its number times the width.
    """
    least = max((last - first) / _MAX_BUCKETS, narrowest)
    width = next((w for w in _ROUND_WIDTHS if w >= least), _DAY * math.ceil(least / _DAY))
    end = int(last // width) + 1
    return width, range(min(int(first // width), end - _FEWEST_BUCKETS), end)
