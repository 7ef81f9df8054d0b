"""Chooses a tool, or the lines that answer a question, with the general skill for choices."""

from __future__ import annotations

from collections.abc import Sequence

from orchestra_agents.context import Context
from orchestra_agents.skills.descriptions import line_slot, tool_slot
from orchestra_agents.skills.general import fill


async def choose_tool(ctx: Context, request: str, tools: Sequence[tuple[str, str]]) -> list[float]:
    """Returns each tool's probability. The remainder to 1 is the probability that none fits."""
    [reading] = await fill(ctx, "choices", request, [tool_slot(tools)])
    shares = dict(zip(reading.values, reading.probabilities, strict=True))
    return [shares.get(option, 0.0) for option in range(1, len(tools) + 1)]


async def mark_lines(ctx: Context, question: str, lines: Sequence[str]) -> list[float]:
    """Returns, for each line, the probability that it answers the question."""
    readings = await fill(ctx, "choices", question, [*map(line_slot, lines)])
    return [e.probabilities[0] if e.values else 1 - e.probabilities[0] for e in readings]
