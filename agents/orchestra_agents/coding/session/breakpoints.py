"""Carries the client's `cache_control` marks over to a compacted history."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from orchestra_engine.request import Message

_MARK = "cache_control"
_UNMARKABLE = ("thinking", "redacted_thinking")


def marks(records: Any) -> Iterator[dict[str, Any]]:
    """Yields the `cache_control` marks on messages, blocks or tools, in order."""
    for record in records if isinstance(records, list) else ():
        if isinstance(record, dict):
            yield from marks(record.get("content"))
            if isinstance(record.get(_MARK), dict):
                yield record[_MARK]


def unmarked(records: list[Any]) -> list[Any]:
    return [
        {
            key: unmarked(value) if key == "content" and isinstance(value, list) else value
            for key, value in record.items()
            if key != _MARK
        }
        if isinstance(record, dict)
        else record
        for record in records
    ]


def with_mark_of(replaced: Sequence[Message], compacted: list[Message]) -> list[Message]:
    """Marks the last compacted block if any of the replaced messages was marked.

    This never adds a mark or changes their order. Every later request begins with that block, so
    what is cached there is read again.
    """
    marked = next((message for message in reversed(replaced) if any(marks([message]))), None)
    if marked is None:
        return compacted
    *_, mark = marks([marked])
    for index in reversed(range(len(compacted))):
        message = compacted[index]
        content = message.get("content") or []
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if _MARK in marked:  # some gateways take it on the message itself
            message = message | {_MARK: mark}
        elif blocks and blocks[-1].get("type") not in _UNMARKABLE:
            message = message | {"content": [*blocks[:-1], blocks[-1] | {_MARK: mark}]}
        else:
            continue
        return [*compacted[:index], message, *compacted[index + 1 :]]
    return compacted
