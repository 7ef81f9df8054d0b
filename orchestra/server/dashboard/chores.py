"""The chores that `orchestra takeover` has found, from its store beside the traces."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestra.server.dashboard.periods import ALL_TIME, Period, buckets_of
from orchestra.takeover.listing import savings, summarize
from orchestra.takeover.store import AMOUNTS, FILE, MINUTE, Chore, ChoreStore
from orchestra.tracing.store import TraceStore
from orchestra_agents.skills.binomial import highest_rate
from orchestra_engine.errors import InputError

_RISK = 0.05
_RECENT_AUDITS = 100
"""About this many recent audits are counted separately, as a long good record hides a change."""


def overview(traces: TraceStore) -> dict[str, Any]:
    folder = _state_folder(traces)
    with _opened(folder) as store:
        found = [_summary(store, chore) for chore in store.chores()] if store else []
    return {"folder": str(folder), "chores": found}


def describe(traces: TraceStore, id: str, period: Period = ALL_TIME) -> dict[str, Any] | None:
    with _opened(_state_folder(traces)) as store:
        if store is None or (chore := store.chore(id)) is None:
            return None
        summary, total = _summary(store, chore), store.totals(id)
        history, differed = store.history(id), store.disagreements(id)
    now = time.time()
    first, last = period.within(history[0]["start"] if history else now, now)
    width, buckets = buckets_of(first, last, MINUTE)
    series: dict[int, dict[str, Any]] = {}
    for row in history:
        if first - MINUTE < row["start"] <= last:
            bucket = series.setdefault(row["start"] // width, dict.fromkeys(AMOUNTS, 0))
            bucket |= {name: bucket[name] + row[name] for name in AMOUNTS} | {"stage": row["stage"]}
    for bucket in series.values():
        bucket["dollars_saved"], bucket["seconds_saved"] = savings(bucket, total)
    audits = total["audited"]
    return summary | {
        "highest_rate": highest_rate(total["differed"], audits, _RISK) if audits else None,
        "times": [number * width for number in buckets],
        "series": [series.get(number) for number in buckets],
        "disagreements": [asdict(audit) for audit in differed],
    }


def _summary(store: ChoreStore, chore: Chore) -> dict[str, Any]:
    # A demoted chore's audits are still held against the rate that it had promised.
    more = {"error_rate": chore.error_rate, "differed": store.totals(chore.id)["differed"]}
    summary = summarize(store, chore)
    recent = {"audited": 0, "differed": 0}
    for row in reversed(store.history(chore.id) if summary.audited else []):
        if recent["audited"] < _RECENT_AUDITS:
            recent = {name: count + row[name] for name, count in recent.items()}
    return summary.model_dump() | more | {"recent": recent, "seen_at": chore.seen_at}


def _state_folder(traces: TraceStore) -> Path:
    """Returns the traces' folder if `--state` put the chores there, or else its `takeover`."""
    home = traces.path.parent
    return home if (home / FILE).exists() else home / "takeover"


@contextmanager
def _opened(folder: Path) -> Iterator[ChoreStore | None]:
    if not (folder / FILE).exists():
        yield None
        return
    try:
        with closing(ChoreStore(folder)) as store:
            yield store
    except (sqlite3.Error, OSError) as error:
        message = f"Cannot read {folder / FILE} ({error}). Check the file and the disk."
        raise InputError(message) from error
