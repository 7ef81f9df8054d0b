"""A small language model's opinion of a shortlist of tools.

It errs on other requests than the denoiser does, so their agreement is worth more than either.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from orchestra_agents.calibration import log_odds
from orchestra_agents.context import Context
from orchestra_agents.tool_lookup.catalog import one_line
from orchestra_agents.tool_lookup.fit import OFFERED, Evidence
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_engine.completion import Completion
from orchestra_engine.request import Request

MAX_TOKENS = 48


async def vote_evidence(
    ctx: Context, query: str, tools: Sequence[Tool], confidence: float
) -> Evidence:
    """For the first of the tools. The model votes by calling one, which is what it does best."""
    request = Request(
        messages=[{"role": "user", "content": query}],
        tools=[_outline(tool) for tool in tools[:OFFERED]],
        max_tokens=MAX_TOKENS,
        logprobs=True,
    )
    support = 0.0
    async with aclosing(ctx.stream(request)) as chunks:
        async for chunk in chunks:
            if chunk.completion and chunk.completion.tool_calls:
                support = _support(chunk.completion, tools[0].name)
            elif chunk.text.strip():  # it is declining in words, which need not be read
                break
    features = {"log-odds": log_odds(confidence), "vote": support**2}
    return "tool, vote" if tools[1:] else "one tool, vote", features


def _outline(tool: Tool) -> dict[str, Any]:
    """Whole schemas would be most of what it reads. The required names tell like tools apart."""
    parameters = {"type": "object", "properties": {name: {} for name in tool.required}}
    function = {"name": tool.name, "description": one_line(tool), "parameters": parameters}
    return {"type": "function", "function": function}


def _support(completion: Completion, name: str) -> float:
    """The probability with which it called that tool, or 0 if it called another."""
    written, logprob = "", 0.0
    for token in completion.logprobs if completion.tool_calls[0].name == name else ():
        written, logprob = written + token.text, logprob + token.logprob
        if f'{name}"' in written:
            return math.exp(logprob)
    return 0.0
