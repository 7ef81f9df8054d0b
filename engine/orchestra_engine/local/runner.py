"""The thread that runs the scheduler, so that no event loop waits for a pass."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Sequence
from typing import Any, Generic, Protocol, TypeVar

from orchestra_engine.errors import ModelError, OverloadedError
from orchestra_engine.local.fair_share import fair_share_of


class Scheduling(Protocol):
    """A scheduler that a `ModelRunner` can drive.

    Both lists hold jobs that have a `priority`, the most urgent first.
    """

    waiting: list[Any]
    running: list[Any]

    def add(self, job: Any) -> None: ...

    def step(self) -> None: ...

    def end(self, job: Any, error: Exception | None = None) -> None: ...


SchedulerT = TypeVar("SchedulerT", bound=Scheduling)


class ModelRunner(Generic[SchedulerT]):
    """Runs a scheduler on its own thread. Runners that share a `device` take turns on it."""

    def __init__(self, scheduler: SchedulerT, max_queue: int, device: str) -> None:
        self.scheduler, self._max_queue = scheduler, max_queue
        self._turns = fair_share_of(device)
        self._arrivals: list[object] = []
        self._closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="orchestra-engine", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # a thread inside torch aborts an interpreter that is exiting

    def submit(self, jobs: Sequence[object]) -> None:
        """Queues jobs. Those that are submitted together join the same pass, if there is room."""
        with self._changed:
            if self._closed:
                raise ModelError("The model is closed. Open a new one.")
            queued = len(self._arrivals) + len(self.scheduler.waiting)
            if queued + len(jobs) > self._max_queue:
                raise OverloadedError(
                    f"The engine's queue holds {queued} requests and its limit is "
                    f"{self._max_queue}. Retry when some have finished."
                )
            self._arrivals += jobs
            self._changed.notify()

    def close(self) -> None:
        """Ends every request with an error, and waits for the pass in progress."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()
        atexit.unregister(self.close)

    def _work(self) -> None:
        while self._take_arrivals():
            first = self.scheduler.running[:1] + self.scheduler.waiting[:1]
            try:
                with self._turns.take(self, max(job.priority for job in first)):
                    self.scheduler.step()
            except (
                Exception
            ) as error:  # the failure is not one request's, and none may be left waiting
                self._end_all(self.scheduler.running or self.scheduler.waiting[:1], error)
            if not self._is_busy:
                self._turns.leave(self)
        self._turns.leave(self)
        closed = ModelError("The model was closed before it answered. Keep it open until then.")
        self._end_all(self.scheduler.running + self.scheduler.waiting, closed)

    @property
    def _is_busy(self) -> bool:
        return bool(self.scheduler.waiting or self.scheduler.running)

    def _take_arrivals(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._arrivals or self._is_busy or self._closed)
            while self._arrivals:
                self.scheduler.add(self._arrivals.pop(0))
            return not self._closed

    def _end_all(self, jobs: list[Any], error: Exception) -> None:
        for job in list(jobs):
            self.scheduler.end(job, error)
