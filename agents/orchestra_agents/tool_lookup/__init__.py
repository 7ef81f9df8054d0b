"""Finds the tools that suit a request, and fills in their arguments."""

from orchestra_agents.tool_lookup.agent import ToolLookup, ToolMatch, ToolQuery, ToolSelection

__all__ = ["ToolLookup", "ToolMatch", "ToolQuery", "ToolSelection"]
