"""Fan-out and races. When one of these returns or raises, nothing that it began still runs."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import anyio

from orchestra_engine.errors import InputError, OrchestraError

T = TypeVar("T")


async def for_each(call: Callable[[int], Awaitable[None]], count: int, concurrency: int) -> None:
    """Call on 0 to `count` - 1. The first failure cancels the rest and is raised, ungrouped."""
    if concurrency < 1:
        raise InputError(f"concurrency is {concurrency}. Give 1 or more.")
    indices = iter(range(count))
    failures: list[Exception] = []

    async def work() -> None:
        try:
            for index in indices:
                await outcome_of(call(index))
        except Exception as error:
            failures.append(error)
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for _ in range(min(concurrency, count)):
            group.start_soon(work)
    if failures:
        raise failures[0]


async def outcome_of(call: Awaitable[T]) -> T:
    """asyncio lets a call raise a CancelledError of its own, which would end its siblings too."""
    try:
        return await call
    except anyio.get_cancelled_exc_class() as error:
        await anyio.lowlevel.checkpoint_if_cancelled()  # the fan-out itself was cancelled
        raise OrchestraError(
            "A call in a fan-out awaited a cancelled task. Catch that in the call."
        ) from error


async def gather(calls: Sequence[Awaitable[T]]) -> tuple[T, ...]:
    outputs: dict[int, T] = {}

    async def call(index: int) -> None:
        outputs[index] = await calls[index]

    with _closing(calls):
        await for_each(call, len(calls), len(calls) or 1)
    return tuple(outputs[index] for index in range(len(calls)))


async def race(calls: Sequence[Awaitable[T]]) -> T:
    if not calls:
        raise InputError("A race has no calls. Give at least one.")
    winners: list[T] = []
    failures: dict[int, Exception] = {}

    async def call(index: int) -> None:
        try:
            winners.append(await outcome_of(calls[index]))
            scope.cancel()
        except Exception as error:
            failures[index] = error

    with _closing(calls), anyio.CancelScope() as scope:
        await for_each(call, len(calls), len(calls))
    if winners:
        return winners[0]
    for index in range(1, len(calls)):
        failures[0].add_note(f"Call {index + 1} of the race failed too: {failures[index]!r}")
    raise failures[0]


@contextmanager
def _closing(calls: Sequence[Awaitable[object]]) -> Iterator[None]:
    """Calls that were cancelled before they began would warn that they were never awaited."""
    try:
        yield
    finally:
        for call in calls:
            if inspect.iscoroutine(call):
                call.close()
