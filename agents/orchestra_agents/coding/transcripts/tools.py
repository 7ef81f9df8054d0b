"""Lists the tools that a request defines, and the deferred tools that its messages load."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from orchestra_agents.coding.transcripts.paths import Message


def defined_tools(tools: Any, namespace: str = "") -> Iterator[tuple[str, str, Message]]:
    """Yields each tool's namespace, name and definition. A provider's own tool may have no name."""
    for tool in tools if isinstance(tools, list) else ():
        if not isinstance(tool, dict):
            continue
        if tool.get("type") == "namespace":
            yield from defined_tools(tool.get("tools"), str(tool.get("name")))
        else:
            named = tool.get("function", tool.get("custom"))
            yield namespace, str((named if isinstance(named, dict) else tool).get("name", "")), tool


def loaded_tools(part: Any) -> Iterator[str]:
    """Yields the names of the deferred tools that a message, or a part of one, makes available."""
    if isinstance(part, list):
        for inner in part:
            yield from loaded_tools(inner)
    elif isinstance(part, dict):
        if part.get("type") == "tool_reference":
            yield str(part.get("tool_name"))
        elif part.get("type") in ("tool_search_output", "mcp_list_tools"):
            yield from (name for _, name, _ in defined_tools(part.get("tools")) if name)
        else:
            yield from loaded_tools(part.get("tool_references", part.get("content")))
