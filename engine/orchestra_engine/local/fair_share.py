"""Shares one device among the models that have work for it, a pass at a time."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

LOW_PRIORITY_SLOWDOWN = 12
"""Work runs this many times slower while work of a higher priority is running."""


class FairShare:
    """The model that has used the least time runs next, so that short passes do not starve.

    A model is queued from its first `take` until it calls `leave`, and the others wait for it.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._seconds: dict[Hashable, float] = {}
        self._priorities: dict[Hashable, int] = {}
        self._is_taken = False

    @contextmanager
    def take(self, model: Hashable, priority: int) -> Iterator[None]:
        with self._changed:
            # Time spent idle earns no credit.
            self._seconds.setdefault(model, min(self._seconds.values(), default=0.0))
            self._priorities[model] = priority
            self._changed.wait_for(lambda: not self._is_taken and self._next() == model)
            self._is_taken = True
        began = time.perf_counter()
        try:
            yield
        finally:
            with self._changed:
                weight = LOW_PRIORITY_SLOWDOWN if priority < max(self._priorities.values()) else 1
                self._seconds[model] += weight * (time.perf_counter() - began)
                self._is_taken = False
                self._changed.notify_all()

    def leave(self, model: Hashable) -> None:
        with self._changed:
            self._seconds.pop(model, None)
            self._priorities.pop(model, None)
            self._changed.notify_all()

    def _next(self) -> Hashable:
        return min(self._seconds, key=self._seconds.__getitem__)


_by_device: dict[str, FairShare] = {}


def fair_share_of(device: str) -> FairShare:
    return _by_device.setdefault(device, FairShare())
