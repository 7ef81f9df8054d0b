"""Builds the JSON body of a request, in the form that the server's profile accepts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from orchestra_engine.errors import UnsupportedError
from orchestra_engine.hosted.messages import messages_for
from orchestra_engine.hosted.profiles import Profile
from orchestra_engine.hosted.wire import CLAUDE_TURN, REASONING_ITEMS
from orchestra_engine.request import Choices, JsonSchema, Regex, Request


def check_supported(model: str, request: Request, profile: Profile) -> None:
    """Raises `UnsupportedError` if the request needs a local model and the server has none.

    Grammars and openings can be sent to an Orchestra server. Adapters and forms cannot be sent.
    """
    if request.adapter is not None or request.form:
        raise UnsupportedError(
            f"The hosted model {model!r} cannot load an adapter. Use its local model."
        )
    if not profile.engine and (fields := _grammar_fields(request)):
        raise UnsupportedError(
            f"The hosted model {model!r} cannot honour {' or '.join(fields)}. "
            "Use a JsonSchema format, or a local model."
        )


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
    body |= _grammar_fields(request) | _schema_fields(request, profile)
    if request.stop and path_of(request, profile) == "responses":
        raise UnsupportedError(
            f"The hosted model {model!r} needs the Responses API, which has no stop. Leave it out."
        )
    return {name: value for name, value in body.items() if name not in profile.without}


def _chat_fields(request: Request, profile: Profile, reasoning_tokens: int) -> dict[str, Any]:
    # What another API's model left in the history means nothing to this one.
    foreign = {CLAUDE_TURN, REASONING_ITEMS}
    if path_of(request, profile) == "responses":
        foreign.remove(REASONING_ITEMS)
    messages = [
        {name: value for name, value in message.items() if name not in foreign}
        for message in messages_for(request, profile)
    ]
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


def _grammar_fields(request: Request) -> dict[str, Any]:
    fields: dict[str, Any] = {"opening": request.opening} if request.opening else {}
    match request.format:
        case Regex(pattern):
            fields["regex"] = pattern
        case Choices(options):
            fields["choices"] = list(options)
    return fields


def _schema_fields(request: Request, profile: Profile) -> dict[str, Any]:
    if not (isinstance(request.format, JsonSchema) and profile.takes_schema(request.format)):
        return {}
    schema = dict(request.format.schema)
    if profile.schema_in_json_object:
        return {"response_format": {"type": "json_object", "schema": schema}}
    named = {"name": "output", "schema": schema, "strict": _is_strict(schema)}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


def _is_strict(schema: object) -> bool:
    """Whether the schema suits strict mode: every object closed and every property required."""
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
