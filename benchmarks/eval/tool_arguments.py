"""Argument filling on BFCL simple: all values right, and a withheld value reported as missing."""

from __future__ import annotations

import re
from typing import Any

from benchmarks.eval.frame import Bench, Row, interval
from benchmarks.eval.tool_lookup import held_out
from orchestra import ToolLookup
from orchestra.tools import ToolQuery, as_tool

WITHHELD_ROWS = 24


def is_acceptable(value: Any, accepted: Any) -> bool:
    """BFCL's rule: in an object, each key lists its accepted values, and "" means it may be absent.

    Strings are compared without case, spaces or light punctuation.
    """
    if isinstance(accepted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= accepted.keys()
            and all(
                any(is_acceptable(value[key], option) for option in options)
                if key in value
                else "" in options
                for key, options in accepted.items()
            )
        )
    if isinstance(accepted, list):
        return (
            isinstance(value, list)
            and len(value) == len(accepted)
            and all(map(is_acceptable, value, accepted))
        )
    if isinstance(accepted, str) and isinstance(value, str):
        return _plain(value) == _plain(accepted)
    return isinstance(value, bool) == isinstance(accepted, bool) and bool(value == accepted)


def _plain(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def withhold(row: Any) -> tuple[str, str] | None:
    """The query without the last required value that it spells out once, and that value's name."""
    for name in reversed(as_tool(row["tools"][0]).required):
        value = row["acceptable_arguments"][name][0]
        if isinstance(value, str | int | float) and value != "":
            pattern = rf"(?<![\w.,]){re.escape(str(value))}(?![.,]?\w)"
            query, count = re.subn(pattern, "", row["query"])
            if count == 1:
                return query, name
    return None


async def evaluate(bench: Bench) -> list[Row]:
    task = "tool arguments: BFCL simple"
    rows = held_out(bench, bench.read("tool-lookup/bfcl-simple.jsonl"))
    inputs = [ToolQuery(query=r["query"], tools=r["tools"], fill_arguments=True) for r in rows]
    outputs, seconds = await bench.run(ToolLookup(), inputs, task)
    right = [
        is_acceptable(output.arguments, row["acceptable_arguments"])
        for output, row in zip(outputs, rows, strict=True)
    ]
    filled = Row(
        task=task,
        metric="all arguments right",
        score=interval(right),
        target="0.75",
        baselines={"signature prompt, 40 rows": 25 / 40},
        seconds=seconds,
    )
    cuts = [(row, *cut) for row in rows if (cut := withhold(row))]
    cuts = cuts[1 :: max(1, len(cuts) // WITHHELD_ROWS)]
    if bench.latency_only or not cuts:
        return [filled]
    inputs = [ToolQuery(query=cut, tools=row["tools"], fill_arguments=True) for row, cut, _ in cuts]
    outputs, _ = await bench.run(ToolLookup(), inputs, "with one value cut out")
    noticed = [name in output.missing for output, (*_, name) in zip(outputs, cuts, strict=True)]
    return [filled, Row(task=task, metric="a cut value is missing", score=interval(noticed))]
