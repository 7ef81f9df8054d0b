"""The router on CLINC150, with ten examples an intent.

The default threshold was chosen on the even test rows, so only the odd ones are reported.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.eval.frame import Bench, Row, Score, by_rung, interval, seconds_of
from benchmarks.eval.tool_lookup import held_out, rung_of
from orchestra import Router

SHOTS = 10
BINS = 10


def routes(bench: Bench, shots: int = SHOTS) -> list[dict[str, Any]]:
    return [
        {"name": row["intent"], "examples": row["train_examples"][:shots]}
        for row in bench.read("router/intents.jsonl")
    ]


def calibration_error(answers: list[tuple[float, bool]]) -> float:
    """The mean gap between confidence and accuracy, over bins of confidence."""
    confidence, right = np.array(answers, dtype=float).T
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(answers))


async def evaluate(bench: Bench) -> list[Row]:
    router = Router(routes(bench), ask_model=bench.ask_model)
    sets = [
        ("in scope", [f"in-scope-{part}" for part in (1, 2, 3)], "accuracy", "0.88", 0.84),
        ("out of scope", ["out-of-scope"], "recall", "0.85", 0.83),
    ]
    rows, answers = [], []
    for name, files, metric, target, centroids in sets:
        task = f"router: CLINC150 {name}"
        queries = held_out(
            bench, [r for file in files for r in bench.read(f"router/test-{file}.jsonl")]
        )
        examples = [
            {"task": row["query"], "expected": None if row["intent"] == "oos" else row["intent"]}
            for row in queries
        ]
        result = await bench.score(router, examples)
        if bench.latency_only:  # again, now that the second embedder has loaded
            result = await bench.score(router, examples)
        outputs, right = zip(*((row.output, row.right) for row in result.results), strict=True)
        answers += [
            (output.confidence, output.candidates[0] == row["intent"])
            for output, row in zip(outputs, queries, strict=True)
        ]
        rows.append(
            Row(
                task=task,
                metric=metric,
                score=Score.of(result.right),
                target=target,
                baselines={"MiniLM centroids": centroids},
                rungs=by_rung([rung_of(output) for output in outputs], right),
                seconds=seconds_of(result),
            )
        )
    error = interval(answers, calibration_error)
    return [*rows, Row(task="router: CLINC150", metric="expected calibration error", score=error)]
