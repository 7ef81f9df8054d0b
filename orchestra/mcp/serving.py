"""Serves a toolset over stdio or streamable HTTP."""

from __future__ import annotations

import signal
import socket
from collections.abc import Awaitable, Callable

import anyio
import uvicorn
from mcp.server.lowlevel import NotificationOptions
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestra.mcp.sdk import MAX_MESSAGE_BYTES, new_server, supported_options
from orchestra.mcp.toolset import Toolset

PATH = "/mcp"
_CLOSE_SECONDS = 3


async def serve_stdio(toolset: Toolset) -> None:
    """Serves a toolset over stdio until the client closes stdin."""
    server, changes = new_server(toolset), NotificationOptions(tools_changed=True)

    async def serve() -> None:
        async with stdio_server() as (read, write):
            await server.run(read, write, server.create_initialization_options(changes))

    await _until_done_or_signalled(toolset, serve)


async def serve_http(
    toolset: Toolset, listener: socket.socket, guard: Callable[[ASGIApp], ASGIApp]
) -> None:
    """Serves a toolset over HTTP until SIGTERM or Ctrl-C.

    `guard` is middleware that checks the Host, the Origin and the API key.
    """
    limit = supported_options(StreamableHTTPSessionManager, max_request_body_size=MAX_MESSAGE_BYTES)
    sessions = StreamableHTTPSessionManager(new_server(toolset), stateless=True, **limit)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].rstrip("/") == PATH:
            await sessions.handle_request(scope, receive, send)
        else:
            await PlainTextResponse(f"The MCP server is at {PATH}.", 404)(scope, receive, send)

    config = uvicorn.Config(
        guard(app),
        log_config=None,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_CLOSE_SECONDS,
    )

    async def serve() -> None:
        async with sessions.run():
            await uvicorn.Server(config).serve([listener])

    await _until_done_or_signalled(toolset, serve)


async def _until_done_or_signalled(toolset: Toolset, serve: Callable[[], Awaitable[None]]) -> None:
    """Runs `serve` until it returns or a signal arrives.

    On a signal the toolset is closed first, which stops the servers that it started.
    """
    waiting, received = anyio.CancelScope(), None

    async def serve_and_stop() -> None:
        await serve()
        waiting.cancel()

    names = [name for name in ("SIGTERM", "SIGINT", "SIGHUP") if hasattr(signal, name)]
    with anyio.open_signal_receiver(*(getattr(signal, name) for name in names)) as signals:
        async with anyio.create_task_group() as group:
            async with toolset.running():
                group.start_soon(serve_and_stop)
                with waiting:
                    received = await anext(signals)
            if received is not None:  # a read of stdin cannot be cancelled
                signal.signal(received, signal.SIG_DFL)
                signal.raise_signal(received)
