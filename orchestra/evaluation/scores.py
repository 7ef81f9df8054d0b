"""Aggregates the rows' results into an evaluation's scores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from orchestra.evaluation.result import Evaluation, FieldResult, Latency, RowResult, Scores, Share

WORST_ROWS = 10


def aggregate(agent: str, results: list[RowResult], notes: list[str]) -> Evaluation:
    by_field = defaultdict(list)
    for row in results:
        for name, result in row.fields.items():
            by_field[name].append(result)
    whole = _scores(results)
    # A refused input takes no time, and would flatter the agent.
    p50, p95 = np.percentile([row.latency_ms for row in results if row.run], [50, 95])
    return Evaluation(
        format="orchestra-eval/1",
        agent=agent,
        rows=len(results),
        errors=sum(row.error is not None for row in results),
        accuracy=whole.right.value,
        right=whole.right,
        sure=whole.sure,
        sure_error=whole.sure_error,
        field_accuracy=fmean(result.right for own in by_field.values() for result in own),
        fields={name: _scores(own) for name, own in by_field.items()},
        latency_ms=Latency(p50=round(p50, 2), p95=round(p95, 2)),
        cost=None if any(r.cost is None for r in results) else sum(r.cost or 0 for r in results),
        notes=notes,
        worst=sorted((row for row in results if not row.right), key=_severity)[:WORST_ROWS],
        results=results,
    )


def _scores(results: Sequence[RowResult | FieldResult]) -> Scores:
    says = any(each.sure is not None for each in results)
    wrong = [not each.right for each in results if each.sure]
    return Scores(
        right=Share.of([each.right for each in results]),
        sure=Share.of([bool(each.sure) for each in results]) if says else None,
        sure_error=Share.of(wrong) if wrong else None,
    )


def _severity(row: RowResult) -> tuple[bool, bool, int]:
    return not row.sure, row.error is None, -sum(not each.right for each in row.fields.values())
