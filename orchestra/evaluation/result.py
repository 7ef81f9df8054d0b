"""An evaluation's result, as it is saved. A later release must still read this format."""

from __future__ import annotations

import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from orchestra.evaluation.report import describe
from orchestra_agents.skills.binomial import binomial_cdf, highest_rate, lowest_rate
from orchestra_engine.errors import InputError

FORMAT = "orchestra-eval/1"
MAX_FILE_BYTES = 2**30


class Share(BaseModel):
    """`count` out of `total`, with Clopper and Pearson's 95% interval."""

    value: float
    low: float
    high: float
    count: int
    total: int

    @classmethod
    def of(cls, flags: Sequence[bool]) -> Share:
        count, total = sum(flags), len(flags)
        low, high = _interval(count, total)
        return cls(value=count / total, low=low, high=high, count=count, total=total)


class FieldResult(BaseModel):
    expected: Any
    got: Any
    right: bool
    sure: bool | None


class RowResult(BaseModel):
    key: str
    """A digest of the input and the expected answer, which finds the row in another result."""
    place: str
    id: Any = None
    input: str
    """The input's first words."""
    right: bool
    sure: bool | None
    fields: dict[str, FieldResult]
    """An answer that is no record has the one field `answer`."""
    error: str | None
    latency_ms: float
    cost: float | None
    run: str | None
    """The run's id, for `orchestra trace show`. None if the agent refused the input."""
    output: Any = Field(default=None, exclude=True, repr=False)
    """The output as the agent returned it. It is not saved."""


class Scores(BaseModel):
    right: Share
    sure: Share | None
    """None where the agent does not say whether it is sure."""
    sure_error: Share | None
    """The share of wrong answers among the sure ones."""


class Latency(BaseModel):
    p50: float
    p95: float


class Comparison(BaseModel):
    """A comparison with an earlier result, on the rows that both have."""

    rows: int
    accuracy_before: float
    accuracy: float
    fixed: list[str]
    broken: list[str]
    """The places of the rows that were right, and are now wrong."""
    p_value: float
    """McNemar's exact test: the chance of so uneven a split, were the two equally good."""
    before: Scores
    """This field and the next two cover all of the earlier result's rows."""
    latency_ms_before: Latency
    cost_per_row_before: float | None


class Evaluation(Scores):
    """The scores of whole answers, those of each field, and what became of each row."""

    format: Literal["orchestra-eval/1"]
    agent: str
    rows: int
    errors: int
    """Rows that gave no answer. They count as wrong."""
    accuracy: float
    field_accuracy: float
    fields: dict[str, Scores]
    latency_ms: Latency
    cost: float | None
    """US dollars, for all the rows."""
    notes: list[str]
    comparison: Comparison | None = None
    worst: list[RowResult]
    """Wrong answers given as sure, then errors, then those with the most wrong fields."""
    results: list[RowResult] = Field(repr=False)

    def __str__(self) -> str:
        return describe(self)

    def compared(self, earlier: Evaluation) -> Evaluation:
        """Returns a copy of this result with its `comparison` to `earlier` filled in."""
        pairs = [(self.results[at], before) for at, before in earlier.paired(self._keys)]
        fixed = [now.place for now, before in pairs if now.right and not before.right]
        broken = [now.place for now, before in pairs if before.right and not now.right]
        tail = binomial_cdf(min(len(fixed), len(broken)), len(fixed) + len(broken), 0.5)
        comparison = Comparison(
            rows=len(pairs),
            accuracy_before=sum(before.right for _, before in pairs) / len(pairs),
            accuracy=sum(now.right for now, _ in pairs) / len(pairs),
            fixed=fixed,
            broken=broken,
            p_value=min(1, 2 * tail),
            before=Scores(right=earlier.right, sure=earlier.sure, sure_error=earlier.sure_error),
            latency_ms_before=earlier.latency_ms,
            cost_per_row_before=earlier.cost and earlier.cost / len(earlier.results),
        )
        return self.model_copy(update={"comparison": comparison})

    def paired(self, keys: Iterable[str]) -> list[tuple[int, RowResult]]:
        """Returns (index in `keys`, row) for each key that this result has a row for.

        Repeated keys are paired in order.
        """
        own = defaultdict(list)
        for row in reversed(self.results):
            own[row.key].append(row)
        if pairs := [(at, own[key].pop()) for at, key in enumerate(keys) if own[key]]:
            return pairs
        raise InputError(
            "The earlier result has none of these rows, so nothing can be compared. Give one "
            "with the same inputs and expected answers."
        )

    def to_json(self) -> str:
        # The standard library escapes terminal control characters and lone surrogates.
        data = self.model_dump()
        first = {name: data[name] for name in ("format", "agent", "accuracy")}
        return json.dumps(first | data)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the result atomically, so that a failure leaves an earlier file as it was."""
        target = Path(path).expanduser().resolve()
        try:
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
                partial = Path(folder, "result")
                partial.write_text(self.to_json() + "\n", "ascii")
                partial.replace(target)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another.") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Evaluation:
        remedy = "Give a file that `orchestra eval --save` wrote."
        try:
            with Path(path).expanduser().open("rb") as file:
                data = json.loads(file.read(MAX_FILE_BYTES))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not JSON ({error}). {remedy}") from error
        if (found := data.get("format") if isinstance(data, dict) else None) != FORMAT:
            is_later = str(found).startswith(FORMAT.rstrip("1"))
            raise InputError(
                f"{path} has the format {found!r:.40}, and this release reads {FORMAT!r}. "
                + ("Upgrade Orchestra." if is_later else remedy)
            )
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{path} is damaged at {place:.60}. {remedy}") from error

    @property
    def _keys(self) -> list[str]:
        return [row.key for row in self.results]


@lru_cache(maxsize=1024)
def _interval(count: int, total: int) -> tuple[float, float]:
    return round(lowest_rate(count, total, 0.025), 6), round(highest_rate(count, total, 0.025), 6)
