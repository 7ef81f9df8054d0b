"""Formats an evaluation's result as a readable report."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestra.evaluation.result import Comparison, Evaluation, RowResult, Scores, Share

SHOWN_FIELDS = 30
SHOWN_PLACES = 10
SIGNIFICANCE = 0.05


def describe(result: Evaluation) -> str:
    failed = f", of which {result.errors:,} gave an error" * bool(result.errors)
    parts = [
        [f"{result.agent} on {result.rows:,} row{'s' * (result.rows != 1)}{failed}."],
        [*_table(result)],
        [
            f"Latency: {result.latency_ms.p50:,.1f} ms at the median, and "
            f"{result.latency_ms.p95:,.1f} ms at the 95th percentile.",
            f"Cost: {_thousand_rows(result.cost and result.cost / result.rows)} for 1,000 rows.",
        ],
        [*_comparison(result.comparison)] if result.comparison else [],
        ["The worst rows:", *(line for row in result.worst for line in _row(row))]
        if result.worst
        else [],
        result.notes,
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _thousand_rows(cost_per_row: float | None) -> str:
    return "an unknown amount" if cost_per_row is None else f"${1000 * cost_per_row:,.2f}"


def _table(result: Evaluation) -> Iterator[str]:
    """Yields the lines of the score table: whole answers, then the fields, weakest first."""
    weakest = sorted(result.fields.items(), key=lambda item: item[1].right.value)
    shown = weakest[:SHOWN_FIELDS] if len(weakest) > 1 else []
    lines: list[tuple[str, Scores]] = [("Whole answers", result)]
    lines += [(f"  {_line(name):.40}", scores) for name, scores in shown]
    lines += [("Whole, before", result.comparison.before)] if result.comparison else []
    cells = [["", "Right (95% interval)", "Sure", "Wrong among the sure"]]
    cells += [[name, *map(_share, (s.right, s.sure, s.sure_error))] for name, s in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "   ".join(map(str.ljust, row[: 4 if result.sure else 2], widths)).rstrip()
    if len(weakest) > SHOWN_FIELDS:
        yield f"{len(weakest) - SHOWN_FIELDS:,} more fields scored no worse."


def _share(share: Share | None) -> str:
    return f"{share.value:.3f} ({share.low:.3f}-{share.high:.3f})" if share else "-"


def _comparison(change: Comparison) -> Iterator[str]:
    yield (
        f"On the {change.rows:,} rows that both results have, accuracy was "
        f"{change.accuracy_before:.3f} and is {change.accuracy:.3f}."
    )
    if change.fixed or change.broken:
        verdict = "unlikely to be" if change.p_value < SIGNIFICANCE else "within"
        yield (
            f"Fixed: {len(change.fixed):,}. Broken: {len(change.broken):,}. The difference is "
            f"{verdict} chance (p = {change.p_value:.2g})."
        )
    if change.broken:
        more = ", and more" * (len(change.broken) > SHOWN_PLACES)
        yield f"Now wrong: {', '.join(change.broken[:SHOWN_PLACES])}{more}."
    yield (
        f"In the earlier run, the median latency was {change.latency_ms_before.p50:,.1f} ms, "
        f"and 1,000 rows cost {_thousand_rows(change.cost_per_row_before)}."
    )


def _row(row: RowResult) -> Iterator[str]:
    known_as = f" ({_line(str(row.id)):.40})" * (row.id is not None)
    yield f"  {row.place}{known_as}{', given as sure' * bool(row.sure)}: {_line(row.input)}"
    if row.error is not None:
        yield f"    {_line(row.error):.300}"
        return
    for name, each in row.fields.items():
        if not each.right:
            yield f"    {_line(name):.40}: expected {_value(each.expected)}, got {_value(each.got)}"


def _value(value: Any) -> str:
    written = json.dumps(value, ensure_ascii=False)
    return written if len(written) <= 200 else f"{written[:197]}..."


def _line(text: str) -> str:
    return " ".join(text.split())
