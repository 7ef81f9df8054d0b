"""Fills in a tool's arguments from a request."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from orchestra_agents.context import Context, Tier
from orchestra_agents.retrieval.text import gist
from orchestra_agents.tool_lookup.form import INSTRUCTION, Form
from orchestra_agents.tool_lookup.grounding import keep_given
from orchestra_agents.tool_lookup.revision import revise
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_agents.validator import Validator, ValidatorInput
from orchestra_engine.errors import ModelError
from orchestra_engine.request import Request

HOSTED_MAX_TOKENS = 2048
MAX_REQUEST_CHARACTERS = 12_000


async def fill_arguments(
    ctx: Context, query: str, tool: Tool, notes: list[str]
) -> dict[str, Any] | None:
    """The values that the query gives and the schema allows; None without a model."""
    if not tool.properties:
        return {}
    if len(query) > MAX_REQUEST_CHARACTERS:
        query = gist(query)
        notes.append("The request is long, so arguments were read only from its start and end.")
    tier: Tier = "fast" if ctx.has_model() else "deep"
    if not ctx.has_model(tier):
        notes.append("The arguments were not filled in: that needs a model.")
        return None
    if (await ctx.capabilities(tier)).grammars:
        if not (form := Form(query, tool)).patterns:
            return {}
        completion = await ctx.complete(form.request(), tier=tier)
        values = revise(form.read(completion.text), query, tool)
        if completion.finish_reason == "length":
            notes.append("The model ran out of tokens before it had filled in every argument.")
    else:
        values = keep_given(await _call(ctx, query, tool, tier), query, tool)
    return await _keep_valid(ctx, values, tool, notes)


async def _call(ctx: Context, query: str, tool: Tool, tier: Tier) -> dict[str, Any]:
    """A hosted model's own tool call. Nothing is required, so that it need not invent a value."""
    offered = replace(
        tool,
        name="fill_in",  # providers refuse names with dots, and long ones
        description=f"{tool.name}: {tool.description}",
        parameters={**tool.parameters, "type": "object", "required": []},
    )
    request = Request(
        messages=[
            {"role": "system", "content": f"{INSTRUCTION} Leave out any that it does not give."},
            {"role": "user", "content": query},
        ],
        tools=[offered.to_openai()],
        tool_choice={"type": "function", "function": {"name": offered.name}},
        max_tokens=HOSTED_MAX_TOKENS,
    )
    completion = await ctx.complete(request, tier=tier)
    try:
        return {**json.loads(completion.tool_calls[0].arguments)}
    except (IndexError, ValueError, TypeError) as error:
        raise ModelError(
            f"The model gave no arguments for {tool.name!r} that could be read. "
            "Choose a model that can call tools."
        ) from error


async def _keep_valid(
    ctx: Context, values: dict[str, Any], tool: Tool, notes: list[str]
) -> dict[str, Any]:
    schema = {**tool.parameters, "required": []}
    validation = await ctx.run(Validator(), ValidatorInput(value=values, schema=schema))
    for reason in validation.reasons:
        for name in list(values):
            pointer = "/" + name.replace("~", "~0").replace("/", "~1")
            if reason.verdict == "fail" and f"{reason.pointer}/".startswith(f"{pointer}/"):
                del values[name]
                notes.append(f"The value of {name} was left out. {reason.message}")
    return values
