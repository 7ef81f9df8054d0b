"""A request as the JSON that a server of a given profile accepts."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestra_engine.errors import UnsupportedError
from orchestra_engine.hosted.profiles import Profile
from orchestra_engine.request import Choices, JsonSchema, Message, Regex, Request

# A request still means much the same without these, so a refusal of one is not final.
_OPTIONAL = (
    "temperature",
    "top_p",
    "seed",
    "stream_options",
    "reasoning_effort",
    "logprobs",
    "response_format",
)


def path_of(request: Request) -> str:
    if request.prompt is None:
        return "chat/completions"
    return "completions" if request.suffix is None else "fim/completions"


def build_body(
    model: str, request: Request, profile: Profile, reasoning_tokens: int
) -> dict[str, Any]:
    body: dict[str, Any] = {"model": model}
    if not (profile.poor_streams and (request.whole or request.tools)):
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    lowest, highest = profile.temperatures
    body["temperature"] = min(max(request.temperature, lowest), highest)
    if request.top_p != 1:
        body["top_p"] = request.top_p
    if request.seed is not None:
        body["seed"] = request.seed
    if request.stop:
        body["stop"] = list(request.stop)
    if request.prompt is None:
        body |= _chat_fields(request, profile, reasoning_tokens)
    else:
        body |= {"prompt": request.prompt, "max_tokens": request.max_tokens}
        if request.suffix is not None:
            body["suffix"] = request.suffix
            if not profile.engine:
                del body["temperature"]
    body |= _form_fields(model, request, profile)
    return {name: value for name, value in body.items() if name not in profile.without}


def after_refusal(
    profile: Profile, body: Mapping[str, Any], parameter: str | None, message: str
) -> Profile | None:
    """A profile that avoids the field that the server refused; None if there is no such field."""
    if profile.engine:
        return None
    if "max_tokens" in body and "messages" in body and "max_completion_tokens" in message:
        return replace(profile, limit_field="max_completion_tokens")
    # A bad schema or value is the caller's to mend; only a field that is not offered is dropped.
    refusals = ("support", "unavailable", "unknown", "unrecognized", "not permitted", "not allowed")
    if not any(word in message.lower() for word in refusals) or "invalid schema" in message.lower():
        return None
    for name in _OPTIONAL:
        if name in body and (name in parameter if parameter else name in message):
            return replace(profile, without=profile.without | {name})
    return None


def _chat_fields(request: Request, profile: Profile, reasoning_tokens: int) -> dict[str, Any]:
    messages = [_as_text(m) if profile.text_only else m for m in request.messages]
    if isinstance(request.format, JsonSchema) and "response_format" in profile.without:
        messages = _with_schema(messages, request.format.schema)
    fields: dict[str, Any] = {"messages": messages}
    if request.tools:
        choice = request.tool_choice
        fields["tools"] = [dict(tool) for tool in request.tools]
        fields["tool_choice"] = choice if isinstance(choice, str) else dict(choice)
    effort = request.effort or ("instant" if profile.instant else None)
    # Mercury may not call tools at `instant`, and other providers have no such effort.
    if effort == "instant" and not (profile.engine or (profile.instant and not request.tools)):
        effort = "low"
    if effort is not None:
        fields["reasoning_effort"] = effort
    thinks = effort != "instant" and (profile.reasons or profile.instant)
    fields[profile.limit_field] = request.max_tokens + (reasoning_tokens if thinks else 0)
    if request.show_canvas and profile.diffusing:
        fields["diffusing"] = True
    if request.priority and profile.engine:
        fields["priority"] = request.priority
    return fields


def _form_fields(model: str, request: Request, profile: Profile) -> dict[str, Any]:
    fields: dict[str, Any] = {"opening": request.opening} if request.opening else {}
    match request.format:
        case Regex(pattern):
            fields["regex"] = pattern
        case Choices(options):
            fields["choices"] = list(options)
    if fields and not profile.engine:
        raise UnsupportedError(
            f"The hosted model {model!r} cannot honour {' or '.join(fields)}. "
            "Use a JsonSchema format, or a local model."
        )
    if isinstance(request.format, JsonSchema):
        schema = dict(request.format.schema)
        fields["response_format"] = (
            {"type": "json_object", "schema": schema}
            if profile.schema_in_json_object
            else {
                "type": "json_schema",
                "json_schema": {"name": "output", "schema": schema, "strict": _is_strict(schema)},
            }
        )
    return fields


def _is_strict(schema: object) -> bool:
    """Whether strict mode, which wants each object closed and each property required, takes it."""
    if isinstance(schema, list):
        return all(map(_is_strict, schema))
    if not isinstance(schema, Mapping):
        return True
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("properties", ())) != set(schema.get("required", ()))
    ):
        return False
    return all(map(_is_strict, schema.values()))


def _as_text(message: Message) -> Message:
    content = message.get("content")
    if isinstance(content, list):
        if other := [part.get("type") for part in content if part.get("type") != "text"]:
            raise UnsupportedError(
                f"A message has a part of type {other[0]!r}, but this model reads only text. "
                "Remove the part, or choose another model."
            )
        message = message | {"content": "\n".join(part["text"] for part in content)}
    return message | {"role": "system"} if message.get("role") == "developer" else message


def _with_schema(messages: Sequence[Message], schema: Mapping[str, Any]) -> list[Message]:
    rule = f"Reply with only JSON that is valid under this schema: {json.dumps(dict(schema))}"
    first, *rest = messages
    if first.get("role") == "system" and isinstance(first.get("content"), str):
        return [first | {"content": f"{first['content']}\n\n{rule}"}, *rest]
    return [{"role": "system", "content": rule}, *messages]
