"""Has the backbone answer the prompts, and records its states as it goes."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import TypeAlias

import numpy as np

from orchestra_engine.completion import Chunk
from orchestra_engine.errors import InputError
from orchestra_engine.local.causal.canvas import CausalCanvas
from orchestra_engine.local.engine import Engine
from orchestra_engine.progress import track
from orchestra_engine.request import Request
from orchestra_engine.training.drafter.shards import RecordedAnswer, write_shard

Running: TypeAlias = list[tuple[CausalCanvas, "SimpleQueue[Chunk | Exception]"]]

logger = logging.getLogger("orchestra")


def generate(engine: Engine, plan: Mapping[Path, Sequence[Request]]) -> None:
    missing = [path for path in plan if not path.exists()]
    # The next shard is always queued behind this one, so that the batch stays full.
    running = deque(_start(engine, plan[path]) for path in missing[:1])
    for index, path in enumerate(track(missing, "Generating")):
        running.extend(_start(engine, plan[later]) for later in missing[index + 1 : index + 2])
        answers = []
        for canvas, outcome in running.popleft():
            if isinstance(error := outcome.get(), Exception):
                raise error
            if canvas.history:
                answers.append(_answer(canvas, min(engine.chat.stop_tokens, default=0)))
        write_shard(path, answers)


def _start(engine: Engine, requests: Sequence[Request]) -> Running:
    running: Running = []
    for request in requests:
        outcome: SimpleQueue[Chunk | Exception] = SimpleQueue()
        try:
            job, _ = engine.prepare(request, outcome.put)
        except InputError as error:
            logger.warning("Skipped a prompt. %s", error)
            continue
        assert isinstance(job.canvas, CausalCanvas)
        job.canvas.history, job.canvas.wants_states = [], True
        engine.runner.submit([job])
        running.append((job.canvas, outcome))
    return running


def _answer(canvas: CausalCanvas, stop_token: int) -> RecordedAnswer:
    assert canvas.history
    picked = np.array([length - 1 for length, _ in canvas.history], np.int32)
    states = np.array([states for _, states in canvas.history])
    states /= np.sqrt(np.square(states).mean(axis=-1, keepdims=True) + 1e-6)
    stopped = picked[-1] == len(canvas.tokens)
    tokens = np.array(canvas.tokens + [stop_token] * bool(stopped), np.int32)
    return RecordedAnswer(tokens, len(canvas.task.prompt), picked, states.astype(np.float16))
