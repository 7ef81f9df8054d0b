"""Finds and removes attachments: images, files and the results of server tools.

They fill a model's context, but are not text that can be quoted. Each format has its own names for
these parts, so the same code can read all three.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from orchestra_agents.coding.transcripts.paths import Message, Path

IMAGE_TOKENS = 1600
"""About what a provider charges for a screenshot, after scaling it down."""
_TEXT_CHARACTERS, _FILE_CHARACTERS = 4, 50
"""Characters per token in text (encrypted or not), and in a base64 file (mostly not text)."""
_TINY_IMAGE_CHARACTERS = 200
"""An inline image this short has a few pixels, and costs next to nothing."""

_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_DOCUMENTS = ("document", "search_result", "file", "input_file", "input_audio")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_HOSTED_RESULTS = ("results", "outputs", "output", "result")
_ONE_PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR42mP4DwABAQEAHLC"
    "MmQAAAABJRU5ErkJggg=="
)


@dataclass(frozen=True)
class Attachment:
    kind: Literal["image", "document", "server_tool"]
    tokens: int
    """An estimate, since only the provider knows the real count."""
    path: Path


def find_attachments(holder: Message, path: Path = ()) -> Iterator[Attachment]:
    """Yields the attachments of a message, or of one of its parts."""
    kind = _kind(holder)
    if kind in _IMAGES or kind == "image_generation_call":
        is_tiny = _size(holder) < _TINY_IMAGE_CHARACTERS and "base64" in str(holder)
        if not is_tiny and holder.get("result", "") is not None:
            yield Attachment("image", IMAGE_TOKENS, path)
    elif kind in _DOCUMENTS:
        source = holder.get("source")
        is_text = kind == "search_result" or _kind(source) in ("text", "content")
        size = _size(holder)
        as_file = max(IMAGE_TOKENS, size // _FILE_CHARACTERS)
        yield Attachment("document", size // _TEXT_CHARACTERS if is_text else as_file, path)
    elif kind in _SERVER_CALLS or kind.endswith("_tool_result") or _is_hosted_call(holder):
        yield Attachment("server_tool", _size(holder) // _TEXT_CHARACTERS, path)
    else:
        for key in ("content", "output"):
            inner = holder.get(key)
            if isinstance(inner, dict):
                yield from find_attachments(inner, (*path, key))
            for index, part in enumerate(inner if isinstance(inner, list) else ()):
                if isinstance(part, dict):
                    yield from find_attachments(part, (*path, key, index))


def without_attachments(holder: Message) -> Message:
    """Returns the message with a placeholder for each attachment that the provider lets us drop."""
    kind = _kind(holder)
    if not any(find_attachments(holder)):
        return holder
    if kind == "computer_screenshot":  # its call must be answered by an image
        return {"type": kind, "image_url": _ONE_PIXEL}
    if kind in _IMAGES or kind in _DOCUMENTS:
        note = "[Image omitted]" if kind in _IMAGES else "[File omitted]"
        is_responses = kind in ("input_image", "input_file")
        return {"type": "input_text" if is_responses else "text", "text": note}
    if _is_hosted_call(holder):  # the item stays, since reasoning may be tied to it
        return holder | {key: None for key in _HOSTED_RESULTS if key in holder}
    if kind in _SERVER_CALLS or kind.endswith("_tool_result"):
        return holder
    changed = {}
    for key in ("content", "output"):
        inner = holder.get(key)
        if isinstance(inner, dict):
            changed[key] = without_attachments(inner)
        elif isinstance(inner, list):
            parts = [without_attachments(p) if isinstance(p, dict) else p for p in inner]
            changed[key] = _without_server_calls(parts)  # type: ignore[assignment]
    return holder | changed


def _without_server_calls(blocks: Sequence[Any]) -> list[Any]:
    """Replaces each server tool's call and result with a short note.

    A call without its result stays. So does a tool search, since it loads the tools that it finds.
    """
    calls = {str(block.get("id")): block for block in blocks if _kind(block) in _SERVER_CALLS}
    done = {
        call_id
        for block in blocks
        if _kind(block).endswith("_tool_result") and _kind(block) != "tool_search_tool_result"
        if (call_id := str(block.get("tool_use_id"))) in calls
    }
    kept = []
    for block in blocks:
        if _kind(block) in _SERVER_CALLS and str(block.get("id")) in done:
            asked = json.dumps(block.get("input"), ensure_ascii=False)
            about = f"{block.get('name')} {asked if len(asked) <= 200 else ''}".strip()
            kept.append({"type": "text", "text": f"[Results omitted: {about}]"})
        elif done and _kind(block) == "text":  # citations point into the results
            kept.append({key: value for key, value in block.items() if key != "citations"})
        elif not (_kind(block) and str(block.get("tool_use_id")) in done):
            kept.append(block)
    return kept


def _kind(part: Any) -> str:
    kind = part.get("type") if isinstance(part, dict) else None
    return kind if isinstance(kind, str) else ""


def _is_hosted_call(item: Message) -> bool:
    return _kind(item).endswith("_call") and not item.get("call_id")


def _size(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0
