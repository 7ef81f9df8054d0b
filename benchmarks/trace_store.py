"""How quickly the trace store answers when it holds many steps.

python -m benchmarks.trace_store
"""

from __future__ import annotations

import argparse
import asyncio
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from orchestra import Context, Orchestra, Request, agent
from orchestra.testing import FunctionModel
from orchestra.tracing.statistics import step_statistics
from orchestra.tracing.store import RunFilter, TraceStore


@agent
async def ask(ctx: Context, number: int) -> None:
    await ctx.complete(Request(prompt="Hello"))


async def fill(path: Path, runs: int, calls: int) -> None:
    async with Orchestra(FunctionModel(lambda request: "Hi"), store=path) as orchestra:
        for _ in range(runs):
            await orchestra.map(ask, range(calls))


def measure(path: Path) -> dict[str, str]:
    store = TraceStore(path)
    queries: dict[str, Callable[[], object]] = {
        "list": store.runs,
        "search": lambda: store.runs(RunFilter(search="absent")),
        "p50 and p95": lambda: step_statistics(store),
        "draw a run": lambda: str(store.tree("")),
    }
    cells = {"file": f"{path.stat().st_size / 1e6:.0f} MB"}
    for name, query in queries.items():
        samples = []
        for _ in range(3):
            start = time.perf_counter()
            query()
            samples.append(time.perf_counter() - start)
        cells[name] = f"{sorted(samples)[1] * 1e3:,.0f} ms"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    steps = max(parser.parse_args().steps, 5)
    shapes = {
        f"{steps // 5:,} runs of 5 steps": (steps // 5, 2),
        f"one run of {steps:,} steps": (1, steps // 2),
    }
    rows = {}
    for shape, (runs, calls) in shapes.items():
        print(shape, file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(fill(Path(folder, "traces.db"), runs, calls))
            rows[shape] = measure(Path(folder, "traces.db"))
    headings = next(iter(rows.values()))
    print(f"| Store | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    for shape, cells in rows.items():
        print(f"| {shape} | {' | '.join(cells.values())} |")


if __name__ == "__main__":
    main()
