"""Chat Completions messages, as the log readers build them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from orchestra_agents.transcripts.convert import marked_error
from orchestra_agents.transcripts.dialects.base import NO_OUTPUT, plain_text
from orchestra_agents.transcripts.text_mode import HARNESS_TAG
from orchestra_engine.request import Message

RESUMED = "The log holds an earlier compaction, and was read from there on."


def assistant(content: Any, calls: Sequence[Message] = ()) -> Message:
    message: Message = {"role": "assistant", "content": plain_text(content) or None}
    return message | {"tool_calls": list(calls)} if calls else message


def result(call_id: str, content: Any, is_error: bool = False) -> Message:
    text = plain_text(content) or NO_OUTPUT
    text = marked_error(text) if is_error else text
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def harness(content: Any) -> Message:
    """A user message that no person typed, tagged so that it is known as such later."""
    return {"role": "user", "content": f"<{HARNESS_TAG}>\n{plain_text(content)}\n</{HARNESS_TAG}>"}


def ancestry(last: Message, by_id: Mapping[Any, Message], parent_key: str) -> list[Message]:
    """The records from the root of a tree to `last`."""
    chain, seen = [], set()
    record: Message | None = last
    while record is not None and id(record) not in seen:
        seen.add(id(record))
        chain.append(record)
        record = by_id.get(record.get(parent_key))
    return chain[::-1]
