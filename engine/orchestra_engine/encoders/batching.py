"""Lets concurrent calls share a network's passes. No tensors, and no thread of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MAX_PADDING = 0.25
"""How much shorter than a batch's longest item another may be, as a fraction of the longest."""


@dataclass(eq=False)
class _Call(Generic[Item, Answer]):
    items: Sequence[Item]
    waiting: deque[int]
    """Indices of the items that no batch has answered yet, longest first."""
    answers: dict[int, Answer] = field(default_factory=dict)


class Batcher(Generic[Item, Answer]):
    """Batches the items of concurrent calls.

    Callers take turns, and each turn runs one batch: the caller's items, then others' of similar
    length. So a short call waits for one batch of a long one, not for all of it.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], Sequence[Answer]],
        size: Callable[[Item], int],
        batch_tokens: int,
    ) -> None:
        self._run = run
        self._size = size
        self._batch_tokens = batch_tokens
        # An encoder outlives event loops, and a lock belongs to one of them.
        self._queue: RunVar[tuple[anyio.Lock, list[_Call[Item, Answer]]]] = RunVar("encoder queue")

    async def submit(self, items: Sequence[Item]) -> list[Answer]:
        if self._queue.get(None) is None:
            self._queue.set((anyio.Lock(), []))
        turn, calls = self._queue.get()
        order = sorted(range(len(items)), key=lambda index: -self._size(items[index]))
        call: _Call[Item, Answer] = _Call(items, deque(order))
        calls.append(call)
        try:
            while call.waiting:
                async with turn:
                    if call.waiting:
                        await self._take_turn(call, calls)
        finally:
            calls.remove(call)
        return [call.answers[index] for index in range(len(items))]

    async def _take_turn(self, own: _Call[Item, Answer], calls: list[_Call[Item, Answer]]) -> None:
        longest = self._size(own.items[own.waiting[0]])
        shortest = min(longest * (1 - MAX_PADDING), longest - 4)
        room = max(1, self._batch_tokens // max(1, longest))
        batch: list[tuple[_Call[Item, Answer], int]] = []
        for call in [own, *(other for other in calls if other is not own)]:
            for index in call.waiting:
                if len(batch) == room or not shortest <= self._size(call.items[index]) <= longest:
                    break
                batch.append((call, index))
        answers = await anyio.to_thread.run_sync(self._run, [call.items[i] for call, i in batch])
        # Only now do the items stop waiting: had this turn failed, their owners would run them.
        for (call, index), answer in zip(batch, answers, strict=True):
            call.answers[index] = answer
            call.waiting.popleft()
