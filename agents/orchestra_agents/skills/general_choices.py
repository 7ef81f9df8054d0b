"""Chooses a tool, or the lines that answer a question, with the general skill for choices."""

from __future__ import annotations

from collections.abc import Sequence

from orchestra_agents.context import Context
from orchestra_agents.skills.descriptions import line_slot, tool_slot
from orchestra_agents.skills.general import fill

LINES_IN_A_CANVAS = 10


async def choose_tool(ctx: Context, request: str, tools: Sequence[tuple[str, str]]) -> list[float]:
    """Each tool's probability. What they leave of 1 is the probability that none fits."""
    [reading] = await fill(ctx, "choices", request, [tool_slot(tools)])
    shares = dict(zip(reading.values, reading.probabilities, strict=True))
    return [shares.get(option, 0.0) for option in range(1, len(tools) + 1)]


async def mark_lines(ctx: Context, question: str, lines: Sequence[str]) -> list[float]:
    """For each line, the probability that it answers."""
    slots, size = [*map(line_slot, lines)], LINES_IN_A_CANVAS
    parts = (slots[first : first + size] for first in range(0, len(slots), size))
    answers = await ctx.gather(*(fill(ctx, "choices", question, part) for part in parts))
    return [
        reading.probabilities[0] if reading.values else 1 - reading.probabilities[0]
        for answer in answers
        for reading in answer
    ]
