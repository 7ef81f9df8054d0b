"""Helpers with which the log readers build Chat Completions messages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from orchestra_agents.coding.transcripts.convert import marked_error
from orchestra_agents.coding.transcripts.dialects.base import NO_OUTPUT, plain_text
from orchestra_agents.coding.transcripts.harness import HARNESS_TAG
from orchestra_agents.coding.transcripts.paths import Message

RESUMED = "The log holds an earlier compaction, and was read from there on."
THOUGHT = "orchestra_thought"
"""The message key under which a reader stores a response's thinking. The loader removes it."""


def person(text: str, images: Sequence[str] = ()) -> list[Message]:
    """Returns a list holding the user's message, or an empty list if it has no text or images."""
    words = [{"type": "text", "text": text}] if text.strip() else []
    shown = [{"type": "image_url", "image_url": {"url": url}} for url in images]
    content = [*words, *shown] if shown else text
    return [{"role": "user", "content": content}] if words or shown else []


def assistant(content: Any, calls: Sequence[Message] = (), thought: str | None = None) -> Message:
    message: Message = {"role": "assistant", "content": plain_text(content) or None}
    if thought:
        message[THOUGHT] = thought
    return message | {"tool_calls": list(calls)} if calls else message


def with_exit_code(output: str, code: Any) -> str:
    """Adds the exit status to the output, for a client that records it separately."""
    return f"Exit code {code}\n{output}" if isinstance(code, int) and code else output


def result(call_id: str, content: Any, is_error: bool = False) -> Message:
    text = plain_text(content) or NO_OUTPUT
    text = marked_error(text) if is_error else text
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def harness(content: Any, tag: str = HARNESS_TAG) -> Message:
    """Builds a user-role message that the client wrote, tagged to tell it from typed text."""
    return {"role": "user", "content": f"<{tag}>\n{plain_text(content)}\n</{tag}>"}


def ancestry(last: Message, by_id: Mapping[Any, Message], parent_key: str) -> list[Message]:
    """Returns the chain of records from the root of the tree down to `last`."""
    chain, seen = [], set()
    record: Message | None = last
    while record is not None and id(record) not in seen:
        seen.add(id(record))
        chain.append(record)
        record = by_id.get(record.get(parent_key))
    return chain[::-1]
