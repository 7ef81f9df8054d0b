"""What the proxy saved or lost, from the runs that it traces: one for each request."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestra.server.dashboard.compaction import Card, cards_of
from orchestra.server.dashboard.periods import ALL_TIME, Period
from orchestra.tracing.schema import fact_sql, storable
from orchestra.tracing.store import RunFilter, TraceStore
from orchestra_agents.coding.session.folder_store import BILLS
from orchestra_agents.coding.session.holdout import MIN_CONVERSATIONS, billed_saving
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_engine.errors import InputError

_STATE_FILE = "threads.db"
_UNKNOWN = "unread requests"


def _fact(name: str) -> str:
    return fact_sql("request", name)


_FIGURES = (
    *("tokens", "cached", "cost", "dollars", "returns"),
    *("plain_tokens", "plain_cost", "plain_dollars"),
)
_SUMS = {
    "requests": f"count({_fact('tokens')})",
    "failed": "total(runs.status = 'error')",
    "unanswered": f"total(runs.status = 'cancelled' AND {_fact('tokens')} IS NULL)",
    "compactions": "count(compaction.name)",
    "events": f"count({_fact('event')})",
    "estimates": f"total({_fact('is_estimate')})",
    "priced": f"total({_fact('unpriced')} = 0)",
    "held_out": f"total({_fact('is_held_out')})",
    "return_dollars": f"total({_fact('dollars')} - {_fact('plain_dollars')}) "
    f"FILTER (WHERE {_fact('returns')})",
    **{name: f"total({_fact(name)})" for name in _FIGURES},
}
_CONVERSATION = f"coalesce({_fact('conversation')}, '{_UNKNOWN}')"
_REQUESTS = f"""
    FROM runs JOIN steps AS request ON request.run_id = runs.id AND request.span_id = runs.id
    LEFT JOIN steps AS compaction ON compaction.run_id = runs.id AND compaction.name = 'compact'
        AND compaction.kind = 'code' AND compaction.attributes NOT NULL
        AND {_fact("was_rejected")} IS NULL
    WHERE runs.name = 'proxy' AND coalesce({_fact("thread")}, {_fact("event")}) NOT NULL
"""


def summarize(
    store: TraceStore, period: Period = ALL_TIME, limit: int = 50, offset: int = 0
) -> dict[str, Any]:
    """Returns the period's totals, and a page of each conversation's sums, the latest first."""
    found = _conversations(store, *RunFilter(**period._asdict()).sql())
    return {
        "totals": {name: sum(entry[name] for entry in found) for name in _SUMS},
        "unended": {
            status: store.count(RunFilter(name="proxy", status=status, **period._asdict()))
            for status in ("running", "interrupted")
        },
        "first": min((entry["first"] for entry in found), default=None),
        "holdout": _holdout(store),
        "count": len(found),
        "conversations": found[offset : offset + limit],
    }


def conversation(store: TraceStore, id: str) -> dict[str, Any] | None:
    """Returns one conversation's sums, with each of its requests under `exchanges`."""
    condition, values = f"{_CONVERSATION} = ?", [storable(id)]
    rows = store.query(
        "SELECT runs.id, runs.start_ns / 1e9, runs.status, runs.error, request.attributes, "
        f"compaction.attributes {_REQUESTS} AND {condition} ORDER BY runs.start_ns",
        values,
    )
    exchanges = [
        json.loads(facts, parse_constant=str)
        | {"run": run, "at": at, "status": status, "error": error}
        | {"compaction": json.loads(kept or "null", parse_constant=str)}
        for run, at, status, error, facts, kept in rows
    ]
    sums = _conversations(store, condition, [*values])
    return sums[0] | {"exchanges": exchanges} if sums else None


def compacted_messages(store: TraceStore, run_id: str) -> dict[str, Any] | None:
    """The messages that a request's compaction put in place of the history.

    `cards` and `folder` are None once the proxy's state has expired.
    """
    rows = store.query(
        "SELECT compaction.attributes, compaction.start_ns / 1e9, compaction.duration_ns / 1e9 "
        f"{_REQUESTS} AND compaction.name NOT NULL AND runs.id = ?",
        [storable(run_id)],
    )
    if not rows:
        return None
    attributes, began, seconds = rows[0]
    facts = json.loads(attributes)
    name = Path(facts["folder"]).name
    # A trace from before checkpoints were named in it has only the folder and the time.
    saved = _read_state(
        store,
        "SELECT checkpoint FROM checkpoints WHERE id = ?1 OR ?1 IS NULL AND made BETWEEN ?2 AND ?3 "
        "AND coalesce(json_extract(checkpoint, '$.folder'), id) = ?4",
        [facts.get("checkpoint"), began, began + seconds + 0.01, name],
    )
    messages = json.loads(saved[0][0])["messages"] if saved else None
    folder = _state_folder(store) / "omitted" / name
    return {
        "cards": messages and _cards_of_excerpt(messages),
        "folder": str(folder) if folder.is_dir() else None,
    }


def _cards_of_excerpt(messages: list[dict[str, Any]]) -> list[Card]:
    """Converts part of a conversation to cards.

    A transcript must open with a user's turn, so one is added for parsing if the excerpt lacks it.
    """
    lent = [] if messages[0].get("role") == "user" else [{"role": "user", "content": "Go on."}]
    return cards_of(load_transcript([*lent, *messages], reads_logs=False))[len(lent) :]


def _conversations(store: TraceStore, condition: str, values: list[object]) -> list[dict[str, Any]]:
    rows = store.query(
        f"SELECT {_CONVERSATION}, {_fact('model')}, min(runs.start_ns) / 1e9, "
        f"max(runs.start_ns) / 1e9, {', '.join(_SUMS.values())} {_REQUESTS} AND {condition} "
        "GROUP BY 1, 2",
        values,
    )
    found: dict[str, dict[str, Any]] = {}
    for id, model, first, latest, *amounts in rows:
        sums = dict(zip(_SUMS, amounts, strict=True))
        blank = {"id": id, "first": first, "latest": latest, "models": Counter()}
        entry = found.setdefault(id, blank | dict.fromkeys(_SUMS, 0))
        entry |= {name: entry[name] + amount for name, amount in sums.items()}
        entry |= {"first": min(first, entry["first"]), "latest": max(latest, entry["latest"])}
        entry["models"][model] += sums["tokens"]
    for entry in found.values():  # by tokens, so the main model precedes those of side requests
        entry["models"] = [model for model, _ in entry["models"].most_common() if model]
    return sorted(found.values(), key=lambda entry: entry["latest"], reverse=True)


def _holdout(store: TraceStore) -> dict[str, Any] | None:
    """Compares the bills of compacted and held-out conversations, as the proxy prints them.

    This covers every run of the proxy that had a holdout. None if there are no bills.
    """
    if not _read_state(store, "SELECT 1 FROM sqlite_master WHERE name = 'bills'", []):
        return None
    groups = [[row[0] for row in _read_state(store, BILLS, [side])] for side in (False, True)]
    if not any(groups):
        return None
    saving = billed_saving(*groups)
    compacted, held_out = ({"count": len(bills), "dollars": sum(bills)} for bills in groups)
    return {
        "compacted": compacted,
        "held_out": held_out,
        "needed": MIN_CONVERSATIONS,
        "saving": saving and asdict(saving),
    }


def _state_folder(store: TraceStore) -> Path:
    """Returns the traces' folder if `--state` put the proxy's state there, or else its `proxy`."""
    home = store.path.parent
    return home if (home / _STATE_FILE).exists() else home / "proxy"


def _read_state(store: TraceStore, sql: str, values: list[object]) -> list[Any]:
    path = _state_folder(store) / _STATE_FILE
    if not path.exists():
        return []
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", 5, uri=True)) as database:
            return database.execute(sql, values).fetchall()
    except sqlite3.Error as error:
        raise InputError(f"Cannot read {path} ({error}). Check the file and the disk.") from error
