"""A request to a model, and the digests that identify its history in later requests."""

from __future__ import annotations

import hashlib
import json
import marshal
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from orchestra_agents.coding.compaction.read.history import comparable
from orchestra_agents.coding.transcripts.dialects import Dialect, recognise
from orchestra_agents.coding.transcripts.load import split_request
from orchestra_engine.errors import InputError
from orchestra_engine.request import Message

MAX_REMEMBERED = 200_000
"""How many messages' digests and sizes are cached."""

_BILLING_LINE = "x-anthropic-billing-header:"
"""Claude Code's first system block. It can differ in each request, and the provider drops it."""
_canonical = json.JSONEncoder(sort_keys=True, check_circular=False, default=repr).encode
_known: dict[bytes, bytes] = {}


@dataclass(eq=False)
class ModelRequest:
    dialect: Dialect
    messages: list[Message]
    body: dict[str, Any] | None = None
    """The request body that the messages came in, or None for a bare list."""

    @classmethod
    def of(cls, document: Any) -> ModelRequest:
        """Builds a request from a message list or a request body."""
        messages, body = split_request(document)
        for position, message in enumerate(messages, 1):
            if not isinstance(message, dict):
                raise InputError(
                    f"Message {position} is {repr(message)[:40]}. Give an object with a role."
                )
        return cls(recognise(messages, body), messages, body)

    @property
    def model(self) -> str:
        return str((self.body or {}).get("model") or "")

    @cached_property
    def digests(self) -> list[bytes]:
        return [_message_digest(message) for message in self.messages]

    @cached_property
    def prefixes(self) -> list[bytes]:
        """Entry N is the digest of the first N messages."""
        seed = self.dialect.name.encode()
        return list(accumulate(self.digests, lambda a, b: _digest(a + b), initial=seed))

    @cached_property
    def stem(self) -> int:
        """The number of messages up to and including the model's latest."""
        indexes = reversed(range(len(self.messages)))
        return next((index + 1 for index in indexes if is_from_model(self.messages[index])), 0)

    @cached_property
    def tools(self) -> str:
        """The tool definitions that the model reads ahead of the conversation, as JSON."""
        tools = (self.body or {}).get("tools") or ()
        loaded = [tool | {"cache_control": None} for tool in tools if not tool.get("defer_loading")]
        return _canonical(loaded) if loaded else ""

    @property
    def added_tools(self) -> list[str]:
        """Tool definitions that come among the messages, as Codex's do."""
        items = (each for each in self.messages if each.get("type") == "additional_tools")
        return [_canonical(item.get("tools")) for item in items]

    @cached_property
    def setup(self) -> str:
        """A digest of what a cached prefix depends on besides the messages."""
        texts = self.dialect.system_texts(self.body)
        system = [text for text in texts if not text.startswith(_BILLING_LINE)]
        return _digest(_canonical([self.model or None, self.tools, system]).encode()).hex()

    @property
    def asks_provider_to_compact(self) -> bool:
        return self.messages[-1].get("type") == "compaction_trigger"

    def with_messages(self, messages: list[Message]) -> ModelRequest:
        return replace(self, messages=messages)

    def document(self, messages: list[Message]) -> Any:
        """Returns `messages` in the request's original shape: a list or a request body."""
        return messages if self.body is None else self.body | {self.dialect.key: messages}


def is_from_model(message: Message) -> bool:
    return message.get("role") == "assistant" or str(message.get("type")).endswith("_call")


def _message_digest(message: Message) -> bytes:
    """Returns a message's digest, which is cached.

    The cache is keyed by the `marshal` form, which is five times quicker to write than the JSON but
    is not portable.
    """
    try:
        key = _digest(marshal.dumps(message, 2))
    except ValueError:  # a framework's message may hold objects of its own
        return _digest(_canonical(comparable(message)).encode())
    if (digest := _known.get(key)) is None:
        if len(_known) >= MAX_REMEMBERED:
            _known.clear()
        digest = _known[key] = _digest(_canonical(comparable(message)).encode())
    return digest


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
