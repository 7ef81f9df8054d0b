"""One view of a conversation in any format. It points into the messages and never copies them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from orchestra_agents.coding.transcripts.attachments import Attachment, find_attachments
from orchestra_agents.coding.transcripts.directives import DirectiveKind, find_directives
from orchestra_agents.coding.transcripts.paths import Message, Path, replaced
from orchestra_agents.coding.transcripts.tools import loaded_tools

TextKind: TypeAlias = Literal["said", "reasoning", "thinking", "argument", "result"]
"""`reasoning` is plain text; `thinking` is signed or encrypted, so it may not be edited."""


@dataclass(eq=False)
class TurnText:
    kind: TextKind
    value: str
    path: Path
    """The keys that lead to the text, starting from the turn's list of messages."""


@dataclass(eq=False)
class Call:
    id: str
    name: str
    arguments: Mapping[str, Any]
    """The decoded arguments. Free text is under the key `input`."""
    source: str = ""
    """The arguments as they are sent. Empty for a command written in the assistant's text."""
    inputs: list[TurnText] = field(default_factory=list)
    results: list[TurnText] = field(default_factory=list)
    is_answered: bool = False
    is_error: bool = False
    loaded_tools: list[str] = field(default_factory=list)

    @property
    def output(self) -> str:
        return "\n".join(text.value for text in self.results)


@dataclass(frozen=True)
class Directive:
    """Something that the person said or approved, delivered in a result and not as a message."""

    kind: DirectiveKind
    text: str
    """The verbatim text. An answer includes its question."""
    call: Call | None
    source: TurnText
    """The result that holds the directive.

    A tool's output can imitate a client, so a directive never becomes a user message.
    """


@dataclass(eq=False)
class Turn:
    """A system or person's message, or a step: one model response with all of its results."""

    role: Literal["system", "person", "agent"]
    messages: list[Message] = field(default_factory=list)
    texts: list[TurnText] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    number: int = 0
    """The step's number, counting from 1. It is 0 for a turn that is not a step."""

    @property
    def said(self) -> str:
        return "\n".join(text.value for text in self.texts if text.kind == "said")

    @property
    def is_pending(self) -> bool:
        return any(not call.is_answered for call in self.calls if call.source)

    @property
    def directives(self) -> list[Directive]:
        owners = {text: call for call in self.calls if call.source for text in call.results}
        found = []
        for text in self.texts:
            if text.kind == "result":
                call = owners.get(text)
                about = (call.name, call.arguments, call.is_error) if call else ("", {}, False)
                found += [Directive(*d, call, text) for d in find_directives(text.value, *about)]
        return found

    @property
    def attachments(self) -> list[Attachment]:
        pieces = enumerate(self.messages)
        return [found for index, piece in pieces for found in find_attachments(piece, (index,))]

    @property
    def loaded_tools(self) -> list[str]:
        """The deferred tools that this turn loads, which cannot be called if it is removed."""
        return list(loaded_tools(self.messages))

    def rewritten(self, edits: Mapping[TurnText, str]) -> list[Message]:
        """Returns the messages with these texts replaced, copying only the parts that change."""
        changes = [(text.path, value) for text, value in edits.items() if value != text.value]
        messages: list[Message] = replaced(self.messages, changes) if changes else self.messages
        return messages
