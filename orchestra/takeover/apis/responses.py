"""OpenAI's Responses."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from orchestra.takeover.apis.base import (
    Api,
    Json,
    ParsedReply,
    ParsedRequest,
    UnknownShapeError,
    new_id,
    one_turn,
)
from orchestra_agents.text.words import word_set


class ResponsesApi(Api):
    turns = word_set("input instructions")
    settings = word_set(
        """text tools tool_choice parallel_tool_calls temperature top_p max_output_tokens reasoning
        truncation"""
    )
    incidental = word_set(
        """stream stream_options store user metadata service_tier safety_identifier prompt_cache_key
        prompt_cache_retention"""
    )
    neutral: ClassVar[Mapping[str, Any]] = {"background": False, "include": [], "top_logprobs": 0}

    def read_request(self, body: Json) -> ParsedRequest:
        *instructions, message = one_turn(input_items(body["input"]))
        tools, reasoning = body.get("tools", ()), body.get("reasoning", {})
        if any(tool["type"] != "function" for tool in tools) or reasoning.get("summary"):
            raise UnknownShapeError
        return ParsedRequest(
            "\n".join(filter(None, [body.get("instructions"), *instructions])),
            message,
            body.get("text", {}).get("format", {}).get("schema"),
            [(tool["name"], tool.get("parameters")) for tool in tools],
        )

    def read_whole(self, reply: Json) -> ParsedReply:
        if reply["status"] not in ("completed", "incomplete"):
            raise UnknownShapeError
        items = reply["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        return ParsedReply(
            "".join(part.get("text", "") for part in parts),
            [
                (item["name"], item["arguments"])
                for item in items
                if item["type"] == "function_call"
            ],
            reply["status"] == "completed" and all(part["type"] != "refusal" for part in parts),
        )

    def read_events(self, events: list[Json]) -> ParsedReply:
        return self.read_whole(events[-1]["response"])

    def write_whole(self, body: Json, said: ParsedReply) -> Json:
        part = {"type": "output_text", "text": said.text, "annotations": [], "logprobs": []}
        item: Json = {
            "type": "message",
            "id": new_id("msg_"),
            "role": "assistant",
            "content": [part],
        }
        for name, arguments in said.calls:
            item = {"type": "function_call", "id": new_id("fc_"), "call_id": new_id("call_")}
            item |= {"name": name, "arguments": arguments}
        usual = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        echoed = self.settings | {"model", "instructions", "metadata"}
        return {
            **usual,
            **{name: body[name] for name in echoed if body.get(name) is not None},
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "output": [item | {"status": "completed"}],
            "usage": {
                **dict.fromkeys(["input_tokens", "output_tokens", "total_tokens"], 0),
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    def write_events(self, body: Json, whole: Json) -> Iterable[Json]:
        for number, (kind, facts) in enumerate(_events(whole)):
            yield {"type": f"response.{kind}", "sequence_number": number, **facts}


def input_items(given: Any) -> list[Json]:
    return [{"role": "user", "content": given}] if isinstance(given, str) else [*given]


def _events(whole: Json) -> Iterator[tuple[str, Json]]:
    [item] = whole["output"]
    begun: Json = whole | {"status": "in_progress", "output": [], "usage": None}
    place = {"output_index": 0, "item_id": item["id"]}
    empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    yield "output_item.added", {"output_index": 0, "item": item | empty | {"status": "in_progress"}}
    if item["type"] == "message":
        [part], place = item["content"], place | {"content_index": 0}
        yield "content_part.added", place | {"part": part | {"text": ""}}
        yield "output_text.delta", place | {"delta": part["text"], "logprobs": []}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
        yield "content_part.done", place | {"part": part}
    else:
        yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
        yield "function_call_arguments.done", place | {n: item[n] for n in ("name", "arguments")}
    yield "output_item.done", {"output_index": 0, "item": item}
    yield "completed", {"response": whole}
