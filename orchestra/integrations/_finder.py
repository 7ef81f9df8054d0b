"""Chooses which of an agent's tools to show the model, from the conversation so far."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from orchestra.runtime import Orchestra
from orchestra_agents.compactor import RECALL_TOOL
from orchestra_agents.declared.toolbox import arguments_of
from orchestra_agents.reasoner.finding import FIND_TOOLS, FIND_TOOLS_TOOL
from orchestra_agents.retrieval.text import MAX_QUERY_CHARACTERS
from orchestra_agents.tool_lookup import ToolLookup, ToolLookupInput
from orchestra_engine.completion import ToolCall
from orchestra_engine.errors import InputError
from orchestra_engine.request import Message

FIND: dict[str, Any] = FIND_TOOLS_TOOL["function"]
RECENT_QUERIES = 4
"""How many recent requests are searched, so that "yes, go ahead" keeps the earlier ones' tools."""


def find_tools(query: str) -> str:
    # `ToolFilter` adds the tools when it sees this call in the history.
    return "The closest tools are now among those that you are shown."


class ToolFilter:
    def __init__(self, k: int, always: Iterable[str], orchestra: Orchestra | None) -> None:
        if isinstance(always, str):
            raise InputError(f"always is {always!r}. Give a list of tool names.")
        self._lookup = ToolLookup(k=k, ask_model=False)
        self._k = k
        self._always = {*always, RECALL_TOOL["function"]["name"], FIND_TOOLS}
        self._orchestra = orchestra or Orchestra(None, None)
        self._found = lru_cache(maxsize=1024)(_cache_entry)

    async def hidden(
        self, tools: Sequence[dict[str, Any]], history: list[Message], searches: Iterable[str] = ()
    ) -> set[str]:
        """Returns the names of the tools to hide from the model.

        Each tool is a dict of its `name`, `description` and `parameters`.
        """
        candidates = [tool for tool in tools if tool["name"] not in self._always]
        if len(candidates) <= self._k:
            return {FIND_TOOLS} & {tool["name"] for tool in tools}
        queries, called = _read(history)
        if not queries:  # such as an image alone, which says nothing to search by
            return set()
        hidden = {tool["name"] for tool in candidates} - called
        catalog = hash(json.dumps(candidates, default=repr))
        for query in [*queries[-RECENT_QUERIES:], *searches]:
            names = self._found(catalog, query := query[:MAX_QUERY_CHARACTERS])
            if not names:
                asked = ToolLookupInput(query=query, tools=candidates)
                selection = (await self._orchestra.run(self._lookup, asked)).output
                names.update(match.name for match in selection.tools)
            hidden -= names
        return hidden


def _cache_entry(catalog: int, query: str) -> set[str]:
    """Returns an empty set to cache a search's result in: `lru_cache` cannot wrap an async call."""
    return set()


def _read(history: list[Message]) -> tuple[list[str], set[str]]:
    """Returns a history's queries, oldest first, and the names of the tools that were called.

    Queries are user messages and `find_tools` searches. The history may be in the Chat Completions
    or the Responses format.
    """
    queries, called = [], set()
    for message in history:
        if message.get("role") == "user":
            content = message.get("content") or ""
            parts = [{"text": content}] if isinstance(content, str) else content
            queries.append(" ".join(part.get("text") or "" for part in parts))
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        for call in [message] if message.get("type") == "function_call" else calls:
            called.add(call["name"])
            if call["name"] == FIND_TOOLS:
                arguments = arguments_of(ToolCall("", FIND_TOOLS, call["arguments"])) or {}
                queries.append(str(arguments.get("query") or ""))
    return [query for query in queries if query.strip()], called
