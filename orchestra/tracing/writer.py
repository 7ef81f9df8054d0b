"""Writes finished steps to the store from a thread, so that no run waits for the disk."""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

from orchestra.tracing.step import Step
from orchestra.tracing.store import TraceStore
from orchestra.tracing.unended import HEARTBEAT_SECONDS

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.2  # steps wait this long to be written, so a killed process loses no more
_MAX_WAITING = 200_000
_BATCH = 5_000  # keeps each transaction, and so other processes' waits, short


class StoreWriter:
    """Queues steps and writes them to the store in batches.

    It never raises: steps that cannot be written are dropped, with one warning.
    """

    _is_scheduled: bool
    _sends_heartbeats: bool

    def __init__(self, store: TraceStore) -> None:
        self.store = store
        self._has_warned = False
        self._reset()
        _writers.add(self)

    def add(self, root: Step, step: Step) -> None:
        """Queues a step. A run's root is added twice: as it begins, and as it ends."""
        if len(self._waiting) >= _MAX_WAITING and step is not root:
            self._warn("the disk is not keeping up")
            return
        self._waiting.append((root, None if step.status == "running" else step))
        if step is root:
            self._follow(root)
        if not self._is_scheduled:
            self._is_scheduled = True
            _start(self._flush_soon)

    def flush(self) -> None:
        with self._lock:
            self._is_scheduled = False
            left = len(self._waiting)
            while left:
                batch = [self._waiting.popleft() for _ in range(min(left, _BATCH))]
                left -= len(batch)
                try:
                    self.store.write(batch)
                except Exception as error:
                    self._warn(str(error))

    def _flush_soon(self) -> None:
        time.sleep(_PAUSE_SECONDS)
        self.flush()

    def _follow(self, root: Step) -> None:
        with self._unended_lock:
            if root.status != "running":
                self._unended.discard(root)
                return
            self._unended.add(root)
            was_sending, self._sends_heartbeats = self._sends_heartbeats, True
        if not was_sending:
            _start(self._heartbeat)

    def _heartbeat(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            with self._unended_lock:
                roots = list(self._unended)
                self._sends_heartbeats = bool(roots)
            if not roots:
                return
            try:
                self.store.heartbeat(roots)
            except Exception as error:
                self._warn(str(error))

    def _reset(self) -> None:
        self._unended: set[Step] = set()
        self._unended_lock = threading.Lock()
        self._sends_heartbeats = False
        self._waiting: deque[tuple[Step, Step | None]] = deque()
        self._lock = threading.Lock()
        self._is_scheduled = False

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("Runs go on, but some traces are not being kept: %s", cause)


def _start(work: Callable[[], None]) -> None:
    with suppress(RuntimeError):  # no thread to be had: closing or exiting still flushes
        threading.Thread(target=work, name="orchestra-traces", daemon=True).start()


_writers: WeakSet[StoreWriter] = WeakSet()


@atexit.register
def _flush_all() -> None:
    for writer in list(_writers):
        writer.flush()


def _reset_all() -> None:
    """Resets every writer in a forked child.

    The child must not write its parent's steps again, or wait for its parent's thread.
    """
    for writer in list(_writers):
        writer._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
