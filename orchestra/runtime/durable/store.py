"""Keeps runs and sessions in DBOS. Attempt N of a run is the workflow `RUN.N`.

Its input is the run as the attempt found it, with any new decision, and its output is the run as
the attempt left it. DBOS starts a workflow of one id only once, so only one decision can win.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

import anyio
import sqlalchemy as sa
from dbos import DBOS, WorkflowStatus
from dbos import error as dbos_error
from pydantic import ConfigDict, TypeAdapter

from orchestra.runtime.durable.database import RunDatabase, describe, url_of
from orchestra.runtime.durable.workflow import STREAM, WORKFLOW, Checkpoints, Index
from orchestra.runtime.journal import JournalEntry
from orchestra.runtime.saved import AttemptLog, DatabaseError, SavedRun
from orchestra.tracing.step import Step
from orchestra_engine.errors import InputError, OrchestraError
from orchestra_engine.request import Message

T = TypeVar("T")

_EXACT = ConfigDict(ser_json_inf_nan="constants")  # a log-probability may be infinite
# Pydantic takes a config for a union, and none for a bare dataclass.
_RUN = cast("TypeAdapter[SavedRun]", TypeAdapter(SavedRun | None, config=_EXACT))
_CHECKPOINT = TypeAdapter(tuple[JournalEntry | None, list[Step]], config=_EXACT)
_MESSAGES = TypeAdapter(list[Message] | None)
_IDS_A_QUERY = 500
_ATTEMPTS_A_QUERY = 32


class DurableRuns:
    """A `RunStore` on DBOS. The database is opened on first use."""

    def __init__(self, choice: str | os.PathLike[str] | None) -> None:
        self._url = url_of(choice)
        self._guard = threading.Lock()
        self._database: RunDatabase | None = None

    async def try_lock(self, name: str) -> bool:
        if self._database is None:
            await self._call(self._open)
        # This never waits, so it needs no thread. In one, a cancelled caller would leak the lock.
        return self._guarded(lambda: self._open().locks.try_lock(name))

    async def unlock(self, name: str) -> None:
        if self._database is not None:
            self._database.locks.unlock(name)

    async def begin(self, run: SavedRun) -> AttemptLog:
        name = _name(run.id, run.attempt)
        if run.session is not None:
            await self._call(_add_to_session, run.session, name)
        attempt = _DurableLog(self, Checkpoints(name, _dump(_RUN, run)))
        try:
            await attempt.checkpoints.started()
            if run.attempt > 1:
                for entry, steps in await self._call(_take_over, run.id, run.attempt):
                    if entry is not None:
                        attempt.entries.append(entry)
                    attempt.steps += steps
        except BaseException:
            with anyio.CancelScope(shield=True):
                await attempt.abandon()
            raise
        return attempt

    async def load(self, run_id: str) -> SavedRun | None:
        return await self._call(_latest, run_id)

    async def unended(self) -> list[SavedRun]:
        return await self._call(_unended)

    async def waiting(self) -> list[SavedRun]:
        return await self._call(_waiting)

    async def runs_of(self, session: str) -> list[SavedRun]:
        return await self._call(_runs_of, session)

    async def conversation(self, session: str) -> list[Message]:
        return await self._call(_conversation, session)

    async def forget(self, session: str) -> None:
        await self._call(_forget, session)

    async def note_waiting(self, run: SavedRun) -> None:
        state = Index.ref("waiting").state
        if run.pending:
            await self._call(state.set, run.id, run.attempt)
        else:
            await self._call(state.clear, run.id)

    def close(self) -> None:
        with self._guard:
            database, self._database = self._database, None
        if database is not None:
            database.release()

    def _open(self) -> RunDatabase:
        with self._guard:
            if self._database is None:
                self._database = RunDatabase.acquire(self._url)
            return self._database

    async def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a blocking database function in a thread.

        It uses asyncio's threads, because sync tools may be holding all of anyio's.
        """

        def call() -> T:
            self._open()
            return function(*arguments)

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise InputError("Durable runs need asyncio, as DBOS does. Leave trio out.") from None
        return await asyncio.to_thread(self._guarded, call)

    def _guarded(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except (sa.exc.SQLAlchemyError, dbos_error.DBOSException, OSError) as error:
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
            raise DatabaseError(
                f"Cannot use {describe(self._url)} for durable runs: {cause}. "
                "Check the database, or name another."
            ) from error


class _DurableLog:
    def __init__(self, store: DurableRuns, checkpoints: Checkpoints) -> None:
        self.entries: list[JournalEntry] = []
        self.steps: list[Step] = []
        self.checkpoints = checkpoints
        self._store = store

    async def save(self, entry: JournalEntry, steps: Sequence[Step]) -> None:
        await self.checkpoints.write("entry", _dump(_CHECKPOINT, (entry, list(steps))))

    def save_steps(self, steps: Sequence[Step]) -> None:
        with suppress(OrchestraError):  # the run's next call raises it
            self.checkpoints.submit("entry", _dump(_CHECKPOINT, (None, list(steps))))

    async def end(self, run: SavedRun, conversation: list[Message] | None) -> None:
        """Commits the attempt's outcome, and updates the index of waiting runs.

        The writes are ordered so that, after a crash, the index may list a run that does not wait
        but never misses one that does.
        """
        if run.pending:
            await self._store.note_waiting(run)
        outcome = {"run": _dump(_RUN, run), "conversation": _dump(_MESSAGES, conversation)}
        await self.checkpoints.write("end", outcome)
        if run.asks and not run.pending:
            await self._store.note_waiting(run)

    async def abandon(self) -> None:
        await self.checkpoints.abandon()


def _dump(adapter: TypeAdapter[Any], value: Any) -> Any:
    return adapter.dump_python(value, mode="json", fallback=str, warnings=False)


def _name(run_id: str, attempt: int) -> str:
    return f"{run_id}.{attempt}"


def _workflows(names: Sequence[str], *, with_data: bool = True) -> dict[str, WorkflowStatus]:
    return {
        workflow.workflow_id: workflow
        for start in range(0, len(names), _IDS_A_QUERY)
        for workflow in DBOS.list_workflows(
            workflow_ids=list(names[start : start + _IDS_A_QUERY]),
            load_input=with_data,
            load_output=with_data,
        )
    }


def _run_of(workflow: WorkflowStatus) -> SavedRun:
    if workflow.output is not None:
        return _RUN.validate_python(workflow.output["run"])
    assert workflow.input is not None
    return _RUN.validate_python(workflow.input["args"][0])


def _latest(run_id: str) -> SavedRun | None:
    count = 0
    while True:
        names = [_name(run_id, count + 1 + more) for more in range(_ATTEMPTS_A_QUERY)]
        found = len(_workflows(names, with_data=False))
        count += found
        if found < len(names):
            return next(map(_run_of, _workflows([_name(run_id, count)]).values()), None)


def _take_over(run_id: str, attempt: int) -> list[tuple[JournalEntry | None, list[Step]]]:
    """Cancels a run's earlier attempts that are still pending, and returns all their checkpoints.

    A cancelled attempt can checkpoint nothing more, even if its process is still alive.
    """
    names = [_name(run_id, earlier) for earlier in range(1, attempt)]
    for name, workflow in _workflows(names, with_data=False).items():
        if workflow.status == "PENDING":
            DBOS.cancel_workflow(name)
    commits = [commit for name in names for commit in DBOS.read_stream(name, STREAM)]
    return [_CHECKPOINT.validate_python(each) for commit in commits for each in commit]


def _unended() -> list[SavedRun]:
    pending = DBOS.list_workflows(status="PENDING", name=WORKFLOW, load_output=False)
    return list({run.id: run for run in map(_run_of, pending)}.values())


def _waiting() -> list[SavedRun]:
    state = Index.ref("waiting").state
    attempts = state.get_many(state.keys())
    found = _workflows([_name(run, n + more) for run, n in attempts.items() for more in (0, 1)])
    runs = [
        _latest(run) if _name(run, n + 1) in found else _run_of(found[_name(run, n)])
        for run, n in attempts.items()
        if _name(run, n) in found
    ]
    return [run for run in runs if run is not None and run.pending]


def _attempts_of(session: str) -> list[str]:
    """Returns the workflow ids of a session's attempts, in the order in which they ran.

    An id may have no workflow, if its process was killed before the workflow began.
    """
    return list(Index.ref("sessions").state.get(session, []))


def _add_to_session(session: str, name: str) -> None:
    Index.ref("sessions").state.set(session, [*_attempts_of(session), name])


def _runs_of(session: str) -> list[SavedRun]:
    names = _attempts_of(session)
    begun = _workflows(names, with_data=False)
    latest = list({name.partition(".")[0]: name for name in names if name in begun}.values())
    found = _workflows(latest)
    return [_run_of(found[name]) for name in latest if name in found]


def _conversation(session: str) -> list[Message]:
    for name in reversed(_attempts_of(session)):
        for workflow in _workflows([name]).values():
            if workflow.output is not None:
                return list(workflow.output["conversation"])
    return []


def _forget(session: str) -> None:
    names = _attempts_of(session)
    for start in range(0, len(names), _IDS_A_QUERY):
        DBOS.delete_workflows(names[start : start + _IDS_A_QUERY])
    for run_id in {name.partition(".")[0] for name in names}:
        Index.ref("waiting").state.clear(run_id)
    Index.ref("sessions").state.clear(session)
