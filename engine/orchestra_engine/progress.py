"""A progress bar for long work, on stderr."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Wraps the items in a progress bar.

    Work that takes under a second shows nothing, and a log file is updated only every 15 s.
    """
    interval = 0.2 if sys.stderr.isatty() else 15
    bar: Iterable[T] = tqdm(items, description, total, leave=False, delay=1, mininterval=interval)
    return bar
