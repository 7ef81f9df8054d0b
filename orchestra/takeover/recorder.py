"""The thread that keeps the store: it records calls, watches live skills and starts teaching.

Nothing on a request's path waits for it, so a full disk or a damaged file costs only recordings.
"""

from __future__ import annotations

import json
import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from orchestra.takeover.calls import ChoreCall, Decision, ProviderReply
from orchestra.takeover.finder import ChoreFinder, Chores, Forwarded, by_prompt, chore_of
from orchestra.takeover.monitor import Monitor
from orchestra.takeover.store import FILE, Chore, ChoreStore
from orchestra.takeover.teachers import TeachingScheduler
from orchestra_agents.skills.shorthand import agree

MAX_QUEUED = 2000
TICK_SECONDS = 0.05
TIDY_SECONDS = 60.0
RETRY_SECONDS = 5.0

logger = logging.getLogger("orchestra")


@dataclass(frozen=True)
class CallEnded:
    call: ChoreCall
    decision: Decision
    read_reply: Callable[[], ProviderReply | None] | None = None
    """Reads the provider's reply, giving None if it is unreadable. None for a local answer."""


@dataclass(frozen=True)
class SkillBroken:
    """A live skill that cannot be loaded or run."""

    chore: str
    reason: str


class Recorder:
    def __init__(
        self, folder: Path, teachers: TeachingScheduler, keep_days: float, shadow: bool
    ) -> None:
        self._folder, self._teachers = folder, teachers
        self._keep_days, self._shadow = keep_days, shadow
        self.chores: Chores = {}
        """Any thread may read this and `monitors`. Both are empty while the store is failing."""
        self.monitors: dict[tuple[str, int], Monitor] = {}
        """The monitors, by chore and generation. A skill answers only while it has one."""
        self._demoted: set[tuple[str, int]] = set()
        self._queue: queue.Queue[CallEnded | SkillBroken] = queue.Queue(MAX_QUEUED)
        self._finder, self._closed = ChoreFinder(), threading.Event()
        self._store: ChoreStore | None = None
        self._changes, self._tidied, self._fault = -1, 0.0, ""
        self._has_started = False
        self._guarded(self._open)
        self._has_started = True
        self._thread = threading.Thread(target=self._work, name="orchestra-takeover", daemon=True)
        self._thread.start()

    @property
    def is_behind(self) -> bool:
        """Whether the queue is over half full. An audit might then be lost, so all is forwarded."""
        return self._queue.qsize() > MAX_QUEUED // 2

    def notify(self, event: CallEnded | SkillBroken) -> None:
        with suppress(queue.Full):
            self._queue.put_nowait(event)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _work(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closed.wait(TICK_SECONDS if self._store else RETRY_SECONDS)
            events = [self._queue.get() for _ in range(self._queue.qsize())]
            self._guarded(lambda: self._tick(events))  # noqa: B023
        self._teachers.stop()
        if self._store:
            self._store.close()

    def _guarded(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:
            if self._store:
                self._store.close()
            self._store, self.chores, self.monitors, self._changes = None, {}, {}, -1
            if type(error) is sqlite3.DatabaseError:  # corruption; subclasses mean locks or disks
                self._set_aside()
            if self._fault != (fault := f"{type(error).__name__}: {error}"):
                logger.warning("Calls are only relayed while %s fails (%s).", self._folder, fault)
            self._fault = fault

    def _set_aside(self) -> None:
        self._teachers.stop()
        for ending in ("", "-wal", "-shm"):
            with suppress(OSError):
                (self._folder / f"{FILE}{ending}").replace(self._folder / f"{FILE}.damaged{ending}")

    def _open(self) -> ChoreStore:
        store = self._store = self._store or ChoreStore(self._folder)
        if self._changes != (changes := store.outside_changes):
            self._changes = changes
            self._refresh(store)
        return store

    def _tick(self, events: list[CallEnded | SkillBroken]) -> None:
        store = self._open()
        if events:
            with store.transaction():
                self._open()  # a chore may have been forgotten before the lock was ours
                seen = {self._take(store, event) for event in events}
                for id in filter(None, seen):
                    store.update(id, seen_at=time.time())
                for (id, generation), monitor in self.monitors.items():
                    if id in seen:
                        store.save_monitor(id, generation, json.dumps(asdict(monitor)))
            self._teachers.note_growth(filter(None, seen))
        if time.monotonic() - self._tidied > TIDY_SECONDS:
            self._tidied = time.monotonic()
            store.tidy(self._keep_days)
            self._refresh(store)
        if not self._closed.is_set():
            self._teachers.tick(store)

    def _refresh(self, store: ChoreStore) -> None:
        monitors = {}
        for chore in store.chores():
            if chore.is_shadowed != self._shadow:
                store.update(chore.id, is_shadowed=self._shadow)
            if not chore.generation:
                continue
            if (key := (chore.id, chore.generation)) in self._demoted:
                self._demote(store, chore, "It was demoted.")
            elif chore.error_rate > self._teachers.error_rate:
                self._demote(store, chore, "A lower error rate is now asked for.")
            else:
                saved = {"error_rate": chore.error_rate, "share_sure": chore.share_sure}
                saved = json.loads(chore.monitor_json or "null") or saved
                if key not in self.monitors and self._has_started and not self._shadow:
                    logger.warning("The chore %s is live.", chore.id)
                monitors[key] = self.monitors.get(key) or Monitor(**saved)
        self.chores, self.monitors = by_prompt(store.chores()), monitors

    def _take(self, store: ChoreStore, event: CallEnded | SkillBroken) -> str | None:
        """Handles one event, and returns the id of the known chore that its call belongs to."""
        if isinstance(event, SkillBroken):
            if (chore := store.chore(event.chore)) and chore.generation:
                self._demote(store, chore, f"Its skill failed. {event.reason}")
            return None
        reply = event.read_reply() if event.read_reply else None
        if (found := chore_of(self.chores, event.call)) is None:
            placed = reply and self._finder.place(
                store, Forwarded(event.call, event.decision, reply)
            )
            if placed:
                self._refresh(store)
            for each in placed or ():
                self._take(store, CallEnded(each.call, each.decision, lambda r=each.reply: r))  # type: ignore[misc]
            return None
        (chore, text), decision = found, event.decision
        is_learning = not (chore.is_paused or chore.is_relayed)
        if not event.read_reply:
            store.count(chore, answered=1, local_seconds=decision.seconds)
        elif reply:
            priced = {"priced": reply.dollars is not None, "dollars": reply.dollars or 0}
            store.count(chore, forwarded=1, forwarded_seconds=reply.seconds, **priced)
        if reply and is_learning:
            answer = json.dumps(reply.value) if reply.is_usable else None
            local = json.dumps(decision.value) if decision.is_sure else None
            store.record(chore.id, text, answer, local, decision.is_sampled)
        if decision.chore == chore.id:
            self._monitor(store, chore, text, decision, reply)
        if is_learning and self._finder.watch(store, chore, text):
            self._refresh(store)
        return chore.id

    def _monitor(
        self,
        store: ChoreStore,
        chore: Chore,
        text: str,
        decision: Decision,
        reply: ProviderReply | None,
    ) -> None:
        if (monitor := self.monitors.get((chore.id, decision.generation))) is None:
            return
        had_drifted = monitor.has_drifted
        monitor.note_attempt(decision.is_sure)
        if decision.is_sure and reply:
            differed = not (reply.is_usable and agree(decision.value, reply.value))
            monitor.note_audit(differed)
            store.count(chore, audited=1, differed=differed)
            if differed:
                answer = json.dumps(reply.value) if reply.is_usable else None
                store.add_disagreement(chore.id, text, answer, json.dumps(decision.value))
        if monitor.disagrees:
            store.drop_rows(chore.id)  # they would teach the old answers again
            self._demote(store, chore, "Its audits disagreed with the provider too often.")
        elif monitor.has_drifted != had_drifted:
            news = "is only shadowed while its inputs drift" if monitor.has_drifted else "is live"
            logger.warning("The chore %s %s.", chore.id, news)

    def _demote(self, store: ChoreStore, chore: Chore, reason: str) -> None:
        """Takes a chore's skill out of service: in memory first, since the store may fail.

        Only rows that are recorded later can be used in the next skill's shadow test.
        """
        self._demoted.add(key := (chore.id, chore.generation))
        self.monitors = {own: each for own, each in self.monitors.items() if own != key}
        newest = max((row for row, _ in store.row_ids(chore.id)), default=chore.tested_row)
        cleared = dict.fromkeys(["monitor_json", "work", "shadow_start"])
        store.update(chore.id, generation=0, trained=0, tested_row=newest, note=reason, **cleared)
        self.chores = by_prompt(store.chores())
        logger.warning("The chore %s is no longer answered here. %s", chore.id, reason)
