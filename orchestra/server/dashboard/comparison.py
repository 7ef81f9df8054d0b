"""Compares two runs, or two periods of one pipeline, and finds the steps behind the change."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from orchestra.server.dashboard.runs import without_collection
from orchestra.server.dashboard.significance import (
    LARGE,
    SMALL,
    Sample,
    Verdict,
    judge,
    judge_failures,
)
from orchestra.tracing import schema, unended
from orchestra.tracing.critical_path import own_times
from orchestra.tracing.statistics import StepStatistics, step_statistics
from orchestra.tracing.step import label
from orchestra.tracing.store import RunFilter, TraceStore

TIME_FLOORS = (0.02, 0.005)
"""Differences in seconds that count as noise: between a few runs, and between means of many."""
MIN_SHARE = 0.1
"""A step that made less of the whole change than this is not called a cause of it."""
PERIODS = (900, 3600, 86400, 604800)
MAX_ROWS = 200
MAX_PIPELINES = 200
MAX_LINKS = 5
MAX_READ_RUNS, MAX_READ_STEPS = 1000, 50_000
"""The limits for each side. Past them, steps' own times come from an even sample of the runs."""
_SPLIT_RUNS = 200

StepKey = tuple[str, str]  # kind and name


class ComparedRun(NamedTuple):
    id: str
    name: str
    start: float
    duration: float
    status: str
    steps: int
    cost: float
    unpriced_calls: float


@dataclass(frozen=True, kw_only=True)
class RunsById(RunFilter):
    ids: Sequence[str]

    def sql(self) -> tuple[str, list[object]]:
        return "runs.id IN (SELECT value FROM json_each(?))", [json.dumps(self.ids)]


def of_runs(store: TraceStore, before: str, after: str) -> dict[str, Any]:
    """Compares two runs. `before` and `after` are prefixes of their ids."""
    latest = "runs.id = (SELECT id FROM runs WHERE instr(id, ?) = 1 ORDER BY start_ns DESC)"
    old, new = (
        _read_runs(store, latest, [schema.storable(id).lower()]) if id else []
        for id in (before, after)
    )
    return {"pipelines": _pipelines(store), **_compare(store, old, new)}


def of_periods(store: TraceStore, name: str, seconds: int, at: float | None) -> dict[str, Any]:
    """Compares the runs of the pipeline `name` in the `seconds` before `at` with those after it.

    Defaults are picked for any of the three that is not given, and reported under `chosen`.
    """
    names = _pipelines(store)
    name = name or next((n for n, runs in names.items() if runs > 1), next(iter(names), ""))
    at, seconds = _split(store, name, seconds, at)
    old, new = (
        _read_runs(store, *RunFilter(name=name, since=since, until=since + seconds).sql())
        for since in (at - seconds, at)
    )
    # A run that is still going counts only once it is slower than any that ended before.
    usual = max((run.duration for run in old if run.status in unended.ENDED), default=0)
    overdue = max(LARGE * usual, usual + TIME_FLOORS[0])
    counted = [
        [run for run in side if run.status != "running" or run.duration > overdue]
        for side in (old, new)
    ]
    return {
        "pipelines": names,
        "chosen": {"pipeline": name, "at": at, "seconds": seconds} if name else None,
        "in_progress": len(old) + len(new) - sum(map(len, counted)),
        **_compare(store, *counted),
    }


def _pipelines(store: TraceStore) -> dict[str, int]:
    """Returns each pipeline's number of runs by its name, the most recently run first."""
    query = "SELECT name, count(*) FROM runs GROUP BY name ORDER BY max(start_ns) DESC LIMIT ?"
    return dict(store.query(query, [MAX_PIPELINES]))


def _split(store: TraceStore, name: str, seconds: int, at: float | None) -> tuple[float, int]:
    """Returns `at` and `seconds`, with defaults for those that are not given.

    By default `at` splits the latest runs in half, and `seconds` is long enough to hold either
    half.
    """
    latest = [run.start for run in store.runs(RunFilter(name=name), limit=_SPLIT_RUNS)] or [0.0]
    recent = sum(start > latest[0] - (seconds or PERIODS[-1]) for start in latest)
    starts = latest[: max(recent, 2)]
    if at is None:
        middle = len(starts) // 2
        at = round((starts[middle - 1] + starts[middle]) / 2, 6)
    reach = max(starts[0] - at, at - starts[-1])
    return at, seconds or next((length for length in PERIODS if length > reach), PERIODS[-1])


def _read_runs(store: TraceStore, condition: str, values: Sequence[object]) -> list[ComparedRun]:
    rows = store.query(
        f"SELECT runs.id, runs.name, runs.start_ns / 1e9, {unended.duration_sql()} / 1e9, "
        f"{unended.status_sql()}, count(run_id), total(cost), total(unpriced_calls) "
        f"FROM runs LEFT JOIN steps ON run_id = runs.id WHERE {condition} "
        "GROUP BY runs.id ORDER BY runs.start_ns",
        values,
    )
    return [ComparedRun(*row) for row in rows]


class _Side:
    """The statistics of one side of a comparison: the runs before, or the runs after."""

    def __init__(self, store: TraceStore, runs: Sequence[ComparedRun]) -> None:
        self.runs = runs
        self.time = Sample.of([run.duration for run in runs])
        self.cost = Sample.of([run.cost for run in runs])
        self.unpriced_calls = sum(run.unpriced_calls for run in runs)
        self.statuses = Counter(run.status for run in runs)
        self.failed = sum(self.statuses[status] for status in unended.FAILED)
        ids = [run.id for run in runs]
        self.statistics: dict[StepKey, StepStatistics] = {
            (entry.kind, entry.name): entry for entry in step_statistics(store, RunsById(ids=ids))
        }
        steps = sum(run.steps for run in runs)
        stride = math.ceil(max(len(runs) / MAX_READ_RUNS, steps / MAX_READ_STEPS, 1))
        self.read = 0
        self._own_times: dict[StepKey, list[float]] = defaultdict(list)
        self._calls: dict[StepKey, list[float]] = defaultdict(list)
        self._critical: set[StepKey] = set()
        failed: set[StepKey] = set()
        failed_first: set[StepKey] = set()
        for root in store.outlines(ids[::stride]):
            self.read += 1
            own: Counter[StepKey] = Counter()
            for step, nanoseconds in own_times(root).items():
                own[step.kind, step.name] += nanoseconds
            self._critical.update(own)
            members = list(root)
            for key, calls in Counter((step.kind, step.name) for step in members).items():
                self._own_times[key].append(own[key] / 1e9)
                self._calls[key].append(calls)
            for step in members:
                if step.status in unended.FAILED:
                    failed.add((step.kind, step.name))
                    if not any(child.status in unended.FAILED for child in step.children):
                        failed_first.add((step.kind, step.name))
        self.propagated_failures = failed - failed_first
        """The steps that failed only where a step below them did."""

    @property
    def keys(self) -> set[StepKey]:
        return {*self.statistics, *self._calls}

    def own_time(self, key: StepKey) -> Sample:
        return Sample.of(self._own_times.get(key, ()), self.read)

    def calls(self, key: StepKey) -> Sample:
        return Sample.of(self._calls.get(key, ()), self.read)

    def step(self, key: StepKey) -> dict[str, Any]:
        """Returns one step's figures. Its time, calls and cost are means for one run."""
        found, runs = self.statistics.get(key), len(self.runs)
        # The statistics omit the steps of nested runs in other processes, so there may be no entry.
        entry = found or _NO_CALLS
        return {
            "own_time": self.own_time(key).mean,
            "is_critical": key in self._critical,
            "calls": entry.count / runs if found else self.calls(key).mean,
            "count": entry.count,
            "failures": entry.failures,
            "running": entry.running,
            "waiting": entry.waiting,
            "interrupted": entry.interrupted,
            "p50": entry.p50 or None,
            "cost": entry.usage.cost / runs,
            "unpriced_calls": entry.usage.unpriced_calls,
        }

    def summary(self) -> dict[str, Any]:
        troubled = [run for run in reversed(self.runs) if run.status != "ok"]
        return {
            "time": self.time.mean,
            "cost": self.cost.mean,
            "unpriced_calls": self.unpriced_calls,
            "failed": self.failed,
            "statuses": self.statuses,
            "read": self.read,
            "troubled": [run._asdict() for run in troubled[:MAX_LINKS]],
        }


_NO_CALLS = StepStatistics.of_nothing("code", "")


@without_collection()
def _compare(
    store: TraceStore, before: Sequence[ComparedRun], after: Sequence[ComparedRun]
) -> dict[str, Any]:
    sides = [
        {
            "runs": len(runs),
            "run": runs[0]._asdict() if len(runs) == 1 else None,
            "latest": runs[-1].id if runs else None,
        }
        for runs in (before, after)
    ]
    if not (before and after):
        return {"before": sides[0], "after": sides[1], "verdicts": None, "steps": []}
    old, new = _Side(store, before), _Side(store, after)
    stopped = [(side.statuses["cancelled"], len(side.runs)) for side in (old, new)]
    unpriced = [Sample.of([run.unpriced_calls for run in side.runs]) for side in (old, new)]
    verdicts = {
        "time": judge(old.time, new.time, TIME_FLOORS),
        "cost": judge(old.cost, new.cost),
        "unpriced": judge(unpriced[0], unpriced[1]),
        "failures": judge_failures((old.failed, len(before)), (new.failed, len(after))),
        "cancelled": judge_failures(*stopped),
    }
    rows = [_step_row(key, old, new) for key in sorted(old.keys | new.keys)]
    is_whole = all(run.status in unended.ENDED for run in after)
    can_fall = {"time": is_whole, "cost": is_whole and not new.unpriced_calls}
    _name_causes(rows, verdicts, can_fall)
    rows.sort(key=_rank, reverse=True)
    return {
        "before": sides[0] | old.summary(),
        "after": sides[1] | new.summary(),
        "verdicts": verdicts,
        "step_count": len(rows),
        "steps": rows[:MAX_ROWS],
    }


def _step_row(key: StepKey, old: _Side, new: _Side) -> dict[str, Any]:
    before, after = old.step(key), new.step(key)
    failures = [(side["failures"], side["count"]) for side in (before, after)]
    typical = [Sample(1, side["p50"] or 0, 0) for side in (before, after)]
    can_have_failed = after["count"] and key not in new.propagated_failures
    least = (SMALL - 1) * old.time.mean  # a smaller change is noise in the run as a whole
    floors = max(TIME_FLOORS[0], least), max(TIME_FLOORS[1], least)
    has_both = before["p50"] and after["p50"]
    return {
        "key": " ".join(key),
        "name": label(*key),
        "before": before,
        "after": after,
        "verdicts": {
            "time": judge(old.own_time(key), new.own_time(key), floors),
            "calls": judge(old.calls(key), new.calls(key)),
            "failures": judge_failures(*failures) if can_have_failed else "same",
            "typical": judge(typical[0], typical[1], TIME_FLOORS) if has_both else "same",
        },
    }


def _name_causes(
    rows: Sequence[dict[str, Any]], verdicts: dict[str, Verdict], can_fall: dict[str, bool]
) -> None:
    """Gives each row its share of the change in time and in cost, where those changed.

    A later figure that is only a lower bound can show a rise, but never a fall.
    """
    for name, figure in (("time", "own_time"), ("cost", "cost")):
        changes = [row["after"][figure] - row["before"][figure] for row in rows]
        # A share is of all the changes in the same direction, so that the shares add up to 1.
        rises, falls = (sum(c for c in changes if c * sign > 0) for sign in (1, -1))
        for row, change in zip(rows, changes, strict=True):
            share = change and change / (rises if change > 0 else falls)
            direction = "worse" if change > 0 else "better"
            goes_with_total = verdicts[name] in (direction, "unclear" if change > 0 else None)
            goes_with_total &= change > 0 or can_fall[name]
            row[f"{name}_share"] = share if goes_with_total else None
            if share < MIN_SHARE:
                row["verdicts"][name] = "same"
            elif name == "cost":
                row["verdicts"][name] = verdicts[name] if goes_with_total else "same"


def _rank(row: dict[str, Any]) -> tuple[bool, bool, float, bool, float]:
    """Returns a row's sort key, highest for steps that got worse, by their share of the change."""
    verdicts, after = row["verdicts"], row["after"]
    worse = [name for name, verdict in verdicts.items() if verdict in ("worse", "unclear")]
    share = sum(row[f"{name}_share"] or 0 for name in ("time", "cost") if name in worse)
    is_troubled = bool("failures" in worse or after["running"] or after["waiting"])
    change = abs(after["own_time"] - row["before"]["own_time"])
    is_flagged = is_troubled or any(name != "typical" for name in worse)
    return is_flagged, share > 0, share, is_troubled, change
