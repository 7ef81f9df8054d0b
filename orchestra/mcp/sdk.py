"""Wraps both major versions of the official MCP SDK in an interface of plain protocol JSON.

Version 2 renamed most of the SDK, and other packages in a user's environment often need version 1.
"""

from __future__ import annotations

import errno
import inspect
import os
import shutil
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mcp
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.lowlevel import Server

from orchestra.mcp.config import ServerEntry
from orchestra.mcp.toolset import Json, Progress, Toolset, logger

IS_VERSION_1 = not hasattr(mcp, "Client")
MAX_MESSAGE_BYTES = 32 * 2**20
_SESSION_LOST_CODE = 32600
_SUPERVISOR = Path(__file__).with_name("supervisor.py")

Streams = tuple[Any, Any]


def new_server(toolset: Toolset) -> Server[Any]:
    """Builds an SDK server for a toolset.

    When the tool list changes, each client is notified as its protocol version defines.
    """
    sessions: deque[Any] = deque(maxlen=1)
    subscriptions = None if IS_VERSION_1 else import_module("mcp.server.subscriptions")
    bus = subscriptions and subscriptions.InMemorySubscriptionBus()

    async def list_tools(context: Any, *request: Any) -> Any:
        tools = await toolset.listing()
        sessions.append(context.session)
        return types.ListToolsResult.model_validate({"tools": tools})

    async def call_tool(context: Any, params: Any) -> Any:
        result = await toolset.call(params.name, params.arguments or {}, _progress_of(context))
        return types.CallToolResult.model_validate(result)

    async def announce() -> None:
        if subscriptions and bus:
            await bus.publish(subscriptions.ToolsListChanged())
        for session in sessions:
            with suppress(Exception):  # its client may be gone
                await session.send_tool_list_changed()

    toolset.announce = announce
    about: Json = {"version": version("orchestra-dllm"), "instructions": toolset.instructions}
    if subscriptions:
        about["on_subscriptions_listen"] = subscriptions.ListenHandler(bus)
        return Server("orchestra", **about, on_list_tools=list_tools, on_call_tool=call_tool)
    server: Any = Server("orchestra", **about)
    server.request_handlers[types.ListToolsRequest] = lambda _: list_tools(server.request_context)
    server.request_handlers[types.CallToolRequest] = lambda request: call_tool(
        server.request_context, request.params
    )
    return server  # type: ignore[no-any-return]


def _progress_of(context: Any) -> Progress:
    async def report(progress: float, total: float | None, message: str | None) -> None:
        if not IS_VERSION_1:
            await context.session.report_progress(progress, total, message)
        elif (token := getattr(context.meta, "progressToken", None)) is not None:
            send = context.session.send_progress_notification
            await send(token, progress, total, message, context.request_id)

    return report


@asynccontextmanager
async def open_streams(entry: ServerEntry) -> AsyncIterator[Streams]:
    """Starts a stdio server or connects to a remote one, and yields its read and write streams."""
    if entry.command is not None:
        launch = entry.model_dump(include={"command", "args", "env", "cwd"})
        if os.name == "posix":  # on Windows, the SDK's job object takes the children with it
            _check_program(entry.command, entry)
            supervised = ["-I", "-S", str(_SUPERVISOR), entry.command, *entry.args]
            launch |= {"command": sys.executable, "args": supervised}
        async with stdio_client(StdioServerParameters(**launch)) as streams:
            yield streams
    elif entry.type == "sse":
        options = supported_options(
            sse_client, max_sse_event_size=MAX_MESSAGE_BYTES, sse_read_timeout=None
        )
        async with sse_client(str(entry.url), entry.headers, **options) as streams:
            yield streams
    else:
        http = import_module("httpx" if IS_VERSION_1 else "httpx2")
        options = supported_options(streamable_http_client, max_sse_event_size=MAX_MESSAGE_BYTES)
        async with (
            http.AsyncClient(headers=entry.headers, timeout=None) as client,
            streamable_http_client(str(entry.url), http_client=client, **options) as streams,
        ):
            yield streams[0], streams[1]


def _check_program(command: str, entry: ServerEntry) -> None:
    program = os.path.join(entry.cwd or "", command) if "/" in command else command
    if shutil.which(program, path=entry.env.get("PATH")) is None:
        raise FileNotFoundError(errno.ENOENT, "No such program", command)


def repair_listing(message: Any, server: str) -> None:
    """Repairs or drops the malformed tools in a `tools/list` reply, in place.

    Otherwise the SDK would reject the whole list because of one tool.
    """
    reply = getattr(message, "message", None)
    result = getattr(getattr(reply, "root", reply), "result", None)
    if not isinstance(result, dict) or "content" in result or type(result.get("tools")) is not list:
        return
    listed, result["tools"] = result["tools"], []
    for tool in listed:
        try:
            schema = {"type": "object"} | (tool.get("inputSchema") or {})
            mended = tool | {"inputSchema": schema, "outputSchema": None}
            types.Tool.model_validate(mended)
            if schema["type"] != "object":
                raise ValueError
            result["tools"].append({k: v for k, v in mended.items() if v is not None})
        except (ValueError, TypeError, AttributeError):
            logger.warning("The MCP server %r lists a malformed tool: %.80r", server, tool)


def is_session_lost(error: Exception) -> bool:
    """Whether the server answered 404 for our session, which means that the request never ran."""
    if type(error).__name__ == "SessionNotFoundError":
        return True
    # Older releases of the SDK have no such class. They give it a code that no server uses.
    return getattr(getattr(error, "error", None), "code", None) == _SESSION_LOST_CODE


@asynccontextmanager
async def open_client(
    transport: AbstractAsyncContextManager[Streams], on_change: Callable[[], None]
) -> AsyncIterator[tuple[Any, str | None]]:
    """Yields a client that has finished its handshake, and the server's instructions.

    `on_change` is called when an older server sends `tools/list_changed`.
    """

    async def on_message(message: object) -> None:
        if isinstance(getattr(message, "root", message), types.ToolListChangedNotification):
            on_change()

    if IS_VERSION_1:
        async with (
            transport as (read, write),
            mcp.ClientSession(read, write, message_handler=on_message) as session,
        ):
            yield session, (await session.initialize()).instructions
    else:
        # A result is relayed even if it breaks its tool's own schema.
        options = supported_options(mcp.Client, validate_tool_results=False)
        async with mcp.Client(transport, message_handler=on_message, **options) as client:
            yield client, client.instructions


async def listen_for_changes(client: Any, on_change: Callable[[], None]) -> None:
    """Subscribes to changes of a server's tool list, and calls `on_change` for each.

    Since protocol 2026-07-28, a server notifies only the clients that subscribe.
    """
    if IS_VERSION_1:
        return
    try:
        async with client.listen(tools_list_changed=True) as changes:
            on_change()  # nothing from before the subscription is replayed
            async for _ in changes:
                on_change()
    except (RuntimeError, mcp.MCPError):
        pass  # the server is older or has no subscriptions, or the connection has ended


def supported_options(function: Callable[..., Any], **options: Any) -> dict[str, Any]:
    """Returns the options that `function` accepts in the installed release of the SDK."""
    offered = inspect.signature(function).parameters
    return {name: value for name, value in options.items() if name in offered}
