"""Puts the proxy together, and runs it on loopback."""

from __future__ import annotations

import gc
import logging
import sqlite3
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from orchestra.http.serving import RelayServer, in_thread
from orchestra.proxy.exchange import CompactingRequest, Shared
from orchestra.proxy.totals import Totals
from orchestra.tracing.telemetry import Telemetry
from orchestra_agents.coding.session import FolderStore, Policy, PriceList, Session
from orchestra_agents.coding.session.folder_store import KEEP_DAYS
from orchestra_agents.coding.session.lookahead import PendingCompaction
from orchestra_agents.coding.session.prices import DEFAULT_MODEL, listed_prices
from orchestra_engine.settings import read_settings

logger = logging.getLogger(__name__)

DEADLINE_SECONDS = 10.0
"""The time that a compaction may take. Claude Code reports a stall after 20 seconds."""


def default_folder() -> Path:
    return read_settings().data_dir / "proxy"


class Proxy:
    """The compacting proxy. Add upstreams with `listen`, and then enter `running`."""

    def __init__(
        self,
        policy: Policy,
        folder: Path | None = None,
        *,
        keep_days: float = KEEP_DAYS,
        model: str = "none",
        prices: PriceList | None = None,
    ) -> None:
        self.totals = Totals()
        self.state = FolderStore(folder or default_folder(), keep_days, self.totals.warn)
        policy = replace(policy, deadline=policy.deadline or DEADLINE_SECONDS)
        self.session = Session(self.state, policy, prices)
        self._model, self._server = model, RelayServer("proxy")
        self.listen = self._server.listen
        self._telemetry = Telemetry(None, None, capture_content=False)
        self.traces = self._telemetry.keep_runs(folder and self.state.folder / "traces.db")

    def running(self) -> AbstractContextManager[None]:
        """Serves from another thread. On leaving, open requests get a few seconds to end."""
        return in_thread(self._serving())

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        # Load the look-ahead and the prices first, so that no request has to wait for them.
        lookahead = self.session.lookahead
        listed_prices(DEFAULT_MODEL)
        async with AsyncExitStack() as stack:
            stack.callback(self.state.close)
            stack.callback(self._read_bills)
            stack.callback(lookahead.close)
            stack.callback(self._telemetry.close)
            stack.enter_context(_tune_interpreter())
            runner = None
            if self._model != "none":
                from orchestra.runtime import Orchestra

                runner = Orchestra(self._model, "none", encoders=False, store=self.traces)
                await stack.enter_async_context(runner)

            def write_notes(draft: PendingCompaction) -> None:
                if runner is not None:
                    background.start_soon(lookahead.write_notes, draft, runner)

            shared = Shared(self.session, self.state, self._telemetry, self.totals, write_notes)
            async with anyio.create_task_group() as background:
                background.start_soon(self._expire)
                async with self._server.serving(partial(CompactingRequest, shared)):
                    yield
                background.cancel_scope.cancel()

    def _read_bills(self) -> None:
        if self.session.policy.holdout:
            with suppress(sqlite3.Error):
                self.totals.billed = self.state.bills(False), self.state.bills(True)

    async def _expire(self) -> None:
        while True:
            try:
                await to_thread.run_sync(self.state.expire)
            except Exception as error:
                logger.warning("Old state was not deleted: %s", error)
            await anyio.sleep(3600)


@contextmanager
def _tune_interpreter() -> Iterator[None]:
    """Tunes thread switching and the garbage collector for low latency.

    By default a request waits 5 ms for the interpreter lock, many times over, while a compaction is
    being prepared. Its thousands of new objects also set off collections that scan all that was
    ever imported.
    """
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(0.0005)
    gc.set_threshold(20_000)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)
