"""Runs a relay on loopback: one port for each upstream, served from a thread of its own."""

from __future__ import annotations

import signal
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import TypeVar

import anyio
import uvicorn
from anyio.from_thread import start_blocking_portal

from orchestra.http.listening import listen, url_of
from orchestra.http.relay import IncomingRequest, Relay, RelayedRequest
from orchestra.http.upstream import Upstream
from orchestra_engine.errors import InputError

T = TypeVar("T")
_DRAIN_SECONDS = 5


class RelayServer:
    """A relay server on loopback. Add upstreams with `listen`, and then enter `serving`.

    `name` is what its error messages call it.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._listeners: list[socket.socket] = []
        self._upstreams: dict[int, Upstream] = {}

    def listen(self, upstream: Upstream, port: int = 0) -> str:
        """Opens a port for an upstream, and returns the local URL."""
        listener = listen("127.0.0.1", port, "Choose another.")
        port = listener.getsockname()[1]
        if upstream.host in (f"127.0.0.1:{port}", f"localhost:{port}"):
            listener.close()
            raise InputError(
                f"The upstream is the {self._name}'s own port, {port}. Name the provider."
            )
        self._listeners.append(listener)
        self._upstreams[port] = upstream
        return url_of("127.0.0.1", port)

    @asynccontextmanager
    async def serving(
        self, begin: Callable[[IncomingRequest], RelayedRequest]
    ) -> AsyncIterator[None]:
        """Serves requests inside the block. On exit, open requests get a few seconds to finish."""
        config = uvicorn.Config(
            Relay(self._name, self._upstreams, begin),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",  # its lines quote URLs, which may hold keys
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            # Long enough that we never close a connection just as a client sends on it.
            timeout_keep_alive=3600,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        server = _ServerWithoutSignals(config)
        async with AsyncExitStack() as stack:
            for upstream in self._upstreams.values():
                stack.push_async_callback(upstream.close)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(server.serve, self._listeners)
                yield
                server.should_exit = True


@contextmanager
def in_thread(serving: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Runs `serving` on another thread's event loop, leaving the main thread free for signals."""
    with start_blocking_portal() as portal:
        entered = portal.wrap_async_context_manager(serving)
        value = entered.__enter__()
        try:
            yield value
        finally:  # the caller's error is not handed to the task groups, which would wrap it
            entered.__exit__(None, None, None)


def wait_for_signal(announce: Callable[[], None]) -> None:
    """Waits for Ctrl-C or SIGTERM. `announce` is called once their handlers are installed."""
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.append(number))
    announce()
    while not received:  # a signal that lands on another thread would not end a longer wait
        time.sleep(0.05)


class _ServerWithoutSignals(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the CLI command: under `wrap`, Ctrl-C is meant for the client."""
        yield
