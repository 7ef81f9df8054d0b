"""The trace store's tables, and the conversion between steps and rows."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Sequence
from typing import Any

from orchestra.tracing.step import Step
from orchestra_engine.completion import Timings, Usage
from orchestra_engine.errors import InputError

APPLICATION_ID = 0x4F524348  # "ORCH"

USAGE_COLUMNS = (
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "reasoning_tokens",
    "pinned_tokens",
    "passes",
    "cost",
    "cache_write_tokens",
    "unpriced_calls",
)
TIMING_COLUMNS = ("load", "queue", "retry", "prefill", "denoise", "batch_size")
STEP_COLUMNS = (
    *("span_id", "parent_id", "kind", "name", "start_ns", "duration_ns", "status", "error"),
    "attributes",
    *USAGE_COLUMNS,
    *TIMING_COLUMNS,
)
OUTLINE_COLUMNS = STEP_COLUMNS[:7]

# Entry N takes a file from version N to N + 1. A released entry never changes.
MIGRATIONS = (
    (
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, trace_id TEXT NOT NULL, parent_id TEXT, name TEXT NOT NULL,
            start_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL, status TEXT NOT NULL,
            error TEXT, steps INTEGER NOT NULL, escalations INTEGER NOT NULL,
            usage TEXT NOT NULL, phases TEXT NOT NULL, labels TEXT NOT NULL)""",
        "CREATE INDEX runs_by_start ON runs (start_ns)",
        "CREATE INDEX runs_by_trace ON runs (trace_id)",
        """CREATE TABLE steps (
            run_id TEXT NOT NULL, span_id TEXT NOT NULL, parent_id TEXT, kind TEXT NOT NULL,
            name TEXT NOT NULL, start_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL,
            status TEXT NOT NULL, error TEXT, attributes TEXT,
            input_tokens INTEGER, output_tokens INTEGER, cached_tokens INTEGER,
            reasoning_tokens INTEGER, pinned_tokens INTEGER, passes INTEGER, cost REAL,
            load REAL, queue REAL, retry REAL, prefill REAL, denoise REAL, batch_size REAL)""",
        "CREATE INDEX steps_by_run ON steps (run_id)",
    ),
    (
        # For a run that has not ended: the time of its last heartbeat, and its open steps then.
        "ALTER TABLE runs ADD COLUMN seen_ns INTEGER",
        "ALTER TABLE runs ADD COLUMN open_steps TEXT",
        "CREATE INDEX unended_runs ON runs (seen_ns) WHERE status = 'running'",
    ),
    (
        "ALTER TABLE steps ADD COLUMN cache_write_tokens INTEGER DEFAULT 0",
        "ALTER TABLE steps ADD COLUMN unpriced_calls INTEGER DEFAULT 0",
        # Earlier versions stored an unknown price as 0. Only a local model reports passes.
        """UPDATE steps SET unpriced_calls = 1
            WHERE cost = 0 AND passes = 0 AND instr(attributes, '"server.address":')""",
        """UPDATE runs SET usage = json_set(usage, '$.unpriced_calls',
                (SELECT sum(unpriced_calls) FROM steps WHERE run_id = runs.id))
            WHERE id IN (SELECT run_id FROM steps WHERE unpriced_calls)""",
    ),
    (
        "ALTER TABLE runs ADD COLUMN session TEXT",
        "CREATE INDEX runs_by_session ON runs (session) WHERE session NOT NULL",
    ),
)

_encode = json.JSONEncoder(default=str, separators=(",", ":")).encode
# NaN and the infinities come back as text, so that attributes can be sent on as strict JSON.
_decode = json.JSONDecoder(parse_constant=str).decode


def read_version(connection: sqlite3.Connection, path: object) -> int:
    """Returns the file's format version, which is 0 for an empty file.

    Raises `InputError` if the file is another program's, or a later release wrote it.
    """
    owner, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or version or tables):
        raise InputError(f"{path} is a database of another program. Name another file.")
    if version > len(MIGRATIONS):
        raise InputError(
            f"{path} has version {version} of the trace format, and this release reads up to "
            f"{len(MIGRATIONS)}. Upgrade Orchestra, or name another file."
        )
    return int(version)


def migrate(connection: sqlite3.Connection, path: object) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")  # another process may be doing the same
        for migration in MIGRATIONS[read_version(connection, path) :]:
            for statement in migration:
                connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def step_row(run_id: str, step: Step) -> tuple[Any, ...]:
    """Returns a step's row: `run_id`, then the values of `STEP_COLUMNS`.

    For a step with neither usage nor timings, those columns are left off the end.
    """
    usage, timings = step.own_usage, step.timings
    row = (
        run_id,
        step.span_id,
        step.parent_id,
        step.kind,
        storable(step.name),
        step.start_ns,
        step.duration_ns,
        step.status,
        step.error,
        _encode(step.attributes) if step.attributes else None,
    )
    if usage is None and timings is None:
        return row
    return (
        *row,
        *(getattr(usage, name, None) for name in USAGE_COLUMNS),
        *(getattr(timings, name, None) for name in TIMING_COLUMNS),
    )


def row_step(trace_id: str, row: Sequence[Any]) -> Step:
    """Builds a step from the values of `STEP_COLUMNS`."""
    span_id, parent_id, kind, name, start_ns, duration_ns, status, error, attributes = row[:9]
    facts = _decode(attributes) if attributes else {}
    step = Step(
        kind, name, start_ns, facts, trace_id, span_id, parent_id, duration_ns, status, error
    )
    usage, timings = row[9 : -len(TIMING_COLUMNS)], row[-len(TIMING_COLUMNS) :]
    if usage[0] is not None:
        step.own_usage = Usage(**dict(zip(USAGE_COLUMNS, usage, strict=True)))
    if timings[0] is not None:
        step.timings = Timings(**dict(zip(TIMING_COLUMNS, timings, strict=True)))
    return step


def fact_sql(table: str, name: str) -> str:
    """Returns the SQL expression that reads one attribute of a step.

    Stored attributes may hold NaN, which SQLite's JSON lacks, so those go through `strict_json`.
    """
    text = f"{table}.attributes"
    return f"json_extract(iif(json_valid({text}), {text}, strict_json({text})), '$.\"{name}\"')"


def add_functions(connection: sqlite3.Connection) -> None:
    connection.create_function("strict_json", 1, lambda text: text and _encode(_decode(text)))
    # It takes bytes, since text from JSON may hold half a surrogate pair.
    connection.create_function(
        "casefold", 1, lambda data: (data or b"").decode(errors="replace").casefold()
    )


def storable(text: str) -> str:
    """Replaces lone surrogates, which SQLite refuses and which a file's name may hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()
