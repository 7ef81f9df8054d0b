"""Carries messages from the engine's thread to one task, on asyncio or trio."""

from __future__ import annotations

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any, Generic, TypeVar

import anyio
from anyio.lowlevel import checkpoint_if_cancelled, current_token

T = TypeVar("T")


class Mailbox(Generic[T]):
    """A queue from any thread to one async task, whose `send` never blocks.

    anyio's own bridge waits for the event loop, and the engine must never wait for it.
    """

    def __init__(self) -> None:
        self._messages: deque[T | Exception] = deque()
        self._arrived = anyio.Event()
        loop: Any = current_token().native_token
        on_asyncio = isinstance(loop, asyncio.AbstractEventLoop)
        self._call_soon = loop.call_soon_threadsafe if on_asyncio else loop.run_sync_soon

    def send(self, message: T | Exception) -> None:
        self._messages.append(message)
        with suppress(RuntimeError):  # the event loop has closed, so there is no reader
            self._call_soon(lambda: self._arrived.set())

    async def receive(self) -> T:
        await checkpoint_if_cancelled()
        while not self._messages:
            await self._arrived.wait()
            self._arrived = anyio.Event()
        message = self._messages.popleft()
        if isinstance(message, Exception):
            raise message
        return message
