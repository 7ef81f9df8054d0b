"""Starts a process to teach each chore that is due, one at a time."""

from __future__ import annotations

import logging
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from orchestra.takeover.schedule import ENOUGH_SHARE, risk_of, shadow_start
from orchestra.takeover.store import MAX_ROWS, Chore, ChoreStore

POLL_SECONDS = 3.0
BURST = 1.03
"""Teaching waits while a chore's rows grow by more than this factor between polls."""
RETRY_SECONDS = 10.0
"""The wait after a failure. It doubles with each one."""
LOG = "teaching.log"

logger = logging.getLogger("orchestra")


def due_at(store: ChoreStore, chore: Chore, error_rate: float) -> int | None:
    """Returns the first row of a new skill's shadow test, or None if none is worth teaching yet."""
    if chore.is_paused or chore.is_relayed or chore.share_to_beat >= ENOUGH_SHARE:
        return None
    rows = store.row_ids(chore.id)
    untested = [row for row, is_sampled in rows if is_sampled and row > chore.tested_row]
    risk = risk_of(chore.sampled, chore.tested_at, error_rate)
    return shadow_start([row for row, _ in rows], untested, chore.trained, error_rate, risk)


class TeachingScheduler:
    def __init__(self, folder: Path, error_rate: float, backbone: str) -> None:
        self._folder, self.error_rate, self._backbone = folder, error_rate, backbone
        self._process: subprocess.Popen[bytes] | None = None
        self._chore, self._looked = "", 0.0
        self._sizes: dict[str, int] | None = None
        """The chores to poll, each with its number of rows at the last poll.

        None means all chores.
        """
        self._failures: dict[str, tuple[int, float]] = {}

    def note_growth(self, chores: Iterable[str]) -> None:
        if self._sizes is not None:
            self._sizes = dict.fromkeys(chores, 0) | self._sizes

    def tick(self, store: ChoreStore) -> None:
        if time.monotonic() - self._looked < POLL_SECONDS:
            return
        self._looked = time.monotonic()
        if self._sizes is None:
            self._sizes = {chore.id: 0 for chore in store.chores()}
        if self._process:
            chore = store.chore(self._chore)
            if self._process.poll() is None and chore and chore.work and not chore.is_paused:
                return
            self._collect(store)
        for id, before in [*self._sizes.items()]:
            size = self._sizes[id] = len(store.row_ids(id))
            is_backing_off = time.monotonic() < self._failures.get(id, (0, 0.0))[1]
            if is_backing_off or BURST * before < size < MAX_ROWS:
                continue
            del self._sizes[id]
            if (chore := store.chore(id)) and not chore.is_paused and self._start(store, chore):
                return

    def stop(self) -> int | None:
        """Stops the teaching process by closing its stdin, which makes it save its progress.

        Returns its exit status if it had already ended.
        """
        process, self._process = self._process, None
        if process is None:
            return None
        status = process.poll()
        try:
            process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        return status

    def _collect(self, store: ChoreStore) -> None:
        self.note_growth([self._chore])
        if not (status := self.stop()):
            self._failures.pop(self._chore, None)
            return
        count = self._failures.get(self._chore, (0, 0.0))[0]
        self._failures[self._chore] = (
            count + 1,
            time.monotonic() + RETRY_SECONDS * 2 ** min(count, 9),
        )
        note = f"Teaching ended with status {status}, and will be tried again. See {LOG}."
        store.update(self._chore, note=note)
        logger.warning("The chore %s: %s", self._chore, note)

    def _start(self, store: ChoreStore, chore: Chore) -> bool:
        if (start := chore.shadow_start or due_at(store, chore, self.error_rate)) is None:
            return False
        store.update(chore.id, work="teaching", shadow_start=start)
        logger.warning("The chore %s is being taught.", chore.id)
        command = [sys.executable, "-P", "-m", "orchestra.takeover.teacher", str(self._folder)]
        command += [chore.id, str(self.error_rate), self._backbone]
        with (self._folder / LOG).open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0
            )
        self._chore = chore.id
        return True
