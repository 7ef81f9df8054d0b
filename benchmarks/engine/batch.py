"""Drives an engine from the caller's own thread, for the benchmarks and the tests."""

from collections.abc import Sequence
from queue import SimpleQueue

from orchestra_engine.completion import Completion
from orchestra_engine.local.causal.costs import WIDTHS, PassCosts
from orchestra_engine.local.engine import Engine
from orchestra_engine.request import Request

FREE_WIDTH = PassCosts((1.0,) * len(WIDTHS), 0.0, is_measured=False)
"""Costs under which a draft is as wide as it can be."""


def run_together(engine: Engine, requests: Sequence[Request]) -> list[tuple[list[int], Completion]]:
    """Each request's output tokens and completion, from one batch."""
    queues = [SimpleQueue() for _ in requests]
    prepared = [engine.prepare(r, queue.put) for r, queue in zip(requests, queues, strict=True)]
    engine.runner.submit([job for job, _ in prepared])
    results = []
    for request, queue, (job, tool_grammar) in zip(requests, queues, prepared, strict=True):
        while not isinstance(last := queue.get(), Exception) and last.completion is None:
            pass
        if isinstance(last, Exception):
            raise last
        tokens = job.canvas.tokens[len(job.canvas.task.prompt) :]
        results.append((tokens, engine.conclude(request, tool_grammar, last).completion))
    return results
