"""An attempt at a run as a DBOS workflow, whose stream holds the run's finished calls.

DBOS knows a step by its number, and the branches of a fan-out reach their calls in no fixed order.
So the pipeline stays on the caller's event loop, and the workflow, in a thread, checkpoints
whatever calls have finished since its last commit. Each call waits for its checkpoint. A write to
a stream is refused once the workflow is cancelled, as a step is, and costs a third less.
"""

from __future__ import annotations

import asyncio
import queue
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import sqlalchemy as sa
from dbos import DBOS, DurableObject, SetWorkflowID
from dbos import error as dbos_error

from orchestra.runtime.approvals import ConflictError
from orchestra_engine.errors import OrchestraError

WORKFLOW = "orchestra.attempt"
STREAM = "calls"
_RETRY_SECONDS = (0.1, 0.5, 1, 2, 4, 8, 16)


@DBOS.durable_object("orchestra.index")
class Index(DurableObject):
    """Finds the waiting runs, or a session's attempts, without a scan of all workflows."""


class _Abandoned(BaseException):
    """Ends a workflow but leaves it pending, as if its process had died.

    DBOS does that because this is not an `Exception`.
    """


@dataclass(frozen=True)
class _Item:
    kind: Literal["entry", "end", "abandon"]
    data: Any = None
    done: Future[None] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.done.set_running_or_notify_cancel()  # it is written even if its caller leaves


class Checkpoints:
    def __init__(self, workflow_id: str, start: Any) -> None:
        self._id = workflow_id
        self._items: queue.SimpleQueue[_Item] = queue.SimpleQueue()
        self._started = _Item("entry")
        self._taken = [self._started]
        self._guard = threading.Lock()
        self._closed: Exception | None = None
        self.outcome: Any = None
        _live[workflow_id] = self
        threading.Thread(target=self._work, args=[start], name=WORKFLOW, daemon=True).start()

    async def started(self) -> None:
        await asyncio.wrap_future(self._started.done)

    async def write(self, kind: Literal["entry", "end", "abandon"], data: Any = None) -> None:
        await asyncio.wrap_future(self.submit(kind, data))

    def submit(self, kind: Literal["entry", "end", "abandon"], data: Any) -> Future[None]:
        item = _Item(kind, data)
        with self._guard:
            if self._closed is not None:
                raise self._closed
            self._items.put(item)
        return item.done

    async def abandon(self) -> None:
        with suppress(OrchestraError):
            await self.write("abandon")

    def checkpoint_all(self) -> None:
        """Commits queued entries until the attempt ends. This is the workflow's only step.

        Calls that finish during one commit share the next.
        """
        while True:
            self._settle(None)
            self._taken = [self._items.get()]
            while not self._items.empty():
                self._taken.append(self._items.get())
            if entries := [item.data for item in self._taken if item.kind == "entry"]:
                _write(entries)
            for item in self._taken:
                if item.kind == "abandon":
                    raise _Abandoned
                if item.kind == "end":
                    self.outcome = item.data
                    return

    def _work(self, start: Any) -> None:
        error: Exception | None = None
        try:
            with SetWorkflowID(self._id, workflow_id_reuse_policy="reject"):
                _attempt(start)
        except dbos_error.DBOSWorkflowIDInUseError:
            error = ConflictError("Another process has gone on with this run. Look it up there.")
        except BaseException as failure:
            cause = failure.__cause__ if isinstance(failure, _Abandoned) else failure
            if cause is not None:
                error = OrchestraError(
                    f"The run could not be saved ({type(cause).__name__}): its database has "
                    "failed, or another process has taken it over. Recover it, or look it up."
                )
                error.__cause__ = cause
        _live.pop(self._id, None)
        with self._guard:
            self._closed = error or OrchestraError("The run has ended. Await its calls within it.")
        self._settle(error)
        while not self._items.empty():
            self._items.get().done.set_exception(self._closed)

    def _settle(self, error: Exception | None) -> None:
        taken, self._taken = self._taken, []
        for item in taken:
            if error is None:
                item.done.set_result(None)
            else:
                item.done.set_exception(error)


_live: dict[str, Checkpoints] = {}


@DBOS.workflow(name=WORKFLOW)
def _attempt(start: Any) -> Any:
    checkpoints = _live[str(DBOS.workflow_id)]
    try:
        DBOS.run_step({"name": "run"}, checkpoints.checkpoint_all)
    except _Abandoned:
        raise
    except BaseException as error:
        raise _Abandoned from error
    return checkpoints.outcome


def _write(entries: list[Any]) -> None:
    """Appends entries to the stream, retrying for long enough to outlast a database restart.

    An entry that is written twice does no harm.
    """
    for seconds in _RETRY_SECONDS:
        try:
            return DBOS.write_stream(STREAM, entries)
        except sa.exc.OperationalError:
            time.sleep(seconds)
    DBOS.write_stream(STREAM, entries)
