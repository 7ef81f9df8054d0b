"""Prints one Markdown table of the sub-agents' scores, baselines and latencies."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import anyio
import numpy as np

from benchmarks.eval.frame import Bench, Row
from orchestra import Orchestra, OrchestraError
from orchestra_engine.hub import DEFAULT_MODEL

TASKS = (
    "tool-lookup",
    "tool-scale",
    "tool-arguments",
    "router",
    "validator",
    "summarizer",
    "triage",
    "claims",
    "tool-chores",
    "extraction",
)
LATENCY_ROWS = 24


def quality_cells(row: Row) -> list[str]:
    score = row.score
    return [
        str(score.count if score else len(row.seconds)),
        f"**{score.value:.3f}** ({score.low:.3f}-{score.high:.3f})" if score else "",
        row.target,
        "; ".join(f"{name} {value:.3f}" for name, value in row.baselines.items()),
        "; ".join(f"{rung} {share:.0%}, {right:.2f}" for rung, (share, right) in row.rungs.items()),
    ]


def latency_cells(row: Row) -> list[str]:
    if not row.seconds:
        return ["", ""]
    return [f"{1000 * seconds:,.0f}" for seconds in np.percentile(row.seconds, [50, 95])]


def table(rows: Sequence[Row], latency_only: bool) -> str:
    if latency_only:
        header = ["Task", "Rows"]
        body = [[r.task, str(len(r.seconds)), *latency_cells(r)] for r in rows if r.seconds]
    else:
        header = ["Task", "Metric", "Rows", "Score (95% interval)", "Target", "Baselines"]
        header.append("Rungs: share, accuracy")
        body = [[r.task, r.metric, *quality_cells(r), *latency_cells(r)] for r in rows]
    lines = [[*header, "p50 ms", "p95 ms"], ["---"] * len(header) + ["--:"] * 2, *body]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


async def evaluate(options: argparse.Namespace, rows: list[Row]) -> None:
    async with Orchestra(model=options.model) as orchestra:
        limit = options.limit or (LATENCY_ROWS if options.latency else None)
        bench = Bench(
            orchestra=orchestra,
            data=options.data,
            limit=limit,
            latency_only=options.latency,
            ask_model=options.ask_model,
        )
        for task in options.tasks or TASKS:
            rows += await import_module(f"benchmarks.eval.{task.replace('-', '_')}").evaluate(bench)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.eval", description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(TASKS)}")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--limit", type=int, help="rows of each set, evenly spaced")
    parser.add_argument(
        "--latency", action="store_true", help=f"only time {LATENCY_ROWS} rows of each set"
    )
    parser.add_argument(
        "--ask-model", action="store_const", const=True, help="turn on the fast model's rungs"
    )
    options = parser.parse_args()
    if unknown := sorted(set(options.tasks) - set(TASKS)):
        parser.error(f"There is no task {unknown[0]!r}. Choose from {', '.join(TASKS)}.")
    if not options.data.is_dir():
        parser.error(f"There is no data folder {options.data}. Name it with --data.")
    if options.limit is not None and options.limit < 1:
        parser.error(f"--limit is {options.limit}. Give 1 or more.")
    rows: list[Row] = []
    try:
        anyio.run(evaluate, options, rows)
    except OrchestraError as error:
        sys.exit(str(error))
    finally:  # an interrupted run keeps the tasks that it finished
        print(table(rows, options.latency))


if __name__ == "__main__":
    main()
