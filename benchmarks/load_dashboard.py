"""What the dashboard's pages cost the server when the store holds many steps.

python -m benchmarks.load_dashboard
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import anyio

from benchmarks.trace_store import ask, fill
from orchestra import Orchestra
from orchestra.server.dashboard import performance, runs
from orchestra.testing import FunctionModel
from orchestra.tracing.store import TraceStore


async def fill_in_sequence(path: Path, calls: int) -> None:
    """The hardest run to explain, since every step is on its critical path."""
    model = FunctionModel(lambda request: "Hi")
    async with Orchestra(model, store=path) as orchestra, orchestra.context("loop") as ctx:
        for number in range(calls):
            await ctx.run(ask, number)


def measure(store: TraceStore) -> dict[str, float]:
    """The median CPU seconds of three."""
    pages: dict[str, Callable[[], object]] = {
        "Poll": store.revision,
        "List": lambda: runs.find(store, runs.RunSelection(), False, 50),
        "Search": lambda: runs.find(store, runs.RunSelection(search="ask"), True, 50),
        "Open a run": lambda: runs.describe(store, ""),
        "Performance": lambda: performance.summarize(store),
    }

    def once(page: Callable[[], object]) -> float:
        began = time.process_time()
        json.dumps(page())
        return time.process_time() - began

    return {name: sorted(once(page) for _ in range(3))[1] for name, page in pages.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100_000)
    steps = max(parser.parse_args().steps, 5)
    rows = {}
    shapes = {
        f"{steps // 5:,} × 5": (fill, steps // 5, 2),
        f"1 × {steps:,}, fanned out": (fill, 1, steps // 2),
        f"1 × {steps:,}, in sequence": (fill_in_sequence, steps // 2),
    }
    for shape, (make, *sizes) in shapes.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "traces.db")
            anyio.run(make, path, *sizes)
            rows[shape] = measure(TraceStore(path))
    headings = next(iter(rows.values()))
    print(f"| Runs × steps | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    for shape, cells in rows.items():
        print(f"| {shape} | {' | '.join(f'{1e3 * cpu:,.0f} ms' for cpu in cells.values())} |")


if __name__ == "__main__":
    main()
