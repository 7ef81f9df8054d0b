"""Runs in a local SQLite file, which several processes may share."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from orchestra.tracing import conventions, schema, unended
from orchestra.tracing.critical_path import DENOISES, REMOTE
from orchestra.tracing.step import Status, Step, label
from orchestra_engine.completion import Timings, Usage
from orchestra_engine.errors import InputError

DEFAULT_MAX_BYTES = 64 * 2**20
_BUSY_SECONDS = 10.0
_RECORD_HEARTBEAT = (
    "UPDATE runs SET seen_ns = ?, open_steps = ? WHERE id = ? AND status = 'running'"
)

# What the list shows beside a run's names, and so what a search must find.
_BADGES = (
    "CASE {status} WHEN 'error' THEN 'error failed' WHEN 'timeout' THEN 'timeout timed out failed' "
    "WHEN 'interrupted' THEN 'interrupted killed failed' ELSE {status} END "
    "|| CASE WHEN runs.escalations THEN ' escalated' ELSE '' END"
)
_CONTAINS = "instr(casefold(CAST({} AS BLOB)), ?)"
_LABEL = "iif({0} IN ('agent', 'code'), '', {0} || ' ') || {1}"
_IN_MESSAGE = (
    "runs.id IN (SELECT run_id FROM steps WHERE error NOT NULL "
    f"AND {_CONTAINS.format(schema.fact_sql('steps', 'error'))})"
)
# A run has its `labels` only once it has ended.
_IN_UNENDED = (
    "runs.status = 'running' AND (EXISTS (SELECT 1 FROM (SELECT DISTINCT kind, name, error "
    "FROM steps WHERE run_id = runs.id) WHERE "
    + _CONTAINS.format(_LABEL.format("kind", "name") + " || ' ' || coalesce(error, '')")
    + ") OR EXISTS (SELECT 1 FROM json_each(runs.open_steps) WHERE "
    + _CONTAINS.format(_LABEL.format("json_extract(value, '$[2]')", "json_extract(value, '$[3]')"))
    + "))"
)
_NO_ATTRIBUTES: dict[str, Any] = {}


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    """Which runs a query covers. Times are in seconds since the epoch."""

    search: str = ""
    """Words that must all match.

    A word matches if it begins the run's id or trace id, or is in the run's status or in a step's
    label, error or recorded error message.
    """
    name: str | None = None
    status: str | None = None
    session: str | None = None
    since: float | None = None
    until: float | None = None

    def sql(self) -> tuple[str, list[object]]:
        """A condition on the table `runs`, and its parameters."""
        conditions = {
            "runs.name = ?": self.name and schema.storable(self.name),
            f"{unended.status_sql()} = ?": self.status,
            "runs.session = ?": self.session and schema.storable(self.session),
            "runs.start_ns >= ?": None if self.since is None else self.since * 1e9,
            "runs.start_ns < ?": None if self.until is None else self.until * 1e9,
        }
        clauses = [clause for clause, value in conditions.items() if value is not None]
        values: list[object] = [value for value in conditions.values() if value is not None]
        for word in schema.storable(self.search).casefold().split()[:32]:
            clauses.append(
                "(instr(runs.labels, ?) OR instr(runs.id, ?) = 1 OR instr(runs.trace_id, ?) = 1 "
                f"OR instr({_BADGES.format(status=unended.status_sql())}, ?) "
                f"OR {_IN_MESSAGE} OR {_IN_UNENDED})"
            )
            values += [word] * clauses[-1].count("?")
        return " AND ".join(clauses) or "1", values

    def slowness_sql(self) -> tuple[str, list[object]]:
        """Returns the SQL expression that "slowest first" orders by, and its parameters."""
        return unended.duration_sql(), []


ALL_RUNS = RunFilter()


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    id: str
    trace_id: str
    name: str
    start: float
    """Seconds since the epoch."""
    duration: float
    status: Status
    """`interrupted` once the process of a running run has gone silent."""
    error: str | None
    steps: int
    escalations: int
    usage: Usage
    phases: dict[str, float]
    session: str | None = None


class TraceStore:
    """Reads and writes runs in a SQLite file.

    Every call opens a connection of its own, so one object serves any thread.

    Calls block. A file that does not exist reads as empty; one that cannot be used is an
    `InputError`. Past `max_bytes`, the oldest runs are deleted.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, max_bytes: int = DEFAULT_MAX_BYTES
    ) -> None:
        if path is None:
            from orchestra_engine.settings import read_settings

            path = read_settings().data_dir / "traces.db"
        self.path = Path(path).expanduser().absolute()
        self.max_bytes = max_bytes

    def runs(
        self,
        where: RunFilter = ALL_RUNS,
        *,
        limit: int = 50,
        offset: int = 0,
        slowest_first: bool = False,
    ) -> list[RunSummary]:
        """Returns summaries of the matching runs, by default the newest first."""
        condition, values = where.sql()
        order, more = where.slowness_sql() if slowest_first else ("start_ns", [])
        rows = self.query(
            f"SELECT id, trace_id, name, start_ns, {unended.duration_sql()}, "
            f"{unended.status_sql()}, error, steps, escalations, usage, phases, session "
            f"FROM runs WHERE {condition} ORDER BY {order} DESC LIMIT ? OFFSET ?",
            [*values, *more, min(limit, 2**62), min(offset, 2**62)],
        )
        return [_summary(row) for row in rows]

    def count(self, where: RunFilter = ALL_RUNS) -> int:
        condition, values = where.sql()
        return int(self.query(f"SELECT count(*) FROM runs WHERE {condition}", values)[0][0])

    def revision(self) -> str:
        """Returns a value that changes whenever something is written. It is cheap to poll."""
        rows = self.query(
            "SELECT (SELECT max(rowid) FROM runs), (SELECT max(rowid) FROM steps), "
            "(SELECT max(seen_ns) FROM runs WHERE status = 'running')"
        )
        return "-".join(str(value or 0) for value in rows[0])

    def tree(self, run_id: str, *, outline: bool = False) -> Step | None:
        """A run's steps, and below them the runs that it began, in this process or another.

        `run_id` is the start of a run's id or of its trace's id. The latest match is taken.
        An `outline` is several times quicker to read, and its steps have only their names, times
        and statuses. `read_timings` and `read_details` add the rest to those that need it.
        """
        prefix = schema.storable(run_id).lower()
        found = self.query(
            "SELECT id, trace_id FROM runs WHERE (id >= ?1 AND id < ?2) "
            "OR (trace_id >= ?1 AND trace_id < ?2) ORDER BY start_ns + duration_ns DESC LIMIT 1",
            [prefix, prefix + "g"],
        )
        if not found:
            return None
        root_id, trace_id = found[0]
        with self._connect(for_writing=False) as connection:
            connection.execute("BEGIN")  # both tables as of one moment
            return _read_tree(connection, trace_id, root_id, outline)

    def outlines(self, run_ids: Sequence[str]) -> Iterator[Step]:
        """Yields the outline (see `tree`) of each run with one of these full ids."""
        listed = "SELECT trace_id, id FROM runs WHERE id IN (SELECT value FROM json_each(?))"
        with self._connect(for_writing=False) as connection:
            connection.execute("BEGIN")
            for ids in connection.execute(listed, [json.dumps(run_ids)]).fetchall():
                if root := _read_tree(connection, ids[0], ids[1], outline=True):
                    yield root

    def read_timings(self, steps: Sequence[Step]) -> None:
        """Loads what `phases` needs, timings and two attributes, into steps of one outline."""
        marks = [f"""instr(attributes, '"{name}":') > 0""" for name in (DENOISES, REMOTE)]
        shared = {
            (denoises, is_remote): dict.fromkeys([DENOISES] * denoises + [REMOTE] * is_remote, True)
            for denoises in (0, 1)
            for is_remote in (0, 1)
        }
        for step, row in self._rows_of(steps, [*schema.TIMING_COLUMNS, *marks], "load NOT NULL"):
            _, load, queue, retry, prefill, denoise, size, denoises, is_remote = row
            step.attributes = shared[denoises or 0, is_remote or 0]
            step.timings = Timings(
                load=load,
                queue=queue,
                retry=retry,
                prefill=prefill,
                denoise=denoise,
                batch_size=size,
            )

    def read_details(self, steps: Sequence[Step]) -> None:
        """Loads the errors, attributes, usage and timings into steps of one outline."""
        for step, row in self._rows_of(steps, schema.STEP_COLUMNS[1:]):
            whole = schema.row_step(step.trace_id, row)
            step.error, step.attributes = whole.error, whole.attributes
            step.own_usage, step.timings = whole.own_usage, whole.timings

    def _rows_of(
        self, steps: Sequence[Step], columns: Sequence[str], condition: str = "1"
    ) -> Iterator[tuple[Step, Any]]:
        """Pairs each step with its row, which is the span's id followed by `columns`."""
        if not steps:
            return iter(())
        by_id = {step.span_id: step for step in steps}
        # Past some thousands of ids, it is quicker to read every row than to look each up.
        listed = json.dumps([*by_id]) if len(by_id) < 10_000 else None
        rows = self.query(
            f"SELECT span_id, {', '.join(columns)} FROM steps WHERE {condition} "
            "AND run_id IN (SELECT id FROM runs WHERE trace_id = ?1) "
            "AND (?2 IS NULL OR span_id IN (SELECT value FROM json_each(?2)))",
            [steps[0].trace_id, listed],
        )
        return ((by_id[row[0]], row) for row in rows if row[0] in by_id)

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        with self._connect(for_writing=False) as connection:
            return connection.execute(sql, values).fetchall()

    def has_ended(self, run_id: str) -> bool:
        return bool(self.query("SELECT 1 FROM runs WHERE id = ? AND status != 'running'", [run_id]))

    def add(self, *roots: Step) -> None:
        """Keep finished runs."""
        if roots:
            self.write([(root, step) for root in roots for step in root])

    def write(self, batch: Sequence[tuple[Step, Step | None]]) -> None:
        """Writes a batch of (root, finished step) pairs in one transaction.

        The step is None where a run begins.

        A run that begins again brings its earlier steps with it, which replace those kept so far.
        """
        latest = {root.span_id: root for root, _ in batch}
        batch = [(root, step) for root, step in batch if latest[root.span_id] is root]
        resumed = [
            (root.span_id,)
            for root, step in batch
            if step is None and conventions.ATTEMPTS in root.attributes
        ]
        steps = [schema.step_row(root.span_id, step) for root, step in batch if step is not None]
        steps.sort(key=len)
        # A run that begins and ends within the batch needs only its last row.
        ended = {root: step is root for root, step in batch if step is None or step is root}
        runs = [_run_row(root, has_ended) for root, has_ended in ended.items()]
        # Record the open steps along with those that ended, or the run would seem idle.
        heartbeats = _heartbeat_rows(
            root for root in {root for root, _ in batch} if not ended.get(root)
        )
        with self._connect(for_writing=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.executemany("DELETE FROM steps WHERE run_id = ?", resumed)
            for width, rows in groupby(steps, key=len):
                columns = ", ".join(schema.STEP_COLUMNS[: width - 1])
                marks = ", ".join("?" * width)
                connection.executemany(
                    f"INSERT INTO steps (run_id, {columns}) VALUES ({marks})", rows
                )
            connection.executemany(f"REPLACE INTO runs VALUES (?{', ?' * 13}, NULL, ?)", runs)
            connection.executemany(_RECORD_HEARTBEAT, heartbeats)
            _prune(connection, self.max_bytes)
            connection.execute("COMMIT")

    def heartbeat(self, roots: Sequence[Step]) -> None:
        """Notes that these runs are still going, and which of their steps are open."""
        rows = _heartbeat_rows(roots)
        with self._connect(for_writing=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.executemany(_RECORD_HEARTBEAT, rows)
            connection.execute("COMMIT")

    @contextmanager
    def _connect(self, *, for_writing: bool) -> Iterator[sqlite3.Connection]:
        try:
            if for_writing and not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.touch(mode=0o600)  # it may come to hold prompts
            is_empty = not for_writing and (not self.path.exists() or not self.path.stat().st_size)
            target = ":memory:" if is_empty else self.path
            with closing(sqlite3.connect(target, _BUSY_SECONDS, isolation_level=None)) as database:
                if schema.read_version(database, self.path) < len(schema.MIGRATIONS):
                    _use_write_ahead_log(database)
                    schema.migrate(database, self.path)
                schema.add_functions(database)
                database.execute("PRAGMA synchronous = NORMAL")
                database.execute(f"PRAGMA journal_size_limit = {4 * 2**20}")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise InputError(
                f"Cannot use the trace store {self.path}: {error}. "
                "Check the file and the free space, or name another file."
            ) from error


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Switches the file to write-ahead logging, so that readers never block the writer.

    It retries while the file is busy, because SQLite's own wait for locks does not cover this.
    """
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _prune(connection: sqlite3.Connection, max_bytes: int) -> None:
    """Deletes the oldest tenth until the rest fits. SQLite reuses the freed pages."""
    used = (
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    while connection.execute(used).fetchone()[0] > max_bytes:
        changes = connection.total_changes
        oldest = connection.execute(
            "SELECT DISTINCT run_id FROM steps WHERE rowid <= "
            "(SELECT (9 * (SELECT min(rowid) FROM steps) + (SELECT max(rowid) FROM steps)) / 10)"
        ).fetchall()
        connection.executemany("DELETE FROM steps WHERE run_id = ?", oldest)
        # Runs killed before any step ended have no rows in `steps`, so delete those as old too.
        connection.executemany(
            "DELETE FROM runs WHERE status = 'running' AND rowid < (SELECT rowid FROM runs "
            "WHERE id = ?) AND NOT EXISTS (SELECT 1 FROM steps WHERE run_id = runs.id)",
            oldest[-1:],
        )
        connection.executemany("DELETE FROM runs WHERE id = ?", oldest)
        if connection.total_changes == changes:
            return


def _heartbeat_rows(roots: Iterable[Step]) -> list[tuple[object, ...]]:
    return [(time.time_ns(), unended.encode_open_steps(root), root.span_id) for root in roots]


def _run_row(root: Step, has_ended: bool) -> tuple[object, ...]:
    identity = (root.span_id, root.trace_id, root.parent_id, schema.storable(root.name))
    session = root.attributes.get(conventions.SESSION)
    session = None if session is None else schema.storable(str(session))
    if not has_ended:
        labels = schema.storable(f"{root.name}\n{session or ''}".casefold())
        return (
            *identity,
            root.start_ns,
            0,
            "running",
            None,
            0,
            0,
            "{}",
            "{}",
            labels,
            time.time_ns(),
            session,
        )
    steps = list(root)
    names = {label(*pair) for pair in {(step.kind, step.name) for step in steps}} | {
        step.error for step in steps if step.error
    }
    return (
        *identity,
        root.start_ns,
        root.duration_ns,
        root.status,
        root.error,
        len(steps),
        sum(step.kind == "fallback" for step in steps),
        json.dumps({name: value for name, value in vars(root.usage).items() if value}),
        json.dumps({name: round(value, 9) for name, value in root.phases.items() if value}),
        schema.storable("\n".join([*names, session or ""]).casefold()),
        None,
        session,
    )


def _summary(row: Sequence[Any]) -> RunSummary:
    id, trace_id, name, start, duration, status, error, steps, escalations, usage, phases = row[:-1]
    return RunSummary(
        id=id,
        trace_id=trace_id,
        name=name,
        start=start / 1e9,
        duration=duration / 1e9,
        status=status,
        error=error,
        steps=steps,
        escalations=escalations,
        usage=Usage(**json.loads(usage)),
        phases=json.loads(phases),
        session=row[-1],
    )


def _read_tree(
    connection: sqlite3.Connection, trace_id: str, root_id: str, outline: bool
) -> Step | None:
    columns = schema.OUTLINE_COLUMNS if outline else schema.STEP_COLUMNS
    steps: dict[str, Step] = {}
    by_run: list[tuple[Step, Iterable[Step]]] = []
    runs = connection.execute(
        f"SELECT id, parent_id, name, start_ns, {unended.duration_sql()}, {unended.status_sql()}, "
        "open_steps FROM runs WHERE trace_id = ?",
        [trace_id],
    ).fetchall()
    for run_id, parent_id, name, start_ns, duration_ns, status, open_steps in runs:
        rows = connection.execute(
            f"SELECT {', '.join(columns)} FROM steps WHERE run_id = ?", [run_id]
        )
        if outline:
            own = {
                id: Step(kind, called, start, _NO_ATTRIBUTES, trace_id, id, parent, length, ending)
                for id, parent, kind, called, start, length, ending in rows
            }
        else:
            own = {row[0]: schema.row_step(trace_id, row) for row in rows}
        if run_id not in own:
            so_far = max([duration_ns, *(step.end_ns - start_ns for step in own.values())])
            root = Step("agent", name, start_ns, {}, trace_id, run_id, parent_id, so_far, status)
            for step in (root, *unended.decode_open_steps(open_steps, root)):
                own.setdefault(step.span_id, step)  # it may have ended since the heartbeat
        steps.update(own)
        by_run.append((own[run_id], own.values()))
    for root, members in by_run:
        for step in members:
            # A step whose parent is not known yet hangs from its run's root.
            parent = steps.get(step.parent_id or "", root)
            if parent is not step and step.span_id != root_id:
                parent.children.append(step)
    for step in steps.values():
        if len(step.children) > 1:
            step.children.sort(key=attrgetter("start_ns"))
    return steps.get(root_id)
