"""Drives an engine from a test's own thread."""

from contextlib import contextmanager

import numpy as np

from benchmarks.engine.batch import FREE_WIDTH, run_together
from orchestra import Request
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.checkpoint import Checkpoint, read_json
from orchestra_engine.local.loading import load_engine
from orchestra_engine.local.native.backend import NativeBackend
from orchestra_engine.local.options import Options
from orchestra_engine.local.passes import PAGE, Segment
from tests.engine.tiny import VOCABULARY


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


def checkpoint_of(folder):
    return Checkpoint(str(folder), Architecture.from_config(read_json(str(folder), "config.json")))


def native(folder, kernels):
    return NativeBackend(checkpoint_of(folder), 32, kernels, folder / "packed")


def reading(tokens, pages, start=0, visible=None):
    return Segment(
        tokens=tokens,
        start=start,
        pages=pages,
        visible=visible,
        reads=range(len(tokens)),
        labels=range(VOCABULARY),
    )
