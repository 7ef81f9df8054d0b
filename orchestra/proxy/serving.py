"""Puts the proxy together, and runs it on loopback."""

from __future__ import annotations

import gc
import logging
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import anyio
import uvicorn
from anyio import to_thread
from anyio.from_thread import start_blocking_portal

from orchestra.proxy.exchange import Exchange, Totals
from orchestra.proxy.lookahead import Lookahead
from orchestra.proxy.planner import Planner, Policy
from orchestra.proxy.relay import Relay
from orchestra.proxy.state import KEEP_DAYS, State
from orchestra.proxy.upstream import Upstream
from orchestra.tracing.telemetry import Telemetry
from orchestra_engine.errors import InputError
from orchestra_engine.settings import read_settings

logger = logging.getLogger(__name__)

_DRAIN_SECONDS = 5


class Proxy:
    """Give it upstreams with `listen`, and then enter `running`."""

    def __init__(
        self,
        policy: Policy,
        folder: Path | None = None,
        *,
        keep_days: float = KEEP_DAYS,
        model: str = "none",
    ) -> None:
        self.policy, self.totals = policy, Totals()
        self.state = State(folder or read_settings().data_dir / "proxy", keep_days)
        self._model = model
        self._telemetry = Telemetry(None, None, capture_content=False)
        self.traces = self._telemetry.keep_runs(folder and self.state.folder / "traces.db")
        self._listeners: list[socket.socket] = []
        self._upstreams: dict[int, Upstream] = {}

    def listen(self, upstream: Upstream, port: int = 0) -> str:
        """Gives the URL that stands for the upstream's."""
        try:
            listener = socket.create_server(("127.0.0.1", port), backlog=512)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise InputError(f"Cannot listen on port {port}: {cause}. Choose another.") from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        if upstream.host in (f"127.0.0.1:{port}", f"localhost:{port}"):
            listener.close()
            raise InputError(f"The upstream is the proxy's own port, {port}. Name the provider.")
        self._listeners.append(listener)
        self._upstreams[port] = upstream
        return f"http://127.0.0.1:{port}"

    @contextmanager
    def running(self) -> Iterator[Planner]:
        """Serves from another thread. On leaving, open requests get a few seconds to end."""
        with start_blocking_portal() as portal:
            serving = portal.wrap_async_context_manager(self._serving())
            planner = serving.__enter__()
            try:
                yield planner
            finally:  # the caller's error is not handed to the task groups, which would wrap it
                serving.__exit__(None, None, None)

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[Planner]:
        async with AsyncExitStack() as stack:
            stack.callback(self.state.close)
            stack.callback(self._telemetry.close)
            stack.enter_context(_prompt_interpreter())
            for upstream in self._upstreams.values():
                stack.push_async_callback(upstream.close)
            runner = None
            if self._model != "none":
                from orchestra.runtime import Orchestra

                runner = Orchestra(self._model, "none", encoders=False, store=self.traces)
                await stack.enter_async_context(runner)
            background = anyio.create_task_group()
            planner = Planner(self.state, self.policy, Lookahead(self.state, background, runner))
            server = self._server(planner)
            async with background:
                background.start_soon(self._expire)
                async with anyio.create_task_group() as serving:
                    serving.start_soon(server.serve, self._listeners)
                    yield planner
                    server.should_exit = True
                background.cancel_scope.cancel()

    def _server(self, planner: Planner) -> uvicorn.Server:
        relay = Relay(self._upstreams, partial(Exchange, planner, self._telemetry, self.totals))
        config = uvicorn.Config(
            relay,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",  # its lines quote URLs, which may hold keys
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=3600,  # so that it is never we who close as a client sends
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        return _Server(config)

    async def _expire(self) -> None:
        while True:
            try:
                await to_thread.run_sync(self.state.expire)
            except Exception as error:
                logger.warning("Old state was not deleted: %s", error)
            await anyio.sleep(3600)


@contextmanager
def _prompt_interpreter() -> Iterator[None]:
    """By default a request waits 5 ms, many times over, for a compaction that is being prepared,
    and its thousands of new objects set off collections of all that was ever imported."""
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


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's to handle: under `wrap`, Ctrl-C is meant for the client."""
        yield


def summary(totals: Totals) -> list[str]:
    bill, events = totals.bill, totals.events.items()
    lines = [text if count == 1 else f"{text} ({count} times)" for text, count in events]
    if not totals.requests:
        return [*lines, "No request for a model was answered through the proxy; nothing was saved."]
    sent = f"{_plural(totals.requests, 'request')}, {_plural(totals.compactions, 'compaction')}"
    if (bill.tokens, bill.cost) == (bill.plain_tokens, bill.plain_cost):
        return [*lines, f"{sent}: {bill.tokens:,} tokens sent unchanged, none saved."]
    saved = 1 - bill.cost / bill.plain_cost
    verdict = f"saved {saved:.0%}" if saved >= 0 else f"lost {-saved:.1%}"
    return [
        *lines,
        f"{sent}: {bill.tokens:,} tokens sent in place of {bill.plain_tokens:,}. "
        f"Net of the cache, that {verdict} of the cost.",
    ]


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
