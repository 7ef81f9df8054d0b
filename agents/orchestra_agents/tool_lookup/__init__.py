"""Finds the tools that suit a request, and fills in their arguments."""

from orchestra_agents.tool_lookup.agent import (
    ToolLookup,
    ToolLookupInput,
    ToolLookupOutput,
    ToolMatch,
)

__all__ = [
    "ToolLookup",
    "ToolLookupInput",
    "ToolLookupOutput",
    "ToolMatch",
]
