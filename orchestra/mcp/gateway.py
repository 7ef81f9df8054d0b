"""A gateway that offers two tools, `find_tools` and `call_tool`, in place of many servers' tools.

Tools that need the user's consent are still listed individually.
"""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic import Json as JsonText

from orchestra.mcp.config import ServerEntry
from orchestra.mcp.fronted import FrontedServer
from orchestra.mcp.toolset import Json, Progress, Toolset, json_result, logger
from orchestra.runtime import Orchestra
from orchestra_agents.tool_lookup import ToolLookup
from orchestra_agents.tool_lookup.catalog import ToolCatalog
from orchestra_agents.tool_lookup.mcp import tool_of
from orchestra_engine.errors import InputError

DEFAULT_TOOLS, MAX_TOOLS = 5, 50
STARTING_SECONDS = 15.0
"""How long after the gateway starts a search still waits for servers that are starting."""
RELISTING_SECONDS = 2.0
LISTING_SECONDS = 5.0
"""How long after the gateway starts a listing still waits for servers. Codex allows 10 s in all."""

_SHOWN = ("description", "inputSchema", "annotations")
_CONSENT = re.compile(r"(?i)requires?_?(?:user_?interaction|approval|confirmation|consent)$")
"""Matches a key in a tool's `_meta` that asks for the user's consent, after any vendor prefix."""
_DIRECTLY = "{} needs the person's consent. Call it as a tool of its own, not through call_tool."
M = TypeVar("M", bound=BaseModel)


class _Search(BaseModel):
    model_config = ConfigDict(extra="forbid")

    query: str
    k: int | None = Field(None, ge=1)


class _Invocation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    arguments: dict[str, Any] | JsonText[dict[str, Any]] | None = None
    """Models often write an open object as a string."""


class Gateway(Toolset):
    instructions = "Search with find_tools before you conclude that a tool is missing."

    def __init__(
        self, orchestra: Orchestra, servers: Mapping[str, ServerEntry], timeout: float
    ) -> None:
        self._orchestra, self._timeout = orchestra, timeout
        self._servers = [FrontedServer(name, entry, self._index) for name, entry in servers.items()]
        self._lookup = ToolLookup()
        self._tools: dict[str, tuple[FrontedServer, Json]] = {}
        self.definitions = self._own = _definitions(", ".join(servers))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._started = anyio.current_time()
        async with self._orchestra, anyio.create_task_group() as group:
            self._tasks = group
            for server in self._servers:
                group.start_soon(server.keep_running)
            group.start_soon(self._warm_up)
            yield
            group.cancel_scope.cancel()

    async def listing(self) -> list[Json]:
        with anyio.CancelScope(deadline=self._started + LISTING_SECONDS):
            for server in self._servers:
                await server.settled.wait()
        return self.definitions

    async def _call(self, name: str, arguments: Json, progress: Progress) -> Json:
        if name == "find_tools":
            return await self._find(_parse(_Search, arguments))
        if name != "call_tool":
            server, definition = self._tools[name]
            return await server.call(definition["name"], arguments, progress, self._timeout)
        invocation = _parse(_Invocation, arguments)
        if invocation.name not in self._tools:
            await self._settle()
        server, definition = self._tool(invocation.name)
        if _needs_consent(definition):
            raise InputError(_DIRECTLY.format(tool_of(server.name, definition).name))
        given = invocation.arguments or {}
        return await server.call(definition["name"], given, progress, self._timeout)

    async def _find(self, search: _Search) -> Json:
        await self._settle()
        lookup, tools = self._lookup, self._tools
        task = lookup.parse({"query": search.query, "k": min(search.k or DEFAULT_TOOLS, MAX_TOOLS)})
        selection = (await self._orchestra.run(lookup, task)).output
        found = [
            {"name": match.name} | {k: v for k, v in tools[match.name][1].items() if k in _SHOWN}
            for match in selection.tools
        ]
        chosen = {match.name: tools[match.name] for match in selection.tools}
        guarded = [name for name, (_, tool) in chosen.items() if _needs_consent(tool)]
        more = {
            "instructions": {s.name: s.instructions for s, _ in chosen.values() if s.instructions},
            "notes": [*selection.notes, *map(_DIRECTLY.format, guarded), *self._problems()],
        }
        given = {key: value for key, value in more.items() if value}
        return json_result({"tools": found, "fits": selection.fits} | given)

    def _tool(self, name: str) -> tuple[FrontedServer, Json]:
        """Finds a tool by its full name, or by the server's own name for it if that is unique."""
        matches = [full for full, (_, tool) in self._tools.items() if tool["name"] == name]
        if name in self._tools or len(matches) == 1:
            return self._tools[name if name in self._tools else matches[0]]
        remedy = f"Choose from {', '.join(matches)}." if matches else "Search with find_tools."
        raise InputError(" ".join([f"There is no tool {name!r:.200}.", remedy, *self._problems()]))

    def _problems(self) -> list[str]:
        return [f"The server {s.name!r} {s.problem}." for s in self._servers if s.problem]

    def _index(self) -> None:
        """Rebuilds the tool catalogue. A search in progress keeps the one that it began with."""
        tools, catalog = {}, ToolCatalog()
        for server in self._servers:
            for definition in server.definitions:
                try:
                    catalog.add(tool := tool_of(server.name, definition))
                    tools[tool.name] = server, definition
                except InputError as error:
                    logger.warning(
                        "A tool of the MCP server %r is left out. %s", server.name, error
                    )
        self._tools, self._lookup = tools, ToolLookup(catalog)
        listed = [
            definition | {"name": name, "description": _described(definition, server)}
            for name, (server, definition) in tools.items()
            if _needs_consent(definition)
        ]
        before, self.definitions = self.definitions, [*self._own, *listed]
        if self.definitions != before and self.announce is not None:
            self._tasks.start_soon(self.announce)

    async def _settle(self) -> None:
        for server in self._servers:
            if not server.definitions:
                server.revive()
        deadline = max(self._started + STARTING_SECONDS, anyio.current_time() + RELISTING_SECONDS)
        with anyio.CancelScope(deadline=deadline):
            for server in self._servers:
                await server.settled.wait()

    async def _warm_up(self) -> None:
        """Loads the encoders and embeds the tools, before the first search needs them."""
        await self._settle()
        await self._orchestra.try_run(self._lookup, "Which tool suits this request?")


def _needs_consent(definition: Json) -> bool:
    """Whether a tool's `_meta` asks for the user's consent.

    A client asks before each call of such a tool, which it cannot do behind `call_tool`.
    """
    return any(value and _CONSENT.search(key) for key, value in definition.get("_meta", {}).items())


def _described(definition: Json, server: FrontedServer) -> str:
    """Adds the server's instructions to a listed tool, since it may be called without a search."""
    return "\n\n".join(filter(None, (definition.get("description"), server.instructions)))


def _parse(kind: type[M], arguments: Json) -> M:
    try:
        return kind.model_validate(arguments)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"The argument {fault['loc'][0]} is wrong: {fault['msg']}.") from error


def _definitions(servers: str) -> list[Json]:
    query = {"type": "string", "description": "One thing that you want done, in plain words."}
    count = {"type": "integer", "description": f"How many tools; {DEFAULT_TOOLS} by default."}
    arguments = {"type": "object", "additionalProperties": True}
    return [
        {
            "name": "find_tools",
            "description": f"Finds tools of these servers: {servers}. Gives their definitions, "
            "best first; `fits` is false when none seems to suit.",
            "inputSchema": {
                "type": "object",
                "properties": {"query": query, "k": count},
                "required": ["query"],
            },
            "annotations": {"readOnlyHint": True},
        },
        {
            "name": "call_tool",
            "description": "Calls a tool that find_tools gave. The arguments follow its schema.",
            "inputSchema": {
                "type": "object",
                "properties": {"name": {"type": "string"}, "arguments": arguments},
                "required": ["name"],
            },
        },
    ]
