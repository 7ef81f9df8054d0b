"""Fake models for tests: no weights and no network, behind the same protocol as the real ones."""

from __future__ import annotations

import inspect
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

import anyio
from pydantic import BaseModel

from orchestra_engine.completion import Chunk, Completion, Reading, ToolCall, Usage
from orchestra_engine.errors import UnsupportedError
from orchestra_engine.protocols import Capabilities
from orchestra_engine.request import Question, ReadRequest, Request

__all__ = ["Capabilities", "FunctionModel", "Reply", "ScriptedModel", "Usage", "tool_call"]

Reply: TypeAlias = (
    str | Mapping[str, Any] | BaseModel | ToolCall | list[ToolCall] | Completion | Exception
)
"""Text, an object to send as JSON, tool calls, a whole completion, or an error to raise."""

Reader: TypeAlias = Callable[[str, Question], str | Mapping[str, float]]
"""From a text and a question to the certain option, or to each option's probability."""

_WORD = re.compile(r"\s*\S+|\s+")
_call_numbers = count(1)


def tool_call(name: str, /, **arguments: Any) -> ToolCall:
    """A fake model's reply that calls the tool `name` with these arguments."""
    return ToolCall(f"call_{next(_call_numbers)}", name, json.dumps(arguments))


class FunctionModel:
    """Answers each request with what a function, sync or async, returns for it.

    Text streams a word at a time, and a word counts as a token. A reply is sent as it is:
    `max_tokens`, `stop` and `format` do not change it.
    """

    provider = "orchestra.testing"

    def __init__(
        self,
        function: Callable[[Request], Reply | Awaitable[Reply]],
        *,
        name: str = "fake",
        reader: Reader | None = None,
        capabilities: Capabilities | None = None,
    ) -> None:
        self.name = name
        self.requests: list[Request] = []
        self.reads: list[ReadRequest] = []
        self.running = 0
        """Requests that have begun and have neither ended nor been cancelled."""
        self._function = function
        self._reader = reader
        self._capabilities = capabilities or Capabilities(reads=reader is not None)

    async def load(self) -> Capabilities:
        return self._capabilities

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        self.requests.append(request)
        self.running += 1
        try:
            await anyio.lowlevel.checkpoint()
            reply = self._function(request)
            completion = _completion(request, await reply if inspect.isawaitable(reply) else reply)
            for word in _WORD.findall(completion.text):
                yield Chunk(text=word)
            yield Chunk(completion=completion)
        finally:
            self.running -= 1

    async def read(self, request: ReadRequest) -> Reading:
        if self._reader is None:
            raise UnsupportedError(f"The model {self.name} cannot read. Give it a reader.")
        self.reads.append(request)
        answers = []
        for question in request.questions:
            answer = self._reader(request.text, question)
            given = {answer: 1.0} if isinstance(answer, str) else answer
            if unknown := set(given) - set(question.options):
                raise AssertionError(f"{min(unknown)!r} is not among {list(question.options)}.")
            answers.append({option: given.get(option, 0.0) for option in question.options})
        return Reading(answers=answers, usage=Usage(input_tokens=len(request.text.split())))

    async def aclose(self) -> None:
        pass


class ScriptedModel(FunctionModel):
    """Gives its replies in order, one a request."""

    def __init__(
        self,
        replies: Iterable[Reply],
        *,
        name: str = "fake",
        reader: Reader | None = None,
        capabilities: Capabilities | None = None,
    ) -> None:
        super().__init__(self._next, name=name, reader=reader, capabilities=capabilities)
        self.replies = deque([replies] if isinstance(replies, str) else replies)
        """Those not given yet."""

    def _next(self, request: Request) -> Reply:
        if not self.replies:
            # Not a ModelError, which an agent may recover from and so hide the short script.
            raise AssertionError(
                f"The script of {self.name} has no reply for request {len(self.requests)}. Add one."
            )
        return self.replies.popleft()


def _completion(request: Request, reply: Reply) -> Completion:
    match reply:
        case Exception():
            raise reply
        case Completion():
            return reply
        case ToolCall():
            completion = Completion(text="", finish_reason="tool_calls", tool_calls=[reply])
        case list():
            completion = Completion(text="", finish_reason="tool_calls", tool_calls=reply)
        case BaseModel():
            completion = Completion(text=reply.model_dump_json())
        case str():
            opening = "" if reply.startswith(request.opening) else request.opening
            completion = Completion(text=opening + reply)
        case _:
            completion = Completion(text=json.dumps(reply))
    prompt = request.prompt or " ".join(str(m.get("content") or "") for m in request.messages)
    answer = " ".join([completion.text, *(call.arguments for call in completion.tool_calls)])
    usage = Usage(input_tokens=len(prompt.split()), output_tokens=len(answer.split()))
    return replace(completion, usage=usage)
