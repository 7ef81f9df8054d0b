"""Runs tasks through an engine's scheduler, in tokens and on the test's own thread."""

from orchestra_engine.local.canvas import Task
from orchestra_engine.local.job import Job
from orchestra_engine.local.scheduler import Scheduler


class Probe(Job):
    error = None

    def progressed(self):
        pass

    def ended(self, error):
        self.error = error

    @property
    def output(self):
        assert self.error is None, repr(self.error)
        return self.canvas.tokens[len(self.canvas.task.prompt) :]


class Driver:
    """Stands in for the backend too, to keep every pass."""

    def __init__(self, engine, max_batch=32):
        self.engine, self.passes = engine, []
        self.page_count, self.pass_tokens = engine.backend.page_count, 48
        self.scheduler = Scheduler(self, engine.family, max_batch)

    def run(self, segments):
        picks = self.engine.backend.run(segments)
        self.passes.append(list(zip(segments, picks, strict=True)))
        return picks

    def add(self, prompt, max_tokens, priority=0, **fields):
        fields.setdefault("stop_tokens", self.engine.chat.stop_tokens)
        task = Task(prompt=prompt, max_tokens=max_tokens, **fields)
        job = Probe(self.engine.family.start(task), priority)
        job.canvas.pin_opening()
        self.scheduler.add(job)
        return job

    def finish(self):
        for _ in range(2000):
            self.scheduler.step()
            if not self.scheduler.busy:
                assert self.scheduler.pool.available == self.page_count
                return
        raise AssertionError("The scheduler is still busy.")

    def alone(self, prompt, max_tokens, **fields):
        job = self.add(prompt, max_tokens, **fields)
        self.finish()
        return job
