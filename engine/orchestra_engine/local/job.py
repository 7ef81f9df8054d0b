"""A request as the scheduler sees it."""

from __future__ import annotations

import hashlib
import time
from abc import ABC, abstractmethod
from array import array

from orchestra_engine.completion import Timings, Usage
from orchestra_engine.local.canvas import Canvas
from orchestra_engine.local.passes import PAGE


class Job(ABC):
    """A request's canvas, cache pages and timings.

    The scheduler calls `progressed` after each pass that read its logits, and `ended` once.
    """

    def __init__(self, canvas: Canvas, priority: int = 0) -> None:
        self.canvas, self.priority = canvas, priority
        self.cancelled = False
        """Any thread may set this to cancel the job."""
        self.pages: list[int] = []
        self.published = 0
        """How many leading pages came from the prefix cache or were offered to it."""
        self.reused = 0
        self.passes = 0
        self._keys: list[bytes] = []
        self._batch_sizes: list[int] = []
        self._submitted = time.perf_counter()
        self._started: float | None = None
        self._answering: float | None = None

    @abstractmethod
    def progressed(self) -> None: ...

    @abstractmethod
    def ended(self, error: Exception | None) -> None: ...

    @property
    def pages_needed(self) -> int:
        return -(-self.canvas.positions // PAGE)

    @property
    def tokens_to_prefill(self) -> int:
        return max(self.canvas.prefillable - self.canvas.cached, 0)

    def page_key(self, index: int) -> bytes:
        """Returns a page's prefix-cache key: a digest of all that its keys and values depend on.

        The page must lie within `canvas.prefillable`.
        """
        while len(self._keys) <= index:
            start = len(self._keys) * PAGE
            visible = [self.canvas.visible(position) for position in range(start, start + PAGE)]
            facts = array("q", visible + self.canvas.tokens[start : visible[-1]]).tobytes()
            adapter = self.canvas.task.adapter
            earlier = self._keys[-1] if self._keys else adapter.digest if adapter else b""
            self._keys.append(hashlib.blake2b(earlier + facts, digest_size=16).digest())
        return self._keys[index]

    def count_pass(self, began: float, batch_size: int, *, read: bool) -> None:
        self._started = self._started or began
        self._batch_sizes.append(batch_size)
        if read:
            self.passes += 1
            self._answering = self._answering or time.perf_counter()

    def usage(self) -> Usage:
        prompt = len(self.canvas.task.prompt)
        return Usage(
            input_tokens=prompt,
            output_tokens=len(self.canvas.tokens) - prompt,
            cached_tokens=min(self.reused, prompt),
            pinned_tokens=self.canvas.pinned,
            passes=self.passes,
        )

    def timings(self) -> Timings:
        now = time.perf_counter()
        started, answering = self._started or now, self._answering or now
        return Timings(
            queue=started - self._submitted,
            prefill=answering - started,
            denoise=now - answering,
            batch_size=sum(self._batch_sizes) / max(len(self._batch_sizes), 1),
        )
