"""How to change a request that a server refused.

Providers word their errors differently, so only the status and the names of fields and routes in
an error are read. A change is a guess, which the model keeps only if the request then succeeds.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestra_engine.hosted.faults import AttemptError
from orchestra_engine.hosted.messages import messages_for
from orchestra_engine.hosted.profiles import Profile
from orchestra_engine.request import JsonSchema, Request

# A request still means much the same without these. A schema moves into the prompt.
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


def after_refusal(
    request: Request, profile: Profile, path: str, body: Mapping[str, Any], fault: AttemptError
) -> Profile | None:
    """Returns a profile under which the server may accept the request, or None if none is left."""
    if profile.engine or fault.is_too_long:
        return None
    if path == "messages":
        # Claude limits the complexity of a schema, and says so only in prose.
        has_schema = "format" in body.get("output_config", ())
        return _without_schema(request, profile) if fault.status == 400 and has_schema else None
    if fault.status in (400, 403, 404, 405, 422) and (
        changed := _other_route(profile, path, body, fault)
        or _without_field(request, profile, body, fault)
    ):
        return changed
    # A chat template that rejects the order of roles makes some servers answer 500.
    if path == "chat/completions" and fault.status in (400, 422, 500):
        strict = replace(profile, alternates=True, short_call_ids=True)
        if messages_for(request, strict) != messages_for(request, profile):
            return strict
    return None


def _other_route(
    profile: Profile, path: str, body: Mapping[str, Any], fault: AttemptError
) -> Profile | None:
    if path == "responses" and fault.status in (404, 405) and profile.responses == "for tools":
        return replace(profile, responses="absent")
    is_open = path == "chat/completions" and profile.responses in ("unneeded", "for tools")
    if is_open and "v1/responses" in fault.fact:
        for_tools = "tools" in body and fault.status != 404
        return replace(profile, responses="for tools" if for_tools else "always", reasons=True)
    return None


def _without_field(
    request: Request, profile: Profile, body: Mapping[str, Any], fault: AttemptError
) -> Profile | None:
    if "messages" in body and "max_tokens" in body and "max_completion_tokens" in fault.fact:
        return replace(profile, limit_field="max_completion_tokens")
    blamed = fault.parameter.replace(".", "_") if fault.parameter else fault.fact.lower()
    sent = "|".join(name for name in _OPTIONAL if name in body)
    if not sent or not (named := re.search(sent, blamed)):
        return None
    if named[0] == "response_format":
        return _without_schema(request, profile)
    return replace(profile, without=profile.without | {named[0]})


def _without_schema(request: Request, profile: Profile) -> Profile | None:
    """Returns a profile that puts this one schema in the prompt. The server may accept others."""
    return profile.refusing(request.format) if isinstance(request.format, JsonSchema) else None
