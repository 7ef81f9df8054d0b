"""One view of a conversation in any format. It points into the messages and never copies them."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from orchestra_engine.request import Message

if TYPE_CHECKING:
    from orchestra_agents.transcripts.dialects import Dialect

Path: TypeAlias = tuple[str | int, ...]
"""Keys that lead to a value. They pass through JSON held in a string, as arguments often are."""

TextKind: TypeAlias = Literal["said", "reasoning", "thinking", "argument", "result"]
"""`reasoning` is plain text; `thinking` is signed or encrypted, so it may not be edited."""


@dataclass(eq=False)
class Text:
    kind: TextKind
    value: str
    path: Path
    """From the turn's list of messages."""


@dataclass(eq=False)
class Call:
    id: str
    name: str
    arguments: Mapping[str, Any]
    """Decoded. Free text is under `input`."""
    source: str = ""
    """The arguments as they are sent. Empty for a command written in the assistant's text."""
    inputs: list[Text] = field(default_factory=list)
    results: list[Text] = field(default_factory=list)
    is_answered: bool = False
    is_error: bool = False

    @property
    def output(self) -> str:
        return "\n".join(text.value for text in self.results)


@dataclass(eq=False)
class Turn:
    """A system or person's message, or a step: one model response with all of its results."""

    role: Literal["system", "person", "agent"]
    messages: list[Message] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    number: int = 0
    """Steps count from 1."""

    @property
    def said(self) -> str:
        return "\n".join(text.value for text in self.texts if text.kind == "said")

    @property
    def is_pending(self) -> bool:
        return any(not call.is_answered for call in self.calls if call.source)

    def rewritten(self, edits: Mapping[Text, str]) -> list[Message]:
        """The messages with these texts replaced. What is not on the way to an edit is shared."""
        changes = [(text.path, value) for text, value in edits.items() if value != text.value]
        messages: list[Message] = _replace(self.messages, changes) if changes else self.messages
        return messages


@dataclass(eq=False)
class Transcript:
    dialect: Dialect
    messages: list[Message]
    """The messages as given, unless they needed repair or conversion."""
    turns: list[Turn]
    body: dict[str, Any] | None = None
    """The request around the messages. None for a bare list."""
    warnings: list[str] = field(default_factory=list)

    @property
    def steps(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.role == "agent"]

    def document(self, messages: list[Message]) -> Any:
        """These messages in the shape that the conversation came in."""
        return messages if self.body is None else self.body | {self.dialect.key: messages}


def _replace(value: Any, changes: Iterable[tuple[Path, str]]) -> Any:
    below: dict[str | int, list[tuple[Path, str]]] = defaultdict(list)
    for path, text in changes:
        if not path:
            return text
        below[path[0]].append((path[1:], text))
    copy = json.loads(value) if isinstance(value, str) else value.copy()
    for key, inner in below.items():
        copy[key] = _replace(copy[key], inner)
    if isinstance(value, str):
        return json.dumps(copy, ensure_ascii=False, separators=(",", ":"))
    return copy
