"""Converts a Chat Completions conversation to Claude's system prompt and alternating turns."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from orchestra_engine.errors import UnsupportedError
from orchestra_engine.hosted.wire import CLAUDE_TURN
from orchestra_engine.request import Message

Json: TypeAlias = dict[str, Any]

THINKING_BLOCKS = ("thinking", "redacted_thinking")
_CALL_ID = re.compile(r"[A-Za-z0-9_-]+")
_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)


class Conversation:
    """A conversation in Claude's form.

    `system` and `turns` are ready to send. `digest` is a hash of both and of the tools.

    Claude refuses a thinking block if anything before it has changed since it was written, as
    happens when a history is compacted. So each reply records the digest of its request, and its
    thinking is sent back only while that digest still matches.
    """

    def __init__(self, messages: Sequence[Message], tools: Sequence[Json]) -> None:
        self.system: list[Json] = []
        self.turns: list[Json] = []
        leading = 0
        while leading < len(messages) and messages[leading].get("role") in ("system", "developer"):
            self.system += _blocks(messages[leading].get("content"))
            leading += 1
        self._hash = hashlib.sha256(_canonical([tools, _unmarked(self.system)]))
        self._hashed_turns = 0
        for message in messages[leading:]:
            if message.get("role") == "assistant":
                self._add_reply(message)
            elif message.get("role") == "tool":
                self._add("user", [_result(message)])
            else:  # not every model takes a system message after the first turn
                self._add("user", _blocks(message.get("content")))
        if not self.turns or self.turns[-1]["role"] == "assistant":
            self._add("user", _blocks("Go on."))
        self.digest = self._digest()

    @property
    def lacks_thinking(self) -> bool:
        """Whether a tool loop is under way that did not begin with a thinking block."""
        first_reply = None
        for turn in reversed(self.turns):
            if turn["role"] == "assistant":
                first_reply = turn
            elif turn["content"][0]["type"] != "tool_result":
                break
        return first_reply is not None and first_reply["content"][0]["type"] not in THINKING_BLOCKS

    def _add_reply(self, message: Message) -> None:
        blocks = _blocks(message.get("content")) + list(map(_call, message.get("tool_calls") or ()))
        if not blocks:
            return
        if not self.turns:
            self._add("user", _blocks("Begin."))
        saved = message.get(CLAUDE_TURN)
        if (
            saved
            and self.turns[-1]["role"] == "user"
            and saved["prefix"] == self._digest()
            and _visible(saved["content"]) == _visible(blocks)
        ):
            blocks = list(saved["content"])
        self._add("assistant", blocks)

    def _add(self, role: str, blocks: list[Json]) -> None:
        if self.turns and self.turns[-1]["role"] == role:
            content = self.turns[-1]["content"]
            content += blocks
            content.sort(key=lambda block: block["type"] != "tool_result")  # results come first
        elif blocks:
            self.turns.append({"role": role, "content": blocks})

    def _digest(self) -> str:
        """Returns the hash of the conversation so far. The hashed turns must not change later."""
        for turn in self.turns[self._hashed_turns :]:
            self._hash.update(_canonical(_unmarked(turn["content"])))
        self._hashed_turns = len(self.turns)
        return self._hash.hexdigest()


def _canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=str).encode()


def _unmarked(blocks: Sequence[Json]) -> list[Json]:
    """Strips cache breakpoints, which may move without invalidating the thinking after them."""
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks]


def _visible(blocks: Sequence[Json]) -> tuple[str, list[tuple[Any, ...]]]:
    """Returns a reply's text and tool calls: the parts that a caller sees and may have edited."""
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = [(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
    return text.strip(), calls


def _blocks(content: Any) -> list[Json]:
    """Converts a message's content to blocks, dropping blank text, which Claude refuses."""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or ()
    blocks = map(_block, parts)
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _block(part: Mapping[str, Any]) -> Json:
    mark = {"cache_control": part["cache_control"]} if "cache_control" in part else {}
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return {"type": "text", "text": text} | mark
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            return {"type": "image", "source": _source(url)} | mark
        case {"type": "file", "file": {"file_data": str(url)}}:
            return {"type": "document", "source": _source(url)} | mark
    raise UnsupportedError(
        f"A message has a part of type {part.get('type')!r}, which Claude cannot read in this "
        "form. Send text, an image_url, or a file with file_data."
    )


def _source(url: str) -> Json:
    if inline := _DATA_URL.fullmatch(url):
        return {"type": "base64", "media_type": inline[1], "data": inline[2]}
    return {"type": "url", "url": url}


def _call(call: Mapping[str, Any]) -> Json:
    function = call.get("function", {})
    arguments = function.get("arguments")
    with suppress(TypeError, ValueError):
        arguments = json.loads(arguments)
    return {
        "type": "tool_use",
        "id": _call_id(call.get("id")),
        "name": function.get("name"),
        "input": arguments if isinstance(arguments, dict) else {},
    }


def _result(message: Message) -> Json:
    result: Json = {"type": "tool_result", "tool_use_id": _call_id(message.get("tool_call_id"))}
    if content := _blocks(message.get("content")):
        result["content"] = content
    return result


def _call_id(given: object) -> str:
    """Returns the id, or a hash of it if it has characters that Claude refuses.

    Ids written by another model may have such characters.
    """
    text = str(given)
    return text if _CALL_ID.fullmatch(text) else hashlib.sha256(_canonical(text)).hexdigest()[:24]
