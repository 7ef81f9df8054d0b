"""Has a model fill in a schema by calling a function, which is what small models do best."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestra_agents.context import Context, Tier
from orchestra_agents.forms.fields import FormSchema
from orchestra_agents.forms.outputs import OutputError, json_in
from orchestra_engine.completion import TokenLogprob
from orchestra_engine.request import Message, Request

CAPABLE_MAX_TOKENS = 4096
_ADVICE = "Call the function with the values that the user's text gives. Leave out any other."
_KEY = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')


@dataclass(frozen=True)
class FilledArguments:
    values: dict[str, Any]
    probabilities: dict[str, float] = field(default_factory=dict)
    """The model's probability of each value. Only a small model is asked for them."""
    is_cut: bool = False
    """Whether the model ran out of tokens, so that later values are missing."""


async def fill_by_call(
    ctx: Context, text: str, name: str, description: str, schema: FormSchema, tier: Tier
) -> FilledArguments:
    capabilities = await ctx.capabilities(tier)
    is_small = capabilities.small
    parameters = {"type": "object", **{k: v for k, v in schema.items() if k != "$schema"}}
    messages: list[Message] = [{"role": "user", "content": text}]
    if is_small:  # it does best with no advice, as it was trained
        parameters = {key: _closed(value) for key, value in parameters.items()}
    else:
        messages.insert(0, {"role": "system", "content": _ADVICE})
        parameters["required"] = []  # so that it need not invent a value
        # Providers refuse names with dots, and long ones.
        name, description = "fill_in", f"{name}: {description}"
    function = {"name": name, "description": description, "parameters": parameters}
    room = 96 + (len(json.dumps(schema)) + len(text.encode())) // 2
    request = Request(
        messages=messages,
        tools=[{"type": "function", "function": function}],
        tool_choice={"type": "function", "function": {"name": name}},
        max_tokens=min(room, CAPABLE_MAX_TOKENS) if is_small else CAPABLE_MAX_TOKENS,
        logprobs=is_small and not capabilities.denoises,  # a diffusion model has none
        whole=True,
    )
    completion = await ctx.complete(request, tier=tier)
    written = completion.tool_calls[0].arguments if completion.tool_calls else completion.text
    values = json_in(written)
    is_cut = completion.closed_early or completion.finish_reason == "length"
    if not isinstance(values, dict):
        if is_cut:
            return FilledArguments({}, is_cut=True)
        raise OutputError(
            "The model gave no arguments that could be read. Choose a model that can call tools."
        )
    probabilities = dict(_probabilities(written, completion.logprobs or ()))
    # From the value that was being written onwards, everything is filler.
    if completion.closed_early:
        chosen = [key for key in values if probabilities.get(key, 0) < 1] or list(values)
        values = dict(list(values.items())[: list(values).index(chosen[-1]) if chosen else 0])
    return FilledArguments(values, probabilities, is_cut)


def _closed(schema: Any) -> Any:
    """Forbids keys that the schema does not list, since inventing one derails a small model."""
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and schema.get("properties"):
        closed.setdefault("additionalProperties", False)
    return closed


def _probabilities(arguments: str, tokens: Sequence[TokenLogprob]) -> Iterator[tuple[str, float]]:
    """Yields each top-level key and its value's probability: the product over its tokens."""
    raw = "".join(token.text for token in tokens)
    at = raw.rfind(arguments)
    if at < 0:
        return
    index, offset = 0, 0
    while key := _KEY.match(raw, at):
        _, at = json.JSONDecoder().raw_decode(raw, key.end())
        while offset + len(tokens[index].text) <= key.end():
            index, offset = index + 1, offset + len(tokens[index].text)
        total, end = 0.0, offset
        for token in tokens[index:]:
            if end >= at:
                break
            total, end = total + token.logprob, end + len(token.text)
        yield json.loads(key[1]), math.exp(total)
