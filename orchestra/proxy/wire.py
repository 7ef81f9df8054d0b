"""Requests for a model, as they are on the wire."""

from __future__ import annotations

import hashlib
import json
import marshal
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import httpx

from orchestra_agents.compactor.history import comparable
from orchestra_agents.transcripts.dialects import ANTHROPIC, CHAT, RESPONSES, Dialect
from orchestra_engine.errors import InputError
from orchestra_engine.request import Message

MAX_READ_BYTES = 128 * 2**20
"""A longer body is relayed, but not read."""
MAX_REMEMBERED = 200_000
"""Messages whose digest and size are at hand."""

_GENERATING = {"/messages": ANTHROPIC, "/responses": RESPONSES, "/chat/completions": CHAT}
_COUNTING = {"/messages/count_tokens": ANTHROPIC, "/responses/input_tokens": RESPONSES}
_BILLING_LINE = "x-anthropic-billing-header:"
"""Claude Code's first system block. It can differ in each request, and the provider drops it."""
_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_known: dict[bytes, bytes] = {}


@dataclass(eq=False)
class ModelRequest:
    dialect: Dialect
    body: dict[str, Any]
    only_counts: bool = False

    @property
    def messages(self) -> list[Message]:
        messages: list[Message] = self.body[self.dialect.key]
        return messages

    @cached_property
    def digests(self) -> list[bytes]:
        return [message_digest(message) for message in self.messages]

    @cached_property
    def prefixes(self) -> list[bytes]:
        """Entry N stands for the first N messages."""
        seed = self.dialect.name.encode()
        return list(accumulate(self.digests, lambda a, b: _digest(a + b), initial=seed))

    @cached_property
    def stem(self) -> int:
        """How many messages there are through the model's latest."""
        for index in reversed(range(len(self.messages))):
            message = self.messages[index]
            is_call = str(message.get("type")).endswith("_call")
            if is_call or message.get("role") == "assistant":
                return index + 1
        return 0

    @cached_property
    def tools(self) -> str:
        """The definitions that the model reads ahead of the conversation, as JSON."""
        tools = [tool for tool in self.body.get("tools") or () if not tool.get("defer_loading")]
        return _canonical([tool | {"cache_control": None} for tool in tools]) if tools else ""

    @cached_property
    def setup(self) -> str:
        """Stands for what a cached prefix depends on besides the messages."""
        texts = self.dialect.system_texts(self.body)
        system = [text for text in texts if not text.startswith(_BILLING_LINE)]
        return _digest(_canonical([self.body.get("model"), self.tools, system]).encode()).hex()

    @property
    def asks_provider_to_compact(self) -> bool:
        return self.messages[-1].get("type") == "compaction_trigger"

    def with_messages(self, messages: list[Message]) -> dict[str, Any]:
        return self.body | {self.dialect.key: messages}


def is_model_route(path: str) -> bool:
    return path.endswith((*_GENERATING, *_COUNTING))


def read_request(path: str, encoding: str, data: bytes) -> ModelRequest | None:
    """None unless the body holds a whole conversation. Raises if it cannot be read."""
    routes = _GENERATING | _COUNTING
    dialect = next(dialect for end, dialect in routes.items() if path.endswith(end))
    body = json.loads(b"".join(decoded(data, encoding)))
    messages = body.get(dialect.key)
    if not isinstance(messages, list) or not messages:
        return None
    has_references = any(message.get("type") == "item_reference" for message in messages)
    if has_references or body.get("previous_response_id") or body.get("conversation"):
        return None
    return ModelRequest(dialect, body, only_counts=path.endswith(tuple(_COUNTING)))


def write_body(body: dict[str, Any]) -> bytes:
    """A lone surrogate comes out as its JSON escape."""
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text.encode(errors="backslashreplace")


def decoded(data: bytes, encoding: str) -> Iterator[bytes]:
    """A body without its `Content-Encoding`, a little at a time, since it may expand greatly."""
    pieces: Iterator[bytes] = iter([data])
    if encoding:
        parts = (data[start : start + 2048] for start in range(0, len(data), 2048))
        headers = {"content-encoding": encoding}
        pieces = httpx.Response(200, headers=headers, content=parts).iter_bytes()
    size = 0
    for piece in pieces:
        if (size := size + len(piece)) > MAX_READ_BYTES:
            raise InputError(f"The body is over the limit of {MAX_READ_BYTES >> 20} MiB.")
        yield piece


def holds_result(message: Message) -> bool:
    content = message.get("content")
    first = content[0] if isinstance(content, list) and content else message
    kind = str(first.get("type")) if isinstance(first, dict) else ""
    return message.get("role") == "tool" or kind.endswith(("tool_result", "_call_output"))


def message_digest(message: Message) -> bytes:
    """Remembered by a form that is five times quicker to write, but not the same everywhere."""
    key = _digest(marshal.dumps(message, 2))
    if (digest := _known.get(key)) is None:
        if len(_known) >= MAX_REMEMBERED:
            _known.clear()
        digest = _known[key] = _digest(_canonical(comparable(message)).encode())
    return digest


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
