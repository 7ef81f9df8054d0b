"""Continuous batching of records. Nothing is cached between passes, so there are no pages."""

from __future__ import annotations

import bisect
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orchestra_engine.completion import Chunk, Completion, Timings, Usage
from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.backend import RecordBackend
from orchestra_engine.local.records.canvas import RecordCanvas
from orchestra_engine.local.records.layout import Layout

MAX_BATCH = 64
"""The most jobs in a pass, since the kernels take at most this many adapters."""


@dataclass(frozen=True)
class LoadedSkill:
    layout: Layout
    embeddings: Floats
    prepared: Any
    """The adapter and head, as `RecordBackend.prepare` returned them."""


@dataclass(eq=False)
class RecordJob:
    canvas: RecordCanvas
    skill: LoadedSkill
    send: Callable[[Chunk | Exception], None]
    priority: int = 0
    show_canvas: bool = False
    cancelled: bool = False
    """Any thread may set this to cancel the job."""
    submitted: float = field(default_factory=time.perf_counter)
    started: float | None = None
    batch_sizes: list[int] = field(default_factory=list)

    def completion(self) -> Completion:
        """Returns the result. Its text is the canvas as JSON, for people; programs read `slots`."""
        canvas, passes, now = self.canvas, len(self.batch_sizes), time.perf_counter()
        started = self.started or now
        return Completion(
            text=json.dumps({cell.slot: cell.text for cell in canvas.cells()}, ensure_ascii=False),
            slots=canvas.readings(),
            embedding=canvas.embedding,
            usage=Usage(
                input_tokens=len(canvas.tokens), output_tokens=len(canvas.shown), passes=passes
            ),
            timings=Timings(
                queue=started - self.submitted,
                denoise=now - started,
                batch_size=sum(self.batch_sizes) / max(passes, 1),
            ),
        )


class RecordScheduler:
    def __init__(self, backend: RecordBackend, mask: int, max_batch: int) -> None:
        self._backend, self._mask, self._max_batch = backend, mask, min(max_batch, MAX_BATCH)
        self.waiting: list[RecordJob] = []
        """The queued jobs, ordered by priority and then by arrival."""
        self.running: list[RecordJob] = []
        """The jobs in the current pass."""

    def add(self, job: RecordJob) -> None:
        bisect.insort(self.waiting, job, key=lambda each: -each.priority)

    def step(self) -> None:
        self._admit()
        began, batch = time.perf_counter(), [*self.running]
        for job, outputs in zip(batch, self._run(batch), strict=True):
            if outputs is not None:
                job.started = job.started or began
                job.batch_sizes.append(len(batch))
                self._accept(job, outputs)
        self.waiting[:0], self.running = self.running, []

    def end(self, job: RecordJob, error: Exception | None = None) -> None:
        (self.running if job in self.running else self.waiting).remove(job)
        if error:
            job.send(error)

    def _admit(self) -> None:
        """Moves waiting jobs of the highest priority into the next pass, as far as they fit.

        Each position of a pass delays every job in it, so lower priorities never share the pass.
        """
        self.waiting = [job for job in self.waiting if not job.cancelled]
        rows = 0
        for job in self.waiting[: self._max_batch]:
            rows += job.canvas.positions
            is_lesser = job.priority < self.waiting[0].priority
            if self.running and (is_lesser or rows > self._backend.pass_rows):
                break
            self.running.append(job)
        del self.waiting[: len(self.running)]

    def _run(self, batch: list[RecordJob]) -> list[Floats | None]:
        try:
            canvases = [(self._embedded(job), job.skill.prepared) for job in batch]
            return [*self._backend.run(canvases)] if batch else []
        except Exception as error:
            if len(batch) == 1:
                self.end(batch[0], error)
                return [None]
        return [self._run([job])[0] for job in batch]  # find the job that caused it

    def _embedded(self, job: RecordJob) -> Floats:
        canvas, table = job.canvas, self._backend.embedding
        inputs = canvas.layout.inputs(canvas.tokens, canvas.settled, table, self._mask)
        for row, entry in zip(inputs.rows, inputs.entries, strict=True):
            np.add(inputs.fixed[row], job.skill.embeddings[entry], out=inputs.fixed[row])
        return inputs.fixed

    def _accept(self, job: RecordJob, outputs: Floats) -> None:
        try:
            job.canvas.accept(outputs)
            if job.show_canvas:
                job.send(Chunk(canvas=job.canvas.cells()))
            if job.canvas.is_finished:
                completion = job.completion()
                job.send(Chunk(text=completion.text, completion=completion))
                self.end(job)
        except Exception as error:
            self.end(job, error)
