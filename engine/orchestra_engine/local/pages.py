"""Allocates the pages of the KV cache, and keeps unused ones as a prefix cache."""

from __future__ import annotations

import heapq
from collections import OrderedDict
from collections.abc import Sequence


class PagePool:
    """A page is free, held by requests, or idle. An idle page can still be found by its key."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._free = list(range(count))  # a heap: low pages first, so that less memory is touched
        self._holders = [0] * count
        self._idle: OrderedDict[int, None] = OrderedDict()  # least recently used first
        self._page_of: dict[bytes, int] = {}
        self._key_of: dict[int, bytes] = {}

    @property
    def available(self) -> int:
        return len(self._free) + len(self._idle)

    def take(self, count: int) -> list[int]:
        for _ in range(count - len(self._free)):
            page, _ = self._idle.popitem(last=False)
            del self._page_of[self._key_of.pop(page)]
            heapq.heappush(self._free, page)
        pages = [heapq.heappop(self._free) for _ in range(count)]
        for page in pages:
            self._holders[page] = 1
        return pages

    def share(self, key: bytes) -> int | None:
        """Hold the page with that key, if there is one."""
        page = self._page_of.get(key)
        if page is not None:
            self._idle.pop(page, None)
            self._holders[page] += 1
        return page

    def publish(self, page: int, key: bytes) -> None:
        """Offer a full page, which will not be written again, to other requests."""
        if key not in self._page_of:
            self._page_of[key], self._key_of[page] = page, key

    def release(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):  # so that a prefix is evicted after its continuations
            self._holders[page] -= 1
            if self._holders[page]:
                continue
            if page in self._key_of:
                self._idle[page] = None
            else:
                heapq.heappush(self._free, page)

    def forget(self) -> None:
        """Empties the prefix cache."""
        self._free = sorted([*self._free, *self._idle])
        self._idle.clear()
        self._page_of.clear()
        self._key_of.clear()
