"""Drives an engine from a test's own thread."""

from contextlib import contextmanager
from queue import SimpleQueue

import numpy as np

from orchestra import Request
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.causal.costs import WIDTHS, PassCosts
from orchestra_engine.local.checkpoint import Checkpoint, read_json
from orchestra_engine.local.loading import load_engine
from orchestra_engine.local.native.backend import NativeBackend
from orchestra_engine.local.options import Options
from orchestra_engine.local.passes import PAGE, Segment
from tests.engine.tiny import VOCABULARY

FREE_WIDTH = PassCosts((1.0,) * len(WIDTHS), 0.0)


@contextmanager
def opened(model, **options):
    """Drafts as if width cost nothing, so that no test depends on this machine's clock."""
    engine = load_engine(str(model), Options(**{"device": "cpu"} | options))
    engine.family.costs = FREE_WIDTH
    try:
        yield engine
    finally:
        engine.runner.close()


def ask(content, **settings):
    return Request(messages=[{"role": "user", "content": content}], **settings)


def run_together(engine, requests):
    """Each request's output tokens and completion, from one batch."""
    queues = [SimpleQueue() for _ in requests]
    prepared = [engine.prepare(r, queue.put) for r, queue in zip(requests, queues, strict=True)]
    engine.runner.submit([job for job, _ in prepared])
    results = []
    for request, queue, (job, toolbox) in zip(requests, queues, prepared, strict=True):
        while not isinstance(last := queue.get(), Exception) and last.completion is None:
            pass
        if isinstance(last, Exception):
            raise last
        tokens = job.canvas.tokens[len(job.canvas.task.prompt) :]
        results.append((tokens, engine.conclude(request, toolbox, last).completion))
    return results


def complete(engine, request):
    return run_together(engine, [request])[0][1]


def logits_of(engine, tokens, vocabulary):
    segment = Segment(
        tokens=tokens,
        start=0,
        pages=range(len(tokens) // PAGE + 1),
        reads=range(len(tokens)),
        labels=range(vocabulary),
    )
    engine.runner.scheduler.pool.forget()  # the pass overwrites the first pages
    return np.array(engine.backend.run([segment])[0].logits)


def native(folder, kernels):
    architecture = Architecture.from_config(read_json(str(folder), "config.json"))
    return NativeBackend(Checkpoint(str(folder), architecture), 32, kernels, folder / "packed")


def reading(tokens, pages, start=0, visible=None):
    return Segment(
        tokens=tokens,
        start=start,
        pages=pages,
        visible=visible,
        reads=range(len(tokens)),
        labels=range(VOCABULARY),
    )
