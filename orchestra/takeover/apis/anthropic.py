"""Anthropic's Messages."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from orchestra.takeover.apis.base import (
    Api,
    Json,
    ParsedReply,
    ParsedRequest,
    UnknownShapeError,
    new_id,
    one_turn,
    plain_text,
)
from orchestra_agents.text.words import word_set

_ENDED = ("end_turn", "tool_use", "stop_sequence")


class MessagesApi(Api):
    turns = word_set("messages system")
    settings = word_set(
        """output_config output_format tools tool_choice temperature top_p top_k max_tokens
        stop_sequences"""
    )
    incidental = word_set("stream metadata service_tier cache_control")
    # A caller that asks for thinking may read it, and has to send it back with a tool's result.
    neutral: ClassVar[Mapping[str, Any]] = {"thinking": {"type": "disabled"}}

    def read_request(self, body: Json) -> ParsedRequest:
        [message] = one_turn(body["messages"])
        format = body.get("output_config", {}).get("format") or body.get("output_format") or {}
        tools = [(tool["name"], tool["input_schema"]) for tool in body.get("tools", ())]
        return ParsedRequest(
            plain_text(body.get("system", "")), message, format.get("schema"), tools
        )

    def read_whole(self, reply: Json) -> ParsedReply:
        blocks = reply["content"]
        return ParsedReply(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            [(b["name"], json.dumps(b["input"])) for b in blocks if b["type"] == "tool_use"],
            reply["stop_reason"] in _ENDED,
        )

    def read_events(self, events: list[Json]) -> ParsedReply:
        if events[-1]["type"] != "message_stop":
            raise UnknownShapeError
        said = ParsedReply()
        for event in events:
            block, delta = event.get("content_block", {}), event.get("delta", {})
            said.text += block.get("text", "") + delta.get("text", "")
            if block.get("type") == "tool_use":
                said.calls.append((block["name"], ""))
            if "partial_json" in delta:
                said.calls[-1] = said.calls[-1][0], said.calls[-1][1] + delta["partial_json"]
            if delta.get("stop_reason"):
                said.is_whole = delta["stop_reason"] in _ENDED
        return said

    def write_whole(self, body: Json, said: ParsedReply) -> Json:
        block: Json = {"type": "text", "text": said.text}
        for name, arguments in said.calls:
            block = {"type": "tool_use", "id": new_id("toolu_"), "name": name}
            block["input"] = json.loads(arguments)
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [block],
            "stop_reason": "tool_use" if said.calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def write_events(self, body: Json, whole: Json) -> Iterable[Json]:
        [block] = whole["content"]
        if block["type"] == "text":
            begun, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            begun = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        ending = {name: whole[name] for name in ("stop_reason", "stop_sequence")}
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        yield {"type": "content_block_start", "index": 0, "content_block": begun}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 0}}
        yield {"type": "message_stop"}
