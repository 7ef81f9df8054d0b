"""Connects to one server behind the gateway, tracks its tools, and restarts it when it is lost."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from orchestra.mcp import sdk
from orchestra.mcp.config import ServerEntry
from orchestra.mcp.toolset import Json, Progress, logger
from orchestra_agents.tool_lookup.mcp import list_definitions, wire_json
from orchestra_engine.errors import OrchestraError

START_SECONDS = 60.0
LIST_SECONDS = 10.0
RESTART_SECONDS = 1.0
"""The least time between two starts. It doubles with each failed start, up to a minute."""
_LAST_ANSWER_SECONDS = 0.05
"""Time for a reply that a server wrote just before it exited to reach its caller."""


class _NeverRanError(OrchestraError):
    pass


class FrontedServer:
    """An MCP server behind the gateway.

    Its tools stay listed while it is down, and a call to one of them restarts it.
    """

    def __init__(self, name: str, entry: ServerEntry, on_listed: Callable[[], None]) -> None:
        self.name = name
        self.definitions: list[Json] = []
        self.instructions: str | None = None
        self.problem: str | None = "is starting"
        self.settled = anyio.Event()
        """Set once the latest start has succeeded or failed, and no new listing is under way."""
        self._entry, self._on_listed = entry, on_listed
        self._client: Any = None
        self._connection = anyio.CancelScope()
        self._calls: set[anyio.CancelScope] = set()
        self._wanted, self._stale = anyio.Event(), anyio.Event()
        self._next_start = 0.0
        self._has_started = self._is_lost = False

    async def keep_running(self) -> None:
        failures = 0
        while True:
            self._next_start = anyio.current_time() + min(RESTART_SECONDS * 2**failures, 60)
            failures = min(failures + 1, 6)
            try:
                with anyio.CancelScope() as self._connection:
                    self._connection.deadline = anyio.current_time() + START_SECONDS
                    await self._connect()
            except Exception as error:
                self._mark_down(f"failed: {self._describe(error)}")
            self._mark_down(f"did not start within {START_SECONDS:g} s")
            if self._has_started:
                failures = 0
            logger.warning("The MCP server %r %s.", self.name, self.problem)
            await self._wanted.wait()
            await anyio.sleep_until(self._next_start)
            self._wanted = anyio.Event()

    def revive(self) -> None:
        """Restarts the server if it is down, unless its starts keep failing."""
        is_due = self._next_start <= anyio.current_time() + RESTART_SECONDS
        if self._client is None and self.settled.is_set() and is_due:
            self.settled = anyio.Event()
            self._wanted.set()

    async def call(self, tool: str, arguments: Json, progress: Progress, timeout: float) -> Json:
        """Calls a tool, and fails if the server sends nothing for `timeout` seconds.

        The call is retried only if it certainly never ran.
        """
        timeout = max(timeout, self._entry.timeout / 1000)
        with suppress(_NeverRanError):
            return await self._call(tool, arguments, progress, timeout)
        return await self._call(tool, arguments, progress, timeout)

    async def _call(self, tool: str, arguments: Json, progress: Progress, timeout: float) -> Json:
        self.revive()
        with anyio.move_on_after(timeout):
            while self._client is None and not self.settled.is_set():
                await self.settled.wait()
        if self._client is None:
            raise OrchestraError(f"The server {self.name!r} {self.problem}. Try again later.")

        async def on_progress(done: float, total: float | None, message: str | None) -> None:
            scope.deadline = anyio.current_time() + timeout
            await progress(done, total, message)

        with anyio.move_on_after(timeout) as scope:
            self._calls.add(scope)
            try:
                return wire_json(
                    await self._client.call_tool(tool, arguments, progress_callback=on_progress)
                )
            except anyio.get_cancelled_exc_class():
                self._stale.set()
                raise
            except Exception as error:
                if self._entry.url and sdk.is_session_lost(error):
                    self._mark_down("forgot its session")
                    raise _NeverRanError(f"The server {self.name!r} {self.problem}.") from None
                fact = f"failed: {self._describe(error)}"
            finally:
                self._calls.remove(scope)
        if self._client is None:
            fact = f"{self.problem}, and is started again at the next call"
        elif scope.cancelled_caught:
            fact = f"sent nothing for {timeout:g} s"
        self._stale.set()  # a server that cannot list its tools either is replaced
        raise OrchestraError(
            f"The server {self.name!r} {fact}. Check whether the call took effect."
        )

    async def _connect(self) -> None:
        self._has_started, self._is_lost = False, False
        async with (
            sdk.open_client(self._transport(), self._change) as (client, self.instructions),
            anyio.create_task_group() as group,
        ):
            await self._list(client)
            self._connection.deadline = math.inf
            self._client, self.problem, self._has_started = client, None, True
            group.start_soon(sdk.listen_for_changes, client, self._change)
            while True:
                await self._stale.wait()
                earlier = set(self._calls)  # a long call may delay the listing
                with anyio.move_on_after(LIST_SECONDS) as listing:
                    await self._list(client)
                if listing.cancelled_caught and not earlier & self._calls:
                    self._mark_down("stopped answering")

    async def _list(self, client: Any) -> None:
        self._stale = anyio.Event()
        definitions = await list_definitions(self.name, client)
        if definitions != self.definitions:
            self.definitions = definitions
            self._on_listed()
        if not self._stale.is_set():
            self.settled.set()

    def _change(self) -> None:
        if self._client is not None and self.settled.is_set():
            self.settled = anyio.Event()
        self._stale.set()

    def _mark_down(self, problem: str) -> None:
        """Marks the server as down. Only the first cause is reported."""
        if self._is_lost:
            return
        self._is_lost, self._client, self.problem = True, None, problem
        for scope in (self._connection, *self._calls):
            scope.cancel()
        self.settled.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[sdk.Streams]:
        """Opens the server's streams, and marks the server as down as soon as they close.

        The SDK notices a closed connection only at the next call, which would then be lost.
        """
        relay, relayed = anyio.create_memory_object_stream[Any]()

        async def watch(messages: Any) -> None:
            with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    sdk.repair_listing(message, self.name)
                    await relay.send(message)
                await anyio.sleep(_LAST_ANSWER_SECONDS)
                self._mark_down("exited")

        with relayed:
            async with (
                sdk.open_streams(self._entry) as (read, write),
                anyio.create_task_group() as group,
            ):
                group.start_soon(watch, read)
                yield relayed, write
                group.cancel_scope.cancel()

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = " ".join(str(error).split()) or type(error).__name__
        if self._entry.url:  # which may hold a key
            text = text.replace(self._entry.url, "its URL")
        return text[:1000].rstrip(".")
