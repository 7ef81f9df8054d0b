"""The tools of an MCP server, through a client of either major version of the SDK."""

from __future__ import annotations

import inspect
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from orchestra_agents.tool_lookup.catalog import MAX_TOOLS
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_engine.errors import InputError, OrchestraError

if TYPE_CHECKING:
    from mcp import Client, ClientSession
    from pydantic import BaseModel

MAX_PAGES = 10_000

logger = logging.getLogger("orchestra")


async def mcp_tools(server: str, client: Client | ClientSession) -> list[Tool]:
    """Lists the tools of a connected `mcp.Client` or `mcp.ClientSession`, named `SERVER__NAME`.

    The tools can be looked up at any time, and called while the client stays connected.
    """
    if not (isinstance(server, str) and server):
        raise InputError(f"The server's name is {server!r:.60}. Give a name, then the client.")
    return [
        replace(tool_of(server, definition), handler=partial(_call, client, definition["name"]))
        for definition in await list_definitions(server, client)
    ]


async def list_definitions(server: str, client: Client | ClientSession) -> list[dict[str, Any]]:
    definitions: dict[str, dict[str, Any]] = {}
    cursor: str | None = None
    seen = set()
    while cursor not in seen:
        seen.add(cursor)
        if len(seen) > MAX_PAGES or len(definitions) > MAX_TOOLS:
            raise InputError(
                f"The MCP server {server!r} lists more than {MAX_PAGES:,} pages or "
                f"{MAX_TOOLS:,} tools. Check its pagination."
            )
        page = wire_json(await _page(client, cursor))
        definitions.update((tool["name"], tool) for tool in page["tools"])
        cursor = page.get("nextCursor")
    if cursor is not None:
        logger.warning("The MCP server %r repeated a cursor, so its list may be cut short.", server)
    return list(definitions.values())


def tool_of(server: str, definition: Mapping[str, Any]) -> Tool:
    description = definition.get("description") or definition.get("title") or ""
    return Tool(f"{server}__{definition['name']}", description, definition["inputSchema"], server)


def wire_json(message: BaseModel) -> dict[str, Any]:
    """Returns a message's wire JSON. SDK versions agree on it, but not on attribute names."""
    return message.model_dump(mode="json", by_alias=True, exclude_none=True)


async def _page(client: Any, cursor: str | None) -> BaseModel:
    from mcp.types import PaginatedRequestParams

    offered = inspect.signature(client.list_tools).parameters
    options: dict[str, Any] = {"cache_mode": "refresh"} if "cache_mode" in offered else {}
    if cursor is not None and "params" in offered:
        options["params"] = PaginatedRequestParams(cursor=cursor)
    elif cursor is not None:
        options["cursor"] = cursor
    page: BaseModel = await client.list_tools(**options)
    return page


async def _call(client: Any, name: str, arguments: Mapping[str, Any]) -> Any:
    """Calls an MCP tool, and returns its structured content, or else its text or blocks.

    If the content blocks add to the structured content, it returns a dict with both.
    """
    reply = await client.call_tool(name, dict(arguments))
    result = wire_json(reply)
    blocks, structured = result["content"], result.get("structuredContent")
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    if result.get("isError"):
        raise OrchestraError(f"The tool {name!r} failed: {' '.join(texts) or structured}")
    is_text = len(texts) == len(blocks)
    if structured is not None and is_text and _restates(texts, structured):
        return structured
    if is_text:
        content: Any = "\n".join(texts)
    else:
        content = [block.model_dump(mode="json", exclude_none=True) for block in reply.content]
    return content if structured is None else {"content": content, "structuredContent": structured}


def _restates(texts: list[str], structured: Any) -> bool:
    """Whether the text blocks only repeat the structured content.

    Servers repeat it as text for older clients, often without its wrapper.
    """
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        [inner] = structured.values()
        forms += [inner, *(inner if isinstance(inner, list) else ())]
    return all(text in forms or _decoded(text) in forms for text in texts)


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
