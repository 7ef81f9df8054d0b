"""Serves a skill on the text generation routes, where a request names it as the model."""

from __future__ import annotations

import json
import math
from dataclasses import replace

from orchestra.server.errors import ApiError
from orchestra_agents.context import Context, off_loop
from orchestra_agents.skills import Skill
from orchestra_engine.completion import Completion, TokenLogprob
from orchestra_engine.errors import InputError
from orchestra_engine.request import JsonSchema, Request

_MIN_CONFIDENCE = 1e-30
ANY_OBJECT = JsonSchema({"type": "object"})


def skill_input(name: str, request: Request) -> str:
    """Returns the text for a skill to read: the last user message, or else the prompt.

    A skill has learnt its instructions, so it takes no others.
    """
    if request.tools or request.suffix is not None:
        message = f"{name} is a skill, which only reads a text. Leave out tools and suffix."
        raise ApiError(400, "unsupported", message, "model")
    said = [m.get("content") for m in request.messages if m.get("role") == "user"]
    content = said[-1] if said else request.prompt
    if isinstance(content, list) and all("text" in part for part in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        message = f"{name} is a skill, and there is no text for it. Give a user message of text."
        raise ApiError(400, "invalid_value", message, "messages")
    return content


async def complete_with(ctx: Context, skill: Skill, request: Request) -> Completion:
    """Runs a skill, and returns a completion whose text is its answer as JSON.

    In `logprobs` the whole text is one token, with the skill's confidence as its probability.
    """
    await _require_own_format(skill, request)
    attempt = await skill.attempt(ctx, skill_input(skill.name, request))
    ctx.annotate(rung="fast", verified=attempt.doubt is None)
    text = json.dumps(skill.shorthand.value(attempt.record), ensure_ascii=False)
    token = TokenLogprob(text, math.log(max(attempt.confidence, _MIN_CONFIDENCE)))
    verdict = {"sure": not attempt.doubt, "confidence": attempt.confidence, "doubt": attempt.doubt}
    logprobs = [token] if request.logprobs else []
    return replace(
        attempt.completion,
        text=text,
        finish_reason="stop",
        logprobs=logprobs,
        slots=(),
        extra={"skill": verdict},
    )


async def _require_own_format(skill: Skill, request: Request) -> None:
    if (format := request.format) is None or format == ANY_OBJECT:
        return
    try:
        if not isinstance(format, JsonSchema):
            raise InputError(f"{skill.name} is a skill, which gives JSON. Leave out the format.")
        await off_loop(None, lambda: skill.require_schema(format.schema))
    except InputError as error:
        raise ApiError(400, "invalid_value", str(error), "response_format") from error
