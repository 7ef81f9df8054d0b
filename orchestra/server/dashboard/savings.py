"""What the proxy saved or lost, from the runs that it traces: one for each request."""

from __future__ import annotations

import json
from typing import Any

from orchestra.tracing.schema import storable
from orchestra.tracing.store import TraceStore

MOST_CONVERSATIONS = 200
_FIGURES = (
    *("tokens", "cached", "cost", "dollars", "returns"),
    *("plain_tokens", "plain_cost", "plain_dollars"),
)
_UNKNOWN = "unread requests"
_CONVERSATION = f"coalesce(json_extract(request.attributes, '$.conversation'), '{_UNKNOWN}')"
_REQUESTS = """
    FROM runs JOIN steps AS request ON request.run_id = runs.id AND request.span_id = runs.id
    LEFT JOIN steps AS compaction ON compaction.run_id = runs.id AND compaction.name = 'compact'
        AND compaction.kind = 'code' AND compaction.attributes NOT NULL
        AND json_extract(request.attributes, '$.was_rejected') IS NULL
    WHERE runs.name = 'proxy' AND coalesce(
        json_extract(request.attributes, '$.thread'), json_extract(request.attributes, '$.event')
    ) NOT NULL
"""


def summarize(store: TraceStore) -> dict[str, Any]:
    """Each conversation's sums, the latest first."""
    counts = ("requests", "compactions", "events", "estimates", "priced", "held_out", *_FIGURES)
    sums = ", ".join(f"total(json_extract(request.attributes, '$.{name}'))" for name in _FIGURES)
    # SQLite takes the model from the row that has the latest start.
    rows = store.query(
        f"""SELECT {_CONVERSATION} AS conversation, max(runs.start_ns) / 1e9 AS latest,
            json_extract(request.attributes, '$.model'),
            count(json_extract(request.attributes, '$.tokens')), count(compaction.name),
            count(json_extract(request.attributes, '$.event')),
            total(json_extract(request.attributes, '$.is_estimate')),
            total(json_extract(request.attributes, '$.unpriced') = 0),
            total(json_extract(request.attributes, '$.is_held_out')), {sums}
        {_REQUESTS} GROUP BY conversation ORDER BY latest DESC"""
    )
    found = [dict(zip(("id", "latest", "model", *counts), row, strict=True)) for row in rows]
    return {
        "totals": {name: sum(entry[name] for entry in found) for name in counts},
        "count": len(found),
        "conversations": found[:MOST_CONVERSATIONS],
    }


def requests_of(store: TraceStore, conversation: str) -> dict[str, Any]:
    rows = store.query(
        "SELECT runs.id, runs.start_ns / 1e9, request.attributes, compaction.attributes "
        f"{_REQUESTS} AND {_CONVERSATION} = ? ORDER BY runs.start_ns",
        [storable(conversation)],
    )
    requests = [
        json.loads(facts) | {"run": run, "at": at, "compaction": json.loads(kept or "null")}
        for run, at, facts, kept in rows
    ]
    return {"requests": requests}
