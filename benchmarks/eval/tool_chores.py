"""Tool lookup on the 62 tools of five real MCP servers, with requests as developers write them."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.eval.frame import Bench, Row, by_rung, interval
from benchmarks.eval.tool_lookup import rung_of
from orchestra_agents.tool_lookup import ToolLookup, ToolLookupInput, ToolLookupOutput

TASK = "tool lookup: MCP servers, 62 tools"
TARGETS = {
    "in the top five": "0.92",
    "picked": "0.60",
    "picked, with its arguments": "0.45",
    "declined when none fits": "0.75",
    "right when it says fits": "",
}


def catalog(bench: Bench) -> tuple[list[Any], list[Any]]:
    return bench.read("chores/tools.json"), bench.read("chores/tool-requests.jsonl")


def suited(row: Any) -> list[str]:
    return [row["tool"], *row["also"]] if row["tool"] else []


def marks(row: Any, output: ToolLookupOutput) -> dict[str, bool]:
    """The metrics that apply to a row, and whether it meets each."""
    names = [match.name for match in output.tools]
    picked = output.fits and names[0] in suited(row)
    found = {"right when it says fits": picked} if output.fits else {}
    if not row["tool"]:
        return found | {"declined when none fits": not output.fits}
    given = output.arguments or {}
    filled = all(_plain(given.get(key)) == _plain(want) for key, want in row["arguments"].items())
    return found | {
        "in the top five": any(name in suited(row) for name in names[:5]),
        "picked": picked,
        "picked, with its arguments": picked and filled,
    }


async def evaluate(bench: Bench) -> list[Row]:
    tools, requests = catalog(bench)
    numbered = bench.sample(list(enumerate(requests)))
    inputs = [ToolLookupInput(query=row["query"], fill_arguments=True) for _, row in numbered]
    outputs, seconds = await bench.run(ToolLookup(tools, ask_model=bench.ask_model), inputs, TASK)
    marked = [
        (number, rung_of(output), marks(row, output))
        for (number, row), output in zip(numbered, outputs, strict=True)
    ]
    rows = []
    for metric, target in TARGETS.items():
        every = [(number, rung, met[metric]) for number, rung, met in marked if metric in met]
        if not every:
            continue
        numbers, rungs, right = zip(*every, strict=True)
        odd = [met for number, met in zip(numbers, right, strict=True) if number % 2]
        rows.append(
            Row(
                task=TASK,
                metric=metric,
                score=interval(right),
                target=target,
                baselines={"odd rows": float(np.mean(odd))} if odd else {},
                rungs=by_rung(rungs, right),
                seconds=() if rows else seconds,
            )
        )
    return rows


def _plain(value: object) -> object:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return "".join(value.casefold().split()).strip(".,") if isinstance(value, str) else value
