"""Builds the body of `POST /v1/messages` from a request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from orchestra_engine.errors import UnsupportedError
from orchestra_engine.hosted.claude.features import ClaudeFeatures
from orchestra_engine.hosted.claude.schemas import enforceable_schema
from orchestra_engine.hosted.claude.turns import Conversation, Json
from orchestra_engine.hosted.messages import with_schema
from orchestra_engine.hosted.profiles import Profile
from orchestra_engine.request import JsonSchema, Request

_MIN_THINKING_BUDGET = 1024
_BUDGET_SHARES = {"low": 0.25, "medium": 0.5, "high": 1.0}
_THINKING_OFF = ("disabled", "between_tools")


def messages_body(
    model: str,
    request: Request,
    profile: Profile,
    features: ClaudeFeatures,
    reasoning_tokens: int,
    extra_body: Mapping[str, Any],
) -> tuple[Json, str]:
    """Returns the request's body and the digest of its conversation.

    Sampling settings are left out, because the API has none.
    """
    if request.prompt is not None:
        raise UnsupportedError(f"The hosted model {model!r} takes no raw prompt. Give messages.")
    extra = dict(extra_body)
    messages = list(request.messages)
    output_config: Json = {}
    if isinstance(request.format, JsonSchema):
        is_offered = features.structured_outputs and profile.takes_schema(request.format)
        if is_offered and (schema := enforceable_schema(request.format.schema)):
            output_config["format"] = {"type": "json_schema", "schema": schema}
        else:
            messages = with_schema(messages, request.format.schema)
    tools = [_tool(tool, features) for tool in request.tools]
    choice = _tool_choice(request)
    is_forced = request.requires_tool
    if is_forced and not features.takes_forced_tools:
        wanted = f"the tool {choice['name']}" if "name" in choice else "one of the tools"
        messages.append({"role": "user", "content": f"Answer only by calling {wanted}."})
        choice, is_forced = {"type": "auto"}, False
    conversation = Conversation(messages, tools)

    may_have_budget = not (is_forced or conversation.lacks_thinking)
    thinking = extra.pop("thinking", None) or _thinking(
        request, features, reasoning_tokens, may_have_budget
    )
    thinks = thinking["type"] not in _THINKING_OFF if thinking else features.may_think_unasked
    room = thinking.get("budget_tokens", reasoning_tokens) if thinks else 0
    limit = request.max_tokens + room
    if request.effort and features.effort:
        output_config["effort"] = "low" if request.effort == "instant" else request.effort
    if mark := extra.pop("cache_control", {"type": "ephemeral"}):
        _mark_cache(conversation, tools, request, mark)
    body = {
        "model": model,
        "max_tokens": min(limit, features.max_tokens or limit),
        "stream": True,
        "system": conversation.system,
        "messages": conversation.turns,
        "tools": tools,
        "tool_choice": tools and choice,
        "stop_sequences": [stop for stop in request.stop if stop.strip()],
        "thinking": thinking,
        "output_config": output_config | extra.pop("output_config", {}),
    }
    return {name: value for name, value in body.items() if value} | extra, conversation.digest


def blank_stops(request: Request) -> list[str]:
    """Returns the stop sequences that are only white space.

    Claude refuses them, so the caller must apply them itself.
    """
    return [stop for stop in request.stop if stop.isspace()]


def _thinking(
    request: Request, features: ClaudeFeatures, reasoning_tokens: int, may_have_budget: bool
) -> Json:
    """Returns the body's `thinking` field, or an empty dict to use the model's default."""
    types = features.thinking_types
    if request.effort is None:
        return {}
    if request.effort == "instant":
        # With thinking off, the newer models may skip a tool call or write it as text.
        offered = () if request.tools else _THINKING_OFF
        return next(({"type": name} for name in offered if name in types), {})
    if "adaptive" in types:
        return {"type": "adaptive"}
    if "enabled" in types and may_have_budget:
        budget = round(reasoning_tokens * _BUDGET_SHARES[request.effort])
        return {"type": "enabled", "budget_tokens": max(budget, _MIN_THINKING_BUDGET)}
    return {}


def _tool(tool: Mapping[str, Any], features: ClaudeFeatures) -> Json:
    if "function" not in tool:
        raise UnsupportedError(
            f"A tool has the type {tool.get('type')!r}, and Claude is offered only functions. "
            'Give {"type": "function", "function": {...}}.'
        )
    function = tool["function"]
    schema = {"type": "object", **(function.get("parameters") or {})}
    result = {"name": function.get("name"), "input_schema": schema}
    if function.get("description"):
        result["description"] = function["description"]
    wants_strict = function.get("strict") and features.structured_outputs
    if wants_strict and (strict := enforceable_schema(schema)):
        result |= {"input_schema": strict, "strict": True}
    return result


def _tool_choice(request: Request) -> Json:
    choice = request.tool_choice
    if isinstance(choice, str):
        return {"type": "any" if choice == "required" else choice}
    return {"type": "tool", "name": choice.get("function", {}).get("name")}


def _mark_cache(
    conversation: Conversation, tools: list[Json], request: Request, mark: Json
) -> None:
    """Sets cache breakpoints, unless the caller set some.

    A write costs more than plain input, so only what is likely to be sent again is marked: the
    tools and system prompt, and the turns of a conversation or a tool loop.
    """
    parts = [
        p for m in request.messages if isinstance(m.get("content"), list) for p in m["content"]
    ]
    if any("cache_control" in part for part in parts):
        return
    turns = conversation.turns
    marked = [conversation.system or tools]
    if len(turns) > 1 or (tools and request.tool_choice == "auto"):
        # Also mark where the previous request ended: the cache looks back over only 20 blocks.
        marked += [turn["content"] for turn in turns[-3::2]]
    for blocks in filter(None, marked):
        blocks[-1] = blocks[-1] | {"cache_control": mark}
