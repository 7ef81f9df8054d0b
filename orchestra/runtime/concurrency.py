"""Fan-out and races. When one of these returns or raises, nothing that it began still runs."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import anyio

from orchestra.runtime.journal import RunSuspended
from orchestra_engine.errors import InputError, OrchestraError

T = TypeVar("T")
Begin = Callable[[int], Awaitable[Any]]
"""Awaits the call of that index."""


async def for_each(call: Callable[[int], Awaitable[None]], count: int, concurrency: int) -> None:
    """Awaits `call(index)` for each index below `count`, at most `concurrency` at a time.

    The first failure cancels the rest, and is raised without an exception group.

    A call that pauses lets the rest run on, until each has ended or paused too.
    """
    if concurrency < 1:
        raise InputError(f"concurrency is {concurrency}. Give 1 or more.")
    indices = iter(range(count))
    failures: list[Exception] = []
    suspensions: list[RunSuspended] = []

    async def work() -> None:
        try:
            for index in indices:
                try:
                    await outcome_of(call(index))
                except RunSuspended as suspension:
                    suspensions.append(suspension)
        except Exception as error:
            failures.append(error)
            group.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as group:
            for _ in range(min(concurrency, count)):
                group.start_soon(work)
        if failures:
            raise failures[0]
    except BaseException:
        for suspension in suspensions:
            suspension.withdraw()
        raise
    if suspensions:
        raise RunSuspended(
            call_path for suspension in suspensions for call_path in suspension.call_paths
        )


async def outcome_of(call: Awaitable[T]) -> T:
    """Awaits a call, and turns a cancellation from inside it into an ordinary error.

    This keeps it from cancelling the call's siblings.
    """
    try:
        return await call
    except anyio.get_cancelled_exc_class() as error:
        await anyio.lowlevel.checkpoint_if_cancelled()  # the fan-out itself was cancelled
        raise OrchestraError(
            "A call in a fan-out awaited a cancelled task. Catch that in the call."
        ) from error


async def gather(calls: Sequence[Awaitable[T]], begin: Begin) -> tuple[T, ...]:
    outputs: dict[int, T] = {}

    async def call(index: int) -> None:
        outputs[index] = await begin(index)

    with _closing(calls):
        await for_each(call, len(calls), len(calls) or 1)
    return tuple(outputs[index] for index in range(len(calls)))


async def race(calls: Sequence[Awaitable[T]], begin: Begin, only: int | None) -> tuple[int, T]:
    """Returns the index and output of the first call to succeed.

    `only` is the winner of an earlier attempt. If it is given, no other call runs.
    """
    if not calls:
        raise InputError("A race has no calls. Give at least one.")
    if only is not None and only < len(calls):
        with _closing(calls):
            return only, await begin(only)
    winners: list[tuple[int, T]] = []
    failures: dict[int, Exception] = {}

    async def call(index: int) -> None:
        try:
            winners.append((index, await outcome_of(begin(index))))
            scope.cancel()
        except Exception as error:
            failures[index] = error

    try:
        with _closing(calls), anyio.CancelScope() as scope:
            await for_each(call, len(calls), len(calls))
    except RunSuspended as suspension:
        if not winners:
            raise
        suspension.withdraw()
    if winners:
        return winners[0]
    for index in range(1, len(calls)):
        failures[0].add_note(f"Call {index + 1} of the race failed too: {failures[index]!r}")
    raise failures[0]


@contextmanager
def _closing(calls: Sequence[Awaitable[object]]) -> Iterator[None]:
    try:
        yield
    finally:
        close_unstarted(calls)


def close_unstarted(calls: Sequence[Awaitable[object]]) -> None:
    """Closes coroutines that never started, so that Python does not warn "never awaited"."""
    for call in calls:
        if inspect.iscoroutine(call):
            call.close()
