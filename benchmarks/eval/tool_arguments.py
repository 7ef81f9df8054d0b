"""Argument filling on BFCL's odd rows: all values right, and a withheld one left out."""

from __future__ import annotations

import re
from typing import Any

from benchmarks.eval.frame import Bench, Row, interval
from orchestra import Context, agent
from orchestra.tools import as_tool
from orchestra_agents.tool_lookup.arguments import fill_arguments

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


@agent
async def fill(ctx: Context, row: dict[str, Any]) -> dict[str, Any]:
    """The row's one tool is taken as chosen."""
    return await fill_arguments(ctx, row["query"], as_tool(row["tools"][0]), []) or {}


async def evaluate(bench: Bench) -> list[Row]:
    table = []
    for name, target in ("live simple", "0.65"), ("simple", "0.88"):
        task = f"tool arguments: BFCL {name}"
        rows = bench.sample(bench.read(f"tool-lookup/bfcl-{name.replace(' ', '-')}.jsonl")[1::2])
        outputs, seconds = await bench.run(fill, rows, task)
        score = interval([*map(is_acceptable, outputs, (r["acceptable_arguments"] for r in rows))])
        metric = "all arguments right"
        table.append(Row(task=task, metric=metric, score=score, target=target, seconds=seconds))
    cuts = [(row, *cut) for row in rows if (cut := withhold(row))]
    cuts = cuts[1 :: max(1, len(cuts) // WITHHELD_ROWS)]
    if bench.latency_only or not cuts:
        return table
    inputs = [{**row, "query": cut} for row, cut, _ in cuts]
    outputs, _ = await bench.run(fill, inputs, "with one value cut out")
    noticed = [name not in output for output, (*_, name) in zip(outputs, cuts, strict=True)]
    return [*table, Row(task=task, metric="a cut value is missing", score=interval(noticed))]
