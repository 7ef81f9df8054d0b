"""What the three APIs have in common."""

from __future__ import annotations

import json
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from orchestra.takeover.answers import text_of, tool_schema, value_of
from orchestra.takeover.calls import ChoreCall, ChorePrompt, ProviderReply

Json: TypeAlias = dict[str, Any]

ID_MARK = "orchestra"


class UnknownShapeError(ValueError):
    """A request or reply has an unsupported shape, so it is relayed and not learnt from."""


@dataclass(frozen=True)
class ParsedRequest:
    instructions: str
    message: str
    schema: Json | None
    tools: list[tuple[str, Any]]
    """Each tool's name and parameters."""


@dataclass
class ParsedReply:
    text: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    """Each tool's name, and its arguments as JSON."""
    is_whole: bool = True
    """False if the model refused, or ran out of tokens."""


class Api(ABC):
    """Reads and writes one provider API.

    Its readers may raise any error on a body of another shape.
    """

    turns: ClassVar[frozenset[str]]
    """The fields that `read_request` takes the instructions and the message from."""
    settings: ClassVar[frozenset[str]]
    """The fields that may change the answer."""
    incidental: ClassVar[frozenset[str]]
    """The fields that may differ between the calls of one chore."""
    neutral: ClassVar[Mapping[str, Any]] = {}
    """The fields that are supported only with the value given here."""

    @abstractmethod
    def read_request(self, body: Json) -> ParsedRequest: ...

    @abstractmethod
    def read_whole(self, reply: Json) -> ParsedReply: ...

    @abstractmethod
    def read_events(self, events: list[Json]) -> ParsedReply: ...

    @abstractmethod
    def write_whole(self, body: Json, said: ParsedReply) -> Json: ...

    @abstractmethod
    def write_events(self, body: Json, whole: Json) -> Iterable[Json]: ...

    def call_of(self, body: Json, where: list[str | None]) -> ChoreCall:
        """Parses a request's body as a call, or raises if no skill could answer it.

        `where` is the path, and the headers that choose a version of the API.
        """
        given = {
            name: value
            for name, value in body.items()
            if value is not None and self.neutral.get(name) != value
        }
        if not given.keys() <= {"model", *self.turns, *self.settings, *self.incidental}:
            raise UnknownShapeError
        asked, settings = (
            self.read_request(given),
            {n: given[n] for n in sorted(self.settings & {*given})},
        )
        if (asked.tools and asked.schema) or not isinstance(given["model"], str):
            raise UnknownShapeError
        schema = tool_schema(asked.tools) if asked.tools else asked.schema
        prompt = ChorePrompt(
            given["model"], asked.instructions, schema, bool(asked.tools), [where, settings]
        )
        return ChoreCall(prompt, asked.message)

    def reply_of(self, prompt: ChorePrompt, content: bytes) -> ProviderReply:
        if content.lstrip().startswith(b"{"):
            said = self.read_whole(json.loads(content))
        else:
            lines = re.findall(rb"^data: ?(\{.*)", content, re.MULTILINE)
            said = self.read_events([*map(json.loads, lines)])
        try:
            if not prompt.has_tools:
                return ProviderReply(value_of(prompt, said.text), said.is_whole and not said.calls)
            calls = [{"name": n, "arguments": json.loads(a or "{}")} for n, a in said.calls]
            return ProviderReply({"call": calls[0] if len(calls) == 1 else None}, said.is_whole)
        except ValueError:
            return ProviderReply(None, is_usable=False)

    def whole_of(self, body: Json, prompt: ChorePrompt, value: Any) -> Json:
        if not prompt.has_tools:
            return self.write_whole(body, ParsedReply(text_of(prompt, value)))
        arguments = json.dumps(value["call"]["arguments"], ensure_ascii=False)
        return self.write_whole(body, ParsedReply(calls=[(value["call"]["name"], arguments)]))

    def stream_of(self, body: Json, whole: Json) -> str:
        events = self.write_events(body, whole)
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def plain_text(content: Any) -> str:
    """The text of a string, or of parts that are all text."""
    if isinstance(content, str):
        return content
    for part in content:
        if part["type"] not in ("text", "input_text") or part.keys() - {
            "type",
            "text",
            "cache_control",
        }:
            raise UnknownShapeError
    return "\n".join(part["text"] for part in content)


def one_turn(messages: list[Json]) -> Iterator[str]:
    """Yields the texts of any system or developer messages, and then of the one user message.

    Raises UnknownShapeError for any other conversation.
    """
    for at, message in enumerate(messages, 1):
        roles = ("user",) if at == len(messages) else ("system", "developer")
        if message["role"] not in roles or message.keys() - {"role", "content", "type"}:
            raise UnknownShapeError
        yield plain_text(message["content"])


def new_id(prefix: str) -> str:
    return f"{prefix}{ID_MARK}{secrets.token_hex(12)}"
