"""The built-in agents, by the names that the command line and the server use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import orchestra
from orchestra_agents.agent import Agent
from orchestra_agents.router.routes import Route, RouteLike
from orchestra_agents.tool_lookup.tool import ToolLike
from orchestra_engine.errors import InputError

AGENT_NAMES = (
    "summarizer",
    "tool-lookup",
    "validator",
    "compactor",
    "router",
    "triage",
    "extractor",
)

BUILTIN_ROUTES = (
    Route(
        "summarizer",
        "Summarizes a document, meeting, chat thread or service log.",
        ["Summarize this report", "Give me the gist of the meeting", "TL;DR of this thread"],
    ),
    Route(
        "tool-lookup",
        "Finds the tool, function or API to call.",
        ["Which tool can send an email?", "Find a function for this", "What API should I call?"],
    ),
    Route(
        "validator",
        "Checks a claim against its source, or JSON against a schema.",
        ["Is this JSON valid?", "Does the source support this claim?", "Fact-check this answer"],
    ),
    Route(
        "compactor",
        "Shortens an agent's conversation to a token budget.",
        ["Compact the chat history", "The context window is full", "Trim these messages to fit"],
    ),
    Route(
        "triage",
        "Reads a build or test log, and finds what failed, where and why.",
        [
            "Why did the build fail?",
            "Which tests failed in this run?",
            "Find the error in this CI log",
        ],
    ),
    Route(
        "extractor",
        "Extracts the fields of a schema from a text.",
        [
            "Pull the date and total out of this invoice",
            "Fill in this form from the email",
            "Turn this text into a JSON record",
        ],
    ),
)


def builtin_agent(
    name: str, *, tools: Sequence[ToolLike] = (), routes: Sequence[RouteLike] = ()
) -> Agent[Any, Any]:
    """Without `routes`, the router chooses among the other built-in agents."""
    match name:
        case "summarizer":
            return orchestra.Summarizer()
        case "tool-lookup":
            return orchestra.ToolLookup(tools)
        case "validator":
            return orchestra.Validator()
        case "compactor":
            return orchestra.Compactor()
        case "triage":
            return orchestra.Triage()
        case "extractor":
            return orchestra.Extractor()
        case "router":
            return orchestra.Router(routes or BUILTIN_ROUTES)
    raise InputError(f"There is no agent {name!r:.60}. Choose from {', '.join(AGENT_NAMES)}.")


def builtin_agents(
    *, tools: Sequence[ToolLike] = (), routes: Sequence[RouteLike] = ()
) -> dict[str, Agent[Any, Any]]:
    return {name: builtin_agent(name, tools=tools, routes=routes) for name in AGENT_NAMES}
