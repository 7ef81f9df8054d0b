"""Handles a text generation request on any of its routes, from its body to its reply."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import anyio.to_thread

from orchestra.server.agent_models import answer_as_model
from orchestra.server.errors import ApiError
from orchestra.server.exchange import JobResponse
from orchestra.server.jobs import BackendJob, JobResult
from orchestra.server.parameters import (
    MAX_TOKENS,
    ChatBody,
    ChoicesBody,
    CompletionBody,
    FimBody,
    parse,
)
from orchestra.server.replies import ChoiceReplies, Json
from orchestra.server.response_items import ResponsesBody
from orchestra.server.response_replies import ResponseReplies

# Each path's name in runs and metrics, and the model of its request body.
GENERATION_ROUTES: dict[str, tuple[str, type[ChoicesBody | ResponsesBody]]] = {
    "/v1/chat/completions": ("chat", ChatBody),
    "/v1/responses": ("responses", ResponsesBody),
    "/v1/completions": ("completion", CompletionBody),
    "/v1/fim/completions": ("fim", FimBody),
}
# What `max_tokens=-1` means for a hosted model. A local engine lowers a limit to what its window
# has left, but a provider refuses one that is too high.
_MAX_HOSTED_TOKENS = 4096


async def generate(
    kind: type[ChoicesBody | ResponsesBody], exchange: JobResponse, data: Any
) -> Json | None:
    name = data.get("model") if isinstance(data, dict) else None
    if kind in (ChatBody, ResponsesBody) and name in list(exchange.service.chat_inputs):
        return await _ask_agent(kind, exchange, data)
    body: ChoicesBody | ResponsesBody = parse(kind, data)
    tier = exchange.service.tier_of(body.model)
    model = exchange.service.served(body.model)
    most_tokens = MAX_TOKENS if model.capabilities.grammars else _MAX_HOSTED_TOKENS
    request = await anyio.to_thread.run_sync(body.request, most_tokens)  # slow on large schemas
    if request.suffix is not None and not model.capabilities.fill_in_middle:
        message = f"{model.name} cannot fill in the middle. Serve the default model."
        raise ApiError(400, "unsupported", message, "suffix")
    if not model.capabilities.canvas:
        request = replace(request, show_canvas=False)
    skill = body.model if body.model in exchange.service.skills else None
    job = BackendJob(
        name=exchange.route, request=request, tier=tier, skill=skill, affinity=body.prompt_cache_key
    )
    replies = _replies(body, model.name)
    if not body.stream:
        return replies.whole(await exchange.perform(job))

    async def relay(job_result: JobResult) -> None:
        for event in replies.events(job_result.value):
            await exchange.event(event)

    exchange.last_event = replies.last_event
    await exchange.perform(job, relay)
    return None


async def _ask_agent(
    kind: type[ChoicesBody | ResponsesBody], exchange: JobResponse, data: Json
) -> Json | None:
    """Answers a request whose model is an agent. On Responses, `conversation` is the session."""
    session = data.pop("conversation", None) if kind is ResponsesBody else None
    session = session.get("id", "") if isinstance(session, dict) else session
    body: ChoicesBody | ResponsesBody = parse(kind, data)
    request = await anyio.to_thread.run_sync(body.request)
    session = exchange.session if session is None else session
    replies = _replies(body, body.model)
    return await answer_as_model(exchange, body.model, request, session, replies, body.stream)


def _replies(body: ChoicesBody | ResponsesBody, model: str) -> ChoiceReplies | ResponseReplies:
    if isinstance(body, ResponsesBody):
        return ResponseReplies(body, model)
    return ChoiceReplies(body, model)
