"""A request as the JSON that a server of a given profile accepts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestra_engine.errors import UnsupportedError
from orchestra_engine.hosted.faults import Fault
from orchestra_engine.hosted.messages import messages_for
from orchestra_engine.hosted.profiles import Profile
from orchestra_engine.hosted.wire import REASONING_ITEMS
from orchestra_engine.request import Choices, JsonSchema, Regex, Request

# A request still means much the same without these, so a refusal of one is not final.
_OPTIONAL = (
    "temperature",
    "top_p",
    "top_k",
    "presence_penalty",
    "frequency_penalty",
    "seed",
    "stream_options",
    "reasoning_effort",
    "logprobs",
    "response_format",
)
# A bad schema or value is the caller's to mend; only a field that is not offered is dropped.
_NOT_OFFERED = re.compile(
    r"support|unavailable|unknown|unrecognized|deprecated|not (permitted|allowed|enabled)",
    re.IGNORECASE,
)
_ROLE_ORDER = re.compile(r"must alternate|unexpected role|expected last role", re.IGNORECASE)


def path_of(request: Request, profile: Profile) -> str:
    if request.prompt is None:
        needed = profile.responses == "always" or (
            profile.responses == "for tools" and request.tools
        )
        return "responses" if needed else "chat/completions"
    return "completions" if request.suffix is None else "fim/completions"


def build_body(
    model: str, request: Request, profile: Profile, reasoning_tokens: int
) -> dict[str, Any]:
    if request.adapter is not None or request.form:
        raise UnsupportedError(
            f"The hosted model {model!r} cannot load an adapter. Use its local model."
        )
    body: dict[str, Any] = {"model": model}
    if not (profile.poor_streams and (request.whole or request.tools)):
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if request.temperature is not None:
        lowest, highest = profile.temperatures
        body["temperature"] = min(max(request.temperature, lowest), highest)
    if request.top_p != 1:
        body["top_p"] = request.top_p
    for name in ("top_k", "presence_penalty", "frequency_penalty"):
        if value := getattr(request, name):
            body[name] = value
    if request.seed is not None:
        body[profile.seed_field] = request.seed
    if request.stop:
        body["stop"] = list(request.stop)
    if request.prompt is None:
        body |= _chat_fields(request, profile, reasoning_tokens)
    else:
        body |= {"prompt": request.prompt, "max_tokens": request.max_tokens}
        if request.suffix is not None:
            body["suffix"] = request.suffix
            if not profile.engine:
                body.pop("temperature", None)
    body |= _form_fields(model, request, profile)
    if request.stop and path_of(request, profile) == "responses":
        raise UnsupportedError(
            f"The hosted model {model!r} needs the Responses API, which has no stop. Leave it out."
        )
    return {name: value for name, value in body.items() if name not in profile.without}


def after_refusal(
    profile: Profile, path: str, body: Mapping[str, Any], fault: Fault
) -> Profile | None:
    """A profile that avoids what the server refused; None if there is none."""
    message = fault.fact
    if profile.engine or fault.is_too_long or fault.status not in (400, 403, 404, 405, 422, 500):
        return None
    if path == "responses" and fault.status in (404, 405) and profile.responses == "for tools":
        return replace(profile, responses="absent")
    if path == "chat/completions":
        if "v1/responses" in message and profile.responses in ("unneeded", "for tools"):
            for_tools = "tools" in body and "tools" in message.lower()
            return replace(profile, responses="for tools" if for_tools else "always", reasons=True)
        if "max_tokens" in body and "max_completion_tokens" in message:
            return replace(profile, limit_field="max_completion_tokens")
        if _ROLE_ORDER.search(message):
            return replace(profile, alternates=True)
        if "tool call id" in message.lower() and "length of 9" in message:
            return replace(profile, short_call_ids=True)
    if not _NOT_OFFERED.search(message) or "invalid schema" in message.lower():
        return None
    blamed = fault.parameter.replace(".", "_") if fault.parameter else message.lower()
    for name in _OPTIONAL:
        if name in body and name in blamed:
            return replace(profile, without=profile.without | {name})
    return None


def _chat_fields(request: Request, profile: Profile, reasoning_tokens: int) -> dict[str, Any]:
    messages = messages_for(request, profile)
    if path_of(request, profile) != "responses":
        messages = [{k: v for k, v in m.items() if k != REASONING_ITEMS} for m in messages]
    fields: dict[str, Any] = {"messages": messages}
    if request.logprobs:
        fields["logprobs"] = True
    if request.tools:
        choice = request.tool_choice
        fields["tools"] = [dict(tool) for tool in request.tools]
        fields["tool_choice"] = choice if isinstance(choice, str) else dict(choice)
    effort = request.effort or ("instant" if profile.instant else None)
    # Mercury may not call tools at `instant`, and other providers have no such effort.
    if effort == "instant" and not (profile.engine or (profile.instant and not request.tools)):
        effort = "low"
    if request.tools and profile.responses == "absent":
        fields["reasoning_effort"] = "none"
    elif effort is not None:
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
