"""Continuous batching: chooses the requests and cache pages of each pass. It touches no tensor."""

from __future__ import annotations

import bisect
import time
from collections.abc import Iterator
from contextlib import contextmanager

from orchestra_engine.local.canvas import Family
from orchestra_engine.local.fair_share import LOW_PRIORITY_SLOWDOWN
from orchestra_engine.local.job import Job
from orchestra_engine.local.pages import PagePool
from orchestra_engine.local.passes import PAGE, Backend, Picks, Segment


class Scheduler:
    def __init__(self, backend: Backend, family: Family, max_batch: int) -> None:
        self._backend, self._family, self._max_batch = backend, family, max_batch
        self.pool = PagePool(backend.page_count)
        # Both are ordered by priority, then by arrival.
        self.waiting: list[Job] = []
        self.running: list[Job] = []

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    def add(self, job: Job) -> None:
        bisect.insort(self.waiting, job, key=_rank)

    def step(self) -> None:
        for job in self.waiting + self.running:
            if job.cancelled or job.canvas.finish:  # finished: all of its output was pinned
                self.end(job)
        self._admit()
        began = time.perf_counter()
        batch = self._plan()
        for (job, segment), picks in zip(batch, self._run(batch), strict=True):
            if picks is not None:
                job.count_pass(began, len(batch), read=bool(segment.reads))
                with self._isolating_failure(job):
                    self._accept(job, segment, picks)

    def end(self, job: Job, error: Exception | None = None) -> None:
        (self.running if job in self.running else self.waiting).remove(job)
        self._release(job)
        job.canvas.close()
        job.ended(error)

    def _admit(self) -> None:
        """Starts waiting jobs while they fit, preempting running jobs of a lower priority.

        A request gets all the pages that it may need, so none runs out half-way.
        """
        while self.waiting:
            job = self.waiting[0]
            self._reuse_prefix(job)
            missing = job.pages_needed - len(job.pages)
            if missing <= self.pool.available and len(self.running) < self._max_batch:
                job.pages += self.pool.take(missing)
                bisect.insort(self.running, self.waiting.pop(0), key=_rank)
                continue
            self._release(job)
            if not self.running or self.running[-1].priority >= job.priority:
                return
            paused = self.running.pop()  # it will find most of its pages again in the prefix cache
            self._release(paused)
            bisect.insort_left(self.waiting, paused, key=_rank)

    def _plan(self) -> list[tuple[Job, Segment]]:
        budget = self._backend.pass_tokens
        chunks, ready, claimed = [], [], set()
        for job in self.running:
            if job.tokens_to_prefill >= PAGE:
                self._reuse_prefix(job)
            if job.tokens_to_prefill < PAGE or (job.passes and job.tokens_to_prefill <= 4 * PAGE):
                ready.append(job)  # decoding, or about to: a prefill never delays it
                continue
            if job.priority < self.running[0].priority:
                budget = min(budget, self._backend.pass_tokens // LOW_PRIORITY_SLOWDOWN)
            key = job.page_key(job.canvas.cached // PAGE)
            if key in claimed or budget <= 0:
                continue  # another request is reading the same prefix, or the pass is full
            claimed.add(key)
            if job.tokens_to_prefill <= budget:
                ready.append(job)
            else:
                chunks.append((job, job.canvas.chunk(budget)))
            budget -= job.tokens_to_prefill
        prompt_rows = sum(len(segment.tokens) for _, segment in chunks)
        self._family.draft([job.canvas for job in ready], prompt_rows)
        batch = []
        for job in ready:
            with self._isolating_failure(job):
                batch.append((job, job.canvas.segment()))
        for job, segment in batch + chunks:
            segment.pages, segment.adapter = job.pages, job.canvas.task.adapter
        return batch + chunks

    def _run(self, batch: list[tuple[Job, Segment]]) -> list[Picks | None]:
        try:
            return [*self._backend.run([segment for _, segment in batch])] if batch else []
        except Exception as error:
            if len(batch) == 1:
                self.end(batch[0][0], error)
                return [None]
        return [self._run([one])[0] for one in batch]  # find the request that caused it

    def _accept(self, job: Job, segment: Segment, picks: Picks) -> None:
        canvas = job.canvas
        if segment.reads:
            canvas.accept(picks)
            job.progressed()
        else:
            canvas.cached += len(segment.tokens)
        while job.published < min(canvas.cached, canvas.prefillable) // PAGE:
            self.pool.publish(job.pages[job.published], job.page_key(job.published))
            job.published += 1
        if canvas.finish:
            self.end(job)

    def _reuse_prefix(self, job: Job) -> None:
        canvas, index = job.canvas, job.published
        while (index + 1) * PAGE <= canvas.prefillable:
            page = self.pool.share(job.page_key(index))
            if page is None:
                break
            self.pool.release(job.pages[index : index + 1])
            job.pages[index : index + 1] = [page]
            index += 1
        if index * PAGE > canvas.cached:
            job.reused += 0 if job.passes else index * PAGE - canvas.cached
            canvas.cached = index * PAGE
        job.published = index

    def _release(self, job: Job) -> None:
        self.pool.release(job.pages)
        if not job.canvas.finish:
            job.canvas.cached = 0
            job.reused = job.reused if job.passes else 0
        job.pages, job.published = [], 0

    @contextmanager
    def _isolating_failure(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.end(job, error)


def _rank(job: Job) -> int:
    return -job.priority
