"""The tools of an MCP server."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from orchestra_agents.tool_lookup.catalog import MAX_TOOLS
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_engine.errors import InputError, OrchestraError

if TYPE_CHECKING:
    from mcp import Client

MAX_PAGES = 10_000

logger = logging.getLogger("orchestra")


async def mcp_tools(server: str, client: Client) -> list[Tool]:
    """Every tool of a connected `mcp.Client`, named `SERVER__NAME`.

    The tools can be looked up at any time, and called while the client stays connected.
    """
    if not (isinstance(server, str) and server):
        raise InputError(f"The server's name is {server!r:.60}. Give a name, then the client.")
    tools: dict[str, Tool] = {}
    cursor: str | None = None
    seen = set()
    while cursor not in seen:
        seen.add(cursor)
        if len(seen) > MAX_PAGES or len(tools) > MAX_TOOLS:
            raise InputError(
                f"The MCP server {server!r} lists more than {MAX_PAGES:,} pages or "
                f"{MAX_TOOLS:,} tools. Check its pagination."
            )
        page = await client.list_tools(cursor=cursor, cache_mode="refresh")
        for tool in page.tools:
            tools[tool.name] = Tool(
                f"{server}__{tool.name}",
                tool.description or tool.title or "",
                tool.input_schema,
                server=server,
                handler=partial(_call, client, tool.name),
            )
        cursor = page.next_cursor
    if cursor is not None:
        logger.warning("The MCP server %r repeated a cursor, so its list may be cut short.", server)
    return list(tools.values())


async def _call(client: Client, name: str, arguments: Mapping[str, Any]) -> Any:
    """The result's structured content, or else its text, or else its blocks as JSON."""
    result = await client.call_tool(name, dict(arguments))
    texts = [block.text for block in result.content if block.type == "text"]
    if result.is_error:
        raise OrchestraError(f"The tool {name!r} failed: {' '.join(texts)}")
    if result.structured_content is not None:
        return result.structured_content
    if len(texts) == len(result.content):
        return "\n".join(texts)
    return [block.model_dump(mode="json", exclude_none=True) for block in result.content]
