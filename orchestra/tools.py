"""Tool catalogues, and the passage index for retrieval-augmented answers."""

from orchestra_agents.retrieval.passages import (
    Passage,
    PassageLookup,
    PassageLookupInput,
    PassageLookupOutput,
)
from orchestra_agents.tool_lookup import ToolLookupInput, ToolLookupOutput, ToolMatch
from orchestra_agents.tool_lookup.catalog import ToolCatalog
from orchestra_agents.tool_lookup.mcp import mcp_tools
from orchestra_agents.tool_lookup.tool import Tool, as_tool

__all__ = [
    "Passage",
    "PassageLookup",
    "PassageLookupInput",
    "PassageLookupOutput",
    "Tool",
    "ToolCatalog",
    "ToolLookupInput",
    "ToolLookupOutput",
    "ToolMatch",
    "as_tool",
    "mcp_tools",
]
