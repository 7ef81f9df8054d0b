"""Reads what an agent emits while it runs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from orchestra.runtime.frame import Listener
from orchestra.runtime.result import Result
from orchestra_engine.errors import InputError

Out = TypeVar("Out")

_BUFFERED_PIECES = 256  # past these, the agent waits for its reader


class Stream(Generic[Out]):
    """An async iterator over a run's text. It ends with the run, and raises the run's error."""

    def __init__(self, pieces: MemoryObjectReceiveStream[str]) -> None:
        self._pieces = pieces
        self._result: Result[Out] | None = None

    @property
    def result(self) -> Result[Out]:
        if self._result is None:
            raise InputError("The run has not finished. Read the stream to its end first.")
        return self._result

    def __aiter__(self) -> Stream[Out]:
        return self

    async def __anext__(self) -> str:
        try:
            return await self._pieces.receive()
        except anyio.EndOfStream:
            pass
        self.result.unless_failed()
        raise StopAsyncIteration


@asynccontextmanager
async def open_stream(
    run: Callable[[Listener], Awaitable[Result[Out]]],
) -> AsyncIterator[Stream[Out]]:
    send, receive = anyio.create_memory_object_stream[str](_BUFFERED_PIECES)
    stream: Stream[Out] = Stream(receive)

    async def on_event(event: dict[str, Any]) -> None:
        if event["type"] == "text":
            await send.send(event["text"])

    async def produce() -> None:
        with send:
            stream._result = await run(on_event)

    try:
        with send, receive:
            async with anyio.create_task_group() as group:
                group.start_soon(produce)
                yield stream
                group.cancel_scope.cancel()
    except BaseExceptionGroup as errors:  # the reader's own error should reach it ungrouped
        error = errors.exceptions[0]
    else:
        return
    raise error
