"""Finds the runs that nobody is running any more, and goes on with them."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import anyio

from orchestra.runtime.concurrency import for_each
from orchestra.runtime.manager import RunManager
from orchestra.runtime.result import Result
from orchestra.runtime.saved import RunStore, SavedRun
from orchestra_engine.errors import InputError, OrchestraError

logger = logging.getLogger(__name__)

_SWEEP_SECONDS = 2.0
_CONCURRENCY = 64


async def recover_all(
    manager: RunManager, deps: Callable[[Result[Any]], Any] | None
) -> list[Result[Any]]:
    if deps is not None and not callable(deps):
        raise InputError("deps is not a function. Give one from a run's result to its deps.")
    by_lock: dict[str, list[tuple[RunStore, SavedRun]]] = {}
    for store, saved in await manager.unended():
        by_lock.setdefault(saved.lock, []).append((store, saved))
    queues, results = list(by_lock.values()), []

    async def recover(index: int) -> None:
        for store, saved in queues[index]:  # the runs of one session take turns
            stands = await manager.result_of(store, saved)
            if stands.status != "interrupted":
                continue
            try:
                own = deps(stands) if deps and saved.has_own_deps else None
                result = await manager.recover(store, saved, own)
            except InputError as error:
                result = replace(stands, error=error)
            if result is not None:
                results.append(result)

    await for_each(recover, len(queues), _CONCURRENCY)
    return results


async def keep_recovering(manager: RunManager) -> NoReturn:
    """Looks for interrupted runs every few seconds and resumes them, until cancelled.

    A run that cannot go on here is reported once, and left to another process.
    """
    taken: set[str] = set()

    async def recover(store: RunStore, saved: SavedRun) -> None:
        try:
            result = await manager.recover(store, saved, None)
        except InputError as error:
            logger.warning("%s", error)
            return
        except OrchestraError as error:  # the database, which may be back by the next sweep
            logger.warning("%s", error)
        except Exception:
            logger.exception("The run %s could not be recovered.", saved.id)
            return
        else:
            if result is not None and result.status == "interrupted":
                logger.warning("%s", result.error)
                return
        taken.discard(saved.id)

    async with anyio.create_task_group() as group:
        while True:
            try:
                unended = await manager.unended()
            except OrchestraError as error:
                logger.warning("%s", error)
                unended = []
            for store, saved in unended:
                if saved.id not in taken:
                    taken.add(saved.id)
                    group.start_soon(recover, store, saved)
            await anyio.sleep(_SWEEP_SECONDS)
    raise AssertionError("The sweep ends only by being cancelled.")
