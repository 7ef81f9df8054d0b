"""The thread that turns the scheduler, so that no event loop waits for a pass."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Sequence

from orchestra_engine.errors import ModelError, OverloadedError
from orchestra_engine.local.job import Job
from orchestra_engine.local.scheduler import Scheduler


class Runner:
    def __init__(self, scheduler: Scheduler, max_queue: int) -> None:
        self.scheduler, self._max_queue = scheduler, max_queue
        self._arrivals: list[Job] = []
        self._closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="orchestra-engine", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # a thread inside torch aborts an interpreter that is exiting

    def submit(self, jobs: Sequence[Job]) -> None:
        """They join the same pass, room allowing."""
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
            try:
                self.scheduler.step()
            except Exception as error:  # no one request is to blame, and none may hang
                self._end_all(self.scheduler.running or self.scheduler.waiting[:1], error)
        closed = ModelError("The model was closed before it answered. Keep it open until then.")
        self._end_all(self.scheduler.running + self.scheduler.waiting, closed)

    def _take_arrivals(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._arrivals or self.scheduler.busy or self._closed)
            while self._arrivals:
                self.scheduler.add(self._arrivals.pop(0))
            return not self._closed

    def _end_all(self, jobs: list[Job], error: Exception) -> None:
        for job in list(jobs):
            self.scheduler.end(job, error)
