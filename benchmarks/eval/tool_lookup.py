"""Tool lookup: recall on MetaTool and BFCL, and "none fits" on BFCL."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.eval.frame import Bench, Row, by_rung, interval
from orchestra import Orchestra, ToolLookup
from orchestra_agents.tool_lookup import ToolLookupInput, ToolLookupOutput

# Plain BM25, and all-MiniLM-L6-v2 fused with it, at 1 and at 5; measured once on the same rows.
BASELINES = {
    "MetaTool": {"BM25": (0.38, 0.54), "MiniLM + BM25": (0.63, 0.81)},
    "BFCL live multiple": {"BM25": (0.40, 0.72), "MiniLM + BM25": (0.67, 0.92)},
}
TARGETS = {"MetaTool": (0.68, 0.86), "BFCL live multiple": (0.73, 0.95)}


def catalogs(bench: Bench) -> dict[str, tuple[list[Any], list[Any]]]:
    """Each set's tools and queries. Of BFCL's tools that share a name, the first is kept."""
    queries = bench.read("tool-lookup/bfcl-live-multiple.jsonl")
    pooled: dict[str, Any] = {}
    for row in queries:
        for tool in row["tools"]:
            pooled.setdefault(tool["function"]["name"], tool)
    return {
        "MetaTool": (
            bench.read("tool-lookup/metatool-tools.json"),
            bench.read("tool-lookup/metatool-queries.jsonl"),
        ),
        "BFCL live multiple": (list(pooled.values()), queries),
    }


def held_out(bench: Bench, rows: list[Any]) -> list[Any]:
    """Weights, thresholds and prompts were chosen on the even rows."""
    return bench.sample(rows[1::2])


def rung_of(output: Any) -> str:
    return "reranked" if output.reranked and output.rung == "encoder" else str(output.rung)


async def evaluate(bench: Bench) -> list[Row]:
    rows = []
    for name, (tools, queries) in catalogs(bench).items():
        rows += await _recall(bench, name, tools, queries)
    return rows + await _none_fits(bench)


async def _recall(bench: Bench, name: str, tools: list[Any], queries: list[Any]) -> list[Row]:
    def found(outputs: list[ToolLookupOutput], rows: list[Any], k: int) -> list[bool]:
        return [
            row["expected_tool"] in [match.name for match in output.tools[:k]]
            for output, row in zip(outputs, rows, strict=True)
        ]

    task = f"tool lookup: {name}, {len(tools)} tools"
    lookup = ToolLookup(tools, ask_model=bench.ask_model)
    odd = held_out(bench, queries)
    outputs, seconds = await bench.run(lookup, [row["query"] for row in odd], task)
    if bench.latency_only:  # again, now that the reranker has loaded and seen these tools
        _, seconds = await bench.run(lookup, [row["query"] for row in odd], task)
        return [Row(task=task, metric="", seconds=seconds)]
    even = bench.sample(queries[::2])
    even_outputs, _ = await bench.run(lookup, [row["query"] for row in even], "its even rows")
    async with Orchestra(model="none", encoders=False) as plain:
        words = [(await plain.run(lookup, row["query"])).output for row in odd]

    rows = []
    for place, k in enumerate((1, 5)):
        right = found(outputs, odd, k)
        baselines = {
            "all rows": float(np.mean(right + found(even_outputs, even, k))),
            "no encoder": float(np.mean(found(words, odd, k))),
            **{baseline: scores[place] for baseline, scores in BASELINES[name].items()},
        }
        rows.append(
            Row(
                task=task,
                metric=f"recall at {k}",
                score=interval(right),
                target=str(TARGETS[name][place]),
                baselines=baselines,
                rungs=by_rung([rung_of(output) for output in outputs], right),
                seconds=seconds if k == 1 else (),
            )
        )
    accepted = [o.fits for o, right in zip(outputs, found(outputs, odd, 1), strict=True) if right]
    if accepted:
        rows.append(Row(task=task, metric="fits, when right", score=interval(accepted)))
    return rows


async def _none_fits(bench: Bench) -> list[Row]:
    rows = []
    lookup = ToolLookup(ask_model=bench.ask_model)
    sets = [("irrelevance", False, "0.70"), ("simple", True, "0.90"), ("live-simple", True, "")]
    for name, fits, target in sets:
        task = f"tool lookup: BFCL {name.replace('-', ' ')}"
        queries = held_out(bench, bench.read(f"tool-lookup/bfcl-{name}.jsonl"))
        inputs = [ToolLookupInput(query=row["query"], tools=row["tools"]) for row in queries]
        outputs, seconds = await bench.run(lookup, inputs, task)
        right = [output.fits == fits for output in outputs]
        rows.append(
            Row(
                task=task,
                metric="fits" if fits else "none fits",
                score=interval(right),
                target=target,
                rungs=by_rung([output.rung for output in outputs], right),
                seconds=seconds,
            )
        )
    return rows
