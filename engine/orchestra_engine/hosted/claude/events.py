"""Translates the events of a Messages stream into Chat Completions chunks."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from orchestra_engine.hosted.claude.turns import THINKING_BLOCKS, Json
from orchestra_engine.hosted.wire import CLAUDE_TURN

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class MessageDecoder:
    """Decodes one reply. Text is passed on at once, and everything else when the reply ends."""

    def __init__(self, prefix_digest: str) -> None:
        self._prefix_digest = prefix_digest
        self._blocks: dict[int, Json] = {}
        self._usage: Json = {}
        self._stop_reason = ""

    def __call__(self, event: Mapping[str, Any]) -> Json:
        """Returns the chunk for one event, or `{"error": …}` for a failure.

        Events of other types, such as pings, are skipped.
        """
        match event.get("type"):
            case "message_start":
                self._usage = dict(event["message"].get("usage") or {})
            case "content_block_start":
                block = self._blocks[event["index"]] = dict(event["content_block"])
                return _chunk({"content": block.get("text")})
            case "content_block_delta":
                block, delta = self._blocks[event["index"]], event["delta"]
                if field := _DELTA_FIELDS.get(delta["type"]):
                    block[field] = (block.get(field) or "") + delta[field]
                return _chunk({"content": delta.get("text")})
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                counts = event.get("usage") or {}  # running totals
                self._usage |= {name: value for name, value in counts.items() if value}
            case "message_stop":
                return self._ending(None)
            case "message":  # from a gateway that does not stream
                self._blocks = dict(enumerate(event["content"]))
                self._usage, self._stop_reason = event["usage"], event["stop_reason"]
                return self._ending("".join(block.get("text", "") for block in event["content"]))
        return {"error": event.get("error")}

    def _ending(self, text: str | None) -> Json:
        reason = _FINISH_REASONS.get(self._stop_reason, "error")
        is_whole = reason in ("stop", "tool_calls")
        blocks = [b for b in self._blocks.values() if b["type"] != "text" or b["text"].strip()]
        if not is_whole and blocks and blocks[-1]["type"] == "tool_use":
            blocks.pop()  # its arguments were cut off
        calls = [block for block in blocks if block["type"] == "tool_use"]
        for call in calls:
            if arguments := call.pop("partial_json", None):
                call["input"] = json.loads(arguments)
        delta: Json = {"content": text, "tool_calls": list(map(_call, calls))}
        if is_whole and any(block["type"] in THINKING_BLOCKS for block in blocks):
            delta[CLAUDE_TURN] = {"prefix": self._prefix_digest, "content": blocks}
        return _chunk(delta, reason) | {"usage": _usage(self._usage)}


def _call(block: Json) -> Json:
    arguments = json.dumps(block["input"], ensure_ascii=False)
    return {"id": block["id"], "function": {"name": block["name"], "arguments": arguments}}


def _usage(usage: Json) -> Json:
    """Converts Claude's usage to the Chat Completions form.

    Claude's `input_tokens` leaves out cache reads and writes, so they are added back.
    """
    read = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    by_lifetime = usage.get("cache_creation") or {}
    return {
        "prompt_tokens": (usage.get("input_tokens") or 0) + read + written,
        "completion_tokens": usage.get("output_tokens"),
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        "reasoning_tokens": (usage.get("output_tokens_details") or {}).get("thinking_tokens"),
        "hour_write_tokens": by_lifetime.get("ephemeral_1h_input_tokens"),
        "cost": usage.get("cost"),
    }


def _chunk(delta: Json, finish_reason: str | None = None) -> Json:
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}
