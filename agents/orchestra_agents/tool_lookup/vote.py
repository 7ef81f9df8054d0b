"""A small model's opinion of a shortlist.

It errs on other requests than the encoders do, and its probability says when to believe it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from orchestra_agents.context import Context, Tier
from orchestra_agents.tool_lookup.catalog import one_line
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_engine.completion import Completion
from orchestra_engine.errors import InputError, ModelError, ModelLoadError
from orchestra_engine.request import Request

OFFERED = 8
MAX_TOKENS = 48


@dataclass(frozen=True)
class Vote:
    name: str | None
    """None if the model called no tool."""
    probability: float = 1.0


async def take_vote(
    ctx: Context, tier: Tier, query: str, tools: Sequence[Tool], notes: list[str]
) -> Vote | None:
    """By the model's own tool calling, which it does far better than it answers a question."""
    request = Request(
        messages=[{"role": "user", "content": query}],
        tools=[_outline(tool) for tool in tools[:OFFERED]],
        max_tokens=MAX_TOKENS,
        logprobs=True,
    )
    try:
        async with aclosing(ctx.stream(request, tier=tier)) as chunks:
            async for chunk in chunks:
                if chunk.completion and chunk.completion.tool_calls:
                    return _vote_of(chunk.completion)
                if chunk.text.strip():  # it is apologizing, which need not be heard out
                    return Vote(None)
    except ModelLoadError:
        raise
    except (ModelError, InputError) as error:
        notes.append(f"The {tier} model could not be asked. {error}")
    return None


def _outline(tool: Tool) -> dict[str, Any]:
    """Whole schemas would be most of what it reads. The required names tell like tools apart."""
    parameters = {"type": "object", "properties": {name: {} for name in tool.required}}
    function = {"name": tool.name, "description": one_line(tool), "parameters": parameters}
    return {"type": "function", "function": function}


def _vote_of(completion: Completion) -> Vote:
    name, written, logprob = completion.tool_calls[0].name, "", 0.0
    for token in completion.logprobs:
        written, logprob = written + token.text, logprob + token.logprob
        if f'{name}"' in written:
            return Vote(name, math.exp(logprob))
    return Vote(name, 0.5)  # it gave no probabilities
