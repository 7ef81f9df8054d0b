"""The interface that every request format implements, and helpers that the formats share."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

from orchestra_agents.coding.transcripts.attachments import (
    Attachment,
    find_attachments,
    without_attachments,
)
from orchestra_agents.coding.transcripts.paths import Message, Path
from orchestra_agents.coding.transcripts.turns import TextKind, TurnText
from orchestra_engine.errors import InputError

T = TypeVar("T")
DialectName: TypeAlias = Literal["chat", "responses", "anthropic"]
Role: TypeAlias = Literal["system", "user", "assistant", "tool"]

NO_OUTPUT = "(no output)"
ERROR_MARK = "[The tool reported an error.]"
"""The prefix of a failed tool result, in a format that has no flag for failure."""
TEXT_PARTS = ("text", "input_text", "output_text")
_KNOWN_PARTS = frozenset(
    (
        *TEXT_PARTS,
        *("refusal", "thinking", "redacted_thinking", "tool_use", "tool_result", "server_tool_use"),
        *("mcp_tool_use", "image", "image_url", "input_image", "document", "search_result", "file"),
        *("input_file", "input_audio"),
    )
)
_NON_SETTING_KEYS = ("role", "content", "type", "id", "name", "status", "cache_control")
_ENCRYPTION_OVERHEAD_BYTES = 650
"""The bytes that encryption adds to a text of any length, as Codex estimates them."""
ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


class ShapeError(InputError):
    """Raised for a malformed message. `reason` quotes none of the message, so it is safe to log."""

    def __init__(self, message: str, reason: str = "has a shape that its format forbids") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class CallSite:
    id: str
    name: str
    arguments: Any
    """The arguments as the message holds them: a string of JSON or free text, or an object."""
    path: Path

    @property
    def source(self) -> str:
        if isinstance(self.arguments, str):
            return self.arguments
        return json.dumps(self.arguments, ensure_ascii=False)


class Dialect(ABC):
    """Reads and writes one request format.

    All methods but `split` take pieces, which are messages that hold at most one tool result.
    """

    name: DialectName
    key = "messages"
    """The key under which a request body holds the conversation."""
    system_key: str | None = None
    """The key of the system prompt in a request body, or None if it is one of the messages."""
    response_spans_messages = True
    """Whether consecutive assistant messages belong to one model response."""

    @abstractmethod
    def split(self, message: Message, repairs: list[str]) -> list[Message]:
        """Checks a message's shape, repairs what is empty, and splits it into pieces."""

    def join(self, pieces: Sequence[Message]) -> list[Message]:
        return list(pieces)

    def role(self, piece: Message) -> Role:
        role = require(piece, "role", str)
        if role not in ROLES:
            advice = f"Use one of {', '.join(ROLES)}"
            raise ShapeError(f"has the role {role[:40]!r}. {advice}", "has an unknown role")
        return ROLES[role]

    @abstractmethod
    def texts(self, piece: Message) -> Iterator[TurnText]:
        """Yields all the piece's text except call arguments, with paths relative to the piece."""

    @abstractmethod
    def calls(self, piece: Message) -> Iterator[CallSite]: ...

    @abstractmethod
    def answered_id(self, piece: Message) -> str | None:
        """Returns the id of the call that a tool result answers."""

    def is_error(self, piece: Message) -> bool:
        return any(text.value.startswith(ERROR_MARK) for text in self.texts(piece))

    def attachments(self, piece: Message) -> Iterator[Attachment]:
        return find_attachments(piece)

    def without_attachments(self, pieces: Sequence[Message]) -> list[Message]:
        return [without_attachments(piece) for piece in pieces]

    @abstractmethod
    def result(self, call_id: str, text: str, caller: Message) -> Message: ...

    @abstractmethod
    def with_text_prepended(self, pieces: Sequence[Message], text: str) -> list[Message]:
        """Returns a step's pieces with `text` inserted before what the assistant said."""

    def without_signed_thinking(self, pieces: Sequence[Message]) -> list[Message]:
        """Returns a step's pieces without the blocks whose signature covers the earlier history."""
        return list(pieces)

    def is_pinned(self, piece: Message) -> bool:
        """Returns whether compaction must keep the piece because we cannot read all of it.

        A provider's own summary is one example.
        """
        content = None if piece.get("role") == "tool" else piece.get("content")
        kinds = (str(part.get("type")) for part in content) if isinstance(content, list) else ()
        return any(kind not in _KNOWN_PARTS and not kind.endswith("_tool_result") for kind in kinds)

    def is_unknown(self, piece: Message) -> bool:
        """Returns whether the whole piece is of an unknown type. If so, its role is `system`."""
        return False

    def opaque_tokens(self, piece: Message) -> int:
        """Estimates the tokens that the model reads and we cannot, such as encrypted reasoning."""
        return 0

    def system_texts(self, body: Mapping[str, Any] | None) -> list[str]:
        if body is None or self.system_key is None:
            return []
        return [text.value for text in content_texts(body.get(self.system_key), "said", ())]


def require(record: Mapping[str, Any], key: str, kind: type[T]) -> T:
    value = record.get(key)
    if not isinstance(value, kind):
        wanted = {str: "a string", list: "a list", dict: "an object"}[kind]  # type: ignore[index]
        found = f"{repr(value)[:40]} as its {key!r}" if key in record else f"no {key!r}"
        raise ShapeError(f"has {found}. Give {wanted} there", f"lacks {wanted} as its {key!r}")
    return value


def content_texts(content: Any, kind: TextKind, path: Path) -> Iterator[TurnText]:
    if isinstance(content, str):
        yield TurnText(kind, content, path)
    elif isinstance(content, list):
        for index, part in enumerate(content):
            if isinstance(part, dict) and isinstance(part.get("text"), str):
                yield TurnText(kind, part["text"], (*path, index, "text"))


def plain_text(content: Any) -> str:
    return "\n".join(text.value for text in content_texts(content, "said", ()))


def is_empty(content: Any) -> bool:
    return not (content.strip() if isinstance(content, str) else content)


def is_blank_part(part: Mapping[str, Any]) -> bool:
    return part.get("type") in TEXT_PARTS and is_empty(part.get("text"))


def without_blank_parts(record: Message, key: str, repairs: list[str]) -> Message:
    content = record.get(key)
    if content is None or isinstance(content, str):
        return record
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise ShapeError(
            f"has {repr(content)[:40]} as its {key!r}. Give a string or a list of objects there",
            f"lacks a string or a list of objects as its {key!r}",
        )
    for part in content:
        if part.get("type") in TEXT_PARTS:
            require(part, "text", str)
    parts = [part for part in content if not is_blank_part(part)]
    if len(parts) == len(content):
        return record
    repairs.append("removed an empty text block")
    return record | {key: parts}


def filled_result(record: Message, key: str, repairs: list[str]) -> Message:
    record = without_blank_parts(record, key, repairs)
    if record.get(key) in (None, []):
        repairs.append("filled in a result that had no content")
        return record | {key: NO_OUTPUT}
    return record


def is_setting(message: Mapping[str, Any]) -> bool:
    """Returns whether this is a system message that carries a setting, such as reasoning effort."""
    own = (key for key in message if key not in _NON_SETTING_KEYS and not key.startswith("_"))
    return message.get("role") in ("system", "developer") and any(message[key] for key in own)


def encrypted_tokens(sealed: Any) -> int:
    """Estimates the tokens of an encrypted text, given in base64."""
    return (
        max(0, len(sealed) * 3 // 4 - _ENCRYPTION_OVERHEAD_BYTES) // 4
        if isinstance(sealed, str)
        else 0
    )


def unless_empty(message: Message, repairs: list[str]) -> list[Message]:
    if is_empty(message.get("content")) and not is_setting(message):
        repairs.append("removed a message that had no content")
        return []
    return [message]


def prepend_text(content: Any, text: str) -> Any:
    if isinstance(content, list):
        return [{"type": "text", "text": text}, *content]
    return f"{text}\n\n{content}" if content else text
