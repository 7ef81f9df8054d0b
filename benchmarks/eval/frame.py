"""What a task of the evaluation gets and gives.

A task is a module of this package with `async def evaluate(bench: Bench) -> list[Row]`.
"""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track

from orchestra import OrchestraError, evaluate

if TYPE_CHECKING:
    from orchestra import Agent, Evaluation, Orchestra
    from orchestra.evaluation.result import Share

In = TypeVar("In")
Out = TypeVar("Out")
T = TypeVar("T")

RESAMPLES = 1000


@dataclass(frozen=True)
class Score:
    value: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, share: Share) -> Score:
        return cls(share.value, share.low, share.high, share.total)


@dataclass(frozen=True, kw_only=True)
class Row:
    """One line of the table. A row with no score reports only latency."""

    task: str
    metric: str
    score: Score | None = None
    target: str = ""
    baselines: Mapping[str, float] = field(default_factory=dict)
    rungs: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Each rung's share of the answers, and its accuracy on them."""
    seconds: Sequence[float] = ()


@dataclass(frozen=True, kw_only=True)
class Bench:
    orchestra: Orchestra
    data: Path
    limit: int | None = None
    latency_only: bool = False
    """Only the timings are wanted: skip baselines and any extra passes."""
    ask_model: bool | None = None
    """True turns on the rungs that ask the fast model, which are off by default."""

    def read(self, name: str) -> list[Any]:
        """Every row of a .json or .jsonl file of the data folder."""
        text = (self.data / name).read_text(encoding="utf-8")
        if name.endswith(".json"):
            return list(json.loads(text))
        return [json.loads(line) for line in text.split("\n") if line]

    def sample(self, rows: Sequence[T]) -> list[T]:
        """All the rows, or as many as `--limit` allows, evenly spaced."""
        count = min(len(rows), self.limit or len(rows))
        return [rows[index * len(rows) // count] for index in range(count)]

    async def run(
        self, agent: Agent[In, Out], inputs: Sequence[In], label: str
    ) -> tuple[list[Out], list[float]]:
        """Each input's output and seconds, one at a time, after a warm-up on the last input."""
        await self.orchestra.run(agent, inputs[-1])
        outputs, seconds = [], []
        console = Console(stderr=True)
        for input in track(inputs, label, console=console, auto_refresh=False):
            start = time.perf_counter()
            outputs.append((await self.orchestra.run(agent, input)).output)
            seconds.append(time.perf_counter() - start)
        return outputs, seconds

    async def score(self, agent: Agent[Any, Any], rows: Sequence[Any]) -> Evaluation:
        """What `orchestra eval` gives for rows with "expected", after a warm-up on the last."""
        await evaluate(self.orchestra, agent, rows[-1:])
        result = await evaluate(self.orchestra, agent, rows)
        for row in result.results:
            if row.error is not None:  # a published score must not hide a broken setup
                raise OrchestraError(f"{agent.name} failed on {row.place}: {row.error}")
        return result


def seconds_of(result: Evaluation) -> list[float]:
    return [row.latency_ms / 1000 for row in result.results]


def interval(
    items: Sequence[T],
    statistic: Callable[[list[T]], Any] = np.mean,  # type: ignore[assignment]
    groups: Sequence[Hashable] | None = None,
) -> Score:
    """A statistic with its 95% bootstrap interval. The items of a group are drawn together."""
    clusters: dict[Hashable, list[T]] = {}
    for item, group in zip(items, range(len(items)) if groups is None else groups, strict=True):
        clusters.setdefault(group, []).append(item)
    pool = list(clusters.values())
    draws = np.random.default_rng(0).integers(len(pool), size=(RESAMPLES, len(pool))).tolist()
    values = [statistic([item for index in draw for item in pool[index]]) for draw in draws]
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return Score(float(statistic(list(items))), float(low), float(high), len(items))


def by_rung(rungs: Sequence[str], correct: Sequence[float]) -> dict[str, tuple[float, float]]:
    """For `Row.rungs`, from the rung that gave each answer and whether it was right."""
    scores = np.array(correct, dtype=float)
    return {
        rung: (count / len(rungs), float(scores[np.array(rungs) == rung].mean()))
        for rung, count in Counter(rungs).most_common()
    }
