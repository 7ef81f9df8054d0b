"""Serves an agent that takes text or messages as a model on Chat Completions and Responses."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from orchestra.server.errors import ApiError
from orchestra.server.exchange import JobResponse
from orchestra.server.jobs import BackendJob, JobResult
from orchestra.server.replies import ChoiceReplies, Json
from orchestra.server.response_replies import ResponseReplies
from orchestra_engine.completion import Chunk, Completion
from orchestra_engine.request import Request


async def answer_as_model(
    exchange: JobResponse,
    name: str,
    request: Request,
    session: str | None,
    replies: ChoiceReplies | ResponseReplies,
    is_stream: bool,
) -> Json | None:
    """Runs an agent on a chat request, and returns the reply, or streams it and returns None.

    The agent's tools run here, so the client sees only its text.
    """
    job = _job(name, exchange.service.chat_inputs[name] == "text", request, session)
    said: list[str] = []

    async def send(chunk: Chunk) -> None:
        said.append(chunk.text)
        for event in replies.events(chunk) if is_stream else ():
            await exchange.event(event)

    async def relay(job_result: JobResult) -> None:
        if job_result.value["type"] == "text":
            await send(Chunk(text=job_result.value["text"]))

    exchange.last_event = replies.last_event
    # An agent that returns None gives all of its text as events, so those are always collected.
    only_emits = exchange.service.agents[name].output_adapter.core_schema["type"] == "none"
    job_result = await exchange.try_perform(job, relay if is_stream or only_emits else None)
    if job_result.error is not None:
        raise job_result.error
    if not _was_emitted(job_result.text, said):
        await send(Chunk(text=f"\n\n{job_result.text}" if any(said) else job_result.text))
    extra = {"run": job_result.run}
    completion = Completion(text="".join(said), usage=job_result.usage, extra=extra)
    if not is_stream:
        return replies.whole(completion)
    await send(Chunk(completion=completion))
    return None


def _was_emitted(output: str, pieces: list[str]) -> bool:
    """Whether the streamed `pieces` already hold `output`, as their last words or as whole lines.

    A plain substring test would not do, because a short output may occur in other text by chance.
    """
    output, emitted = output.strip(), "".join(pieces).rstrip()
    before = emitted.removesuffix(output)
    is_apart = before[-1:].isspace() or len(before) in accumulate(map(len, pieces))
    is_last = emitted.endswith(output) and is_apart
    return not output or is_last or f"\n{output}\n" in f"\n{emitted}\n"


def _job(name: str, takes_text: bool, request: Request, session: str | None) -> BackendJob:
    """Converts a chat request to a job for the agent `name`.

    The input is what the user has said since the last reply, and the rest is its history.
    """
    for param, value in (("tools", request.tools), ("response_format", request.format)):
        if value:
            message = f"{name} is an agent, which has its own tools and output. Leave out {param}."
            raise ApiError(400, "unsupported_parameter", message, param)
    earlier = list(request.messages)
    new: list[Any] = []
    while earlier and earlier[-1]["role"] == "user":
        new.insert(0, earlier.pop())
    if not new:
        message = f"{name} is an agent, which answers a user. End the messages with a user's."
        raise ApiError(400, "invalid_value", message, "messages")
    if session is not None:  # the session has the earlier turns, even if the client resends them
        earlier = [message for message in earlier if message["role"] == "system"]
    input = "\n\n".join(message["content"] for message in new) if takes_text else new
    return BackendJob(name=name, input=input, history=earlier, session=session, wants_text=True)
