"""Tool lookup's latency at 10,000 tools: MetaTool's, repeated.

The copies differ only by trailing underscores, so each text is embedded once. A search still
scores all 10,000 rows.
"""

from __future__ import annotations

from itertools import cycle, islice

from benchmarks.eval.frame import Bench, Row
from benchmarks.eval.tool_lookup import catalogs
from orchestra import ToolLookup
from orchestra.tools import Tool, as_tool

TOOLS = 10_000
QUERIES = 200


async def evaluate(bench: Bench) -> list[Row]:
    tools, queries = catalogs(bench)["MetaTool"]
    copies = [
        Tool(tool.name + "_" * (number // len(tools)), tool.description)
        for number, tool in enumerate(islice(cycle(map(as_tool, tools)), TOOLS))
    ]
    task = f"tool lookup: {TOOLS:,} tools, no reranking"
    inputs = [row["query"] for row in bench.sample(queries[:: len(queries) // QUERIES][:QUERIES])]
    _, seconds = await bench.run(ToolLookup(copies, rerank=False), inputs, task)
    return [Row(task=task, metric="latency", target="p50 30 ms", seconds=seconds)]
