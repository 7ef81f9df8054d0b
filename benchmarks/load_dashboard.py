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

from benchmarks.trace_store import fill
from orchestra.server.dashboard import performance, runs
from orchestra.tracing.store import TraceStore


def measure(store: TraceStore) -> dict[str, float]:
    """The median CPU seconds of three."""
    pages: dict[str, Callable[[], object]] = {
        "Poll": store.revision,
        "List": lambda: runs.find(store, runs.Selection(), False, 50),
        "Search": lambda: runs.find(store, runs.Selection(search="ask"), True, 50),
        "Open a run": lambda: runs.describe(store, ""),
        "Performance": lambda: performance.summarize(store, None),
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
    for total in (steps // 5, 1):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "traces.db")
            anyio.run(fill, path, total, steps // total // 2)
            rows[f"{total:,} × {steps // total:,}"] = measure(TraceStore(path))
    headings = next(iter(rows.values()))
    print(f"| Runs × steps | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    for shape, cells in rows.items():
        print(f"| {shape} | {' | '.join(f'{1e3 * cpu:,.0f} ms' for cpu in cells.values())} |")


if __name__ == "__main__":
    main()
