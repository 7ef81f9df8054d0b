"""Starts answering at once, loads the backend meanwhile, and drains requests on a signal."""

from __future__ import annotations

import asyncio
import socket
import sys
from collections.abc import Callable
from types import FrameType

import anyio
import uvicorn

from orchestra.http.listening import url_of
from orchestra.server.app import create_app
from orchestra.server.options import Access
from orchestra.server.service import Service
from orchestra.tracing.store import TraceStore

_CLOSE_SECONDS = 3
# Longer than clients and load balancers keep an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75


class _DrainingServer(uvicorn.Server):
    """A uvicorn server that calls `on_signal` on a signal, and does not shut down by itself.

    Otherwise uvicorn would close the port while replicas still send it spans.
    """

    def __init__(self, config: uvicorn.Config, on_signal: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_signal = on_signal
        self._loop = asyncio.get_running_loop()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._loop.call_soon_threadsafe(self._on_signal)


async def serve(
    listener: socket.socket,
    service: Service | None,
    store: TraceStore,
    access: Access,
    stop: anyio.Event | None = None,
) -> None:
    """Serves until SIGTERM, Ctrl-C or `stop`, then drains. A second signal cuts the drain short."""
    stopping = stop or anyio.Event()
    url = url_of(*listener.getsockname()[:2])
    failure: Exception | None = None

    def on_signal() -> None:
        if stopping.is_set() and service is not None:
            service.abort()
        stopping.set()

    async def start(service: Service) -> None:
        nonlocal failure
        try:
            await service.start()
            _say(f"Ready. The API is at {url}/v1 and the dashboard at {url}/")
        except Exception as error:
            failure = error
            stopping.set()
        else:
            await service.backend.keep_recovering()

    config = uvicorn.Config(
        create_app(service, store, access),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_CLOSE_SECONDS,
    )
    server = _DrainingServer(config, on_signal)
    async with anyio.create_task_group() as group:
        group.start_soon(server.serve, [listener])
        if service is None:
            _say(f"The dashboard of {store.path} is at {url}/")
            await stopping.wait()
        else:
            _say(f"Listening on {url}, and loading.")
            async with anyio.create_task_group() as loading:
                loading.start_soon(start, service)
                await stopping.wait()
                loading.cancel_scope.cancel()
            if failure is None:
                _say("Stopping, once the open requests are answered.")
            await service.drain()
            await service.backend.aclose()
        server.should_exit = True
    if failure is not None:
        raise failure


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
