"""OpenAI's Chat Completions."""

from __future__ import annotations

import json
import time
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
)
from orchestra_agents.text.words import word_set

_ENDED = ("stop", "tool_calls")


class ChatCompletionsApi(Api):
    turns = word_set("messages")
    settings = word_set(
        """response_format tools tool_choice parallel_tool_calls temperature top_p max_tokens stop
        max_completion_tokens reasoning_effort verbosity frequency_penalty presence_penalty"""
    )
    incidental = word_set(
        """stream stream_options seed user metadata service_tier safety_identifier prompt_cache_key
        prompt_cache_retention"""
    )
    neutral: ClassVar[Mapping[str, Any]] = {"n": 1, "logprobs": False, "store": False}

    def read_request(self, body: Json) -> ParsedRequest:
        *instructions, message = one_turn(body["messages"])
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        functions = [tool["function"] for tool in body.get("tools", ())]
        tools = [(function["name"], function.get("parameters")) for function in functions]
        return ParsedRequest("\n".join(instructions), message, schema, tools)

    def read_whole(self, reply: Json) -> ParsedReply:
        [choice] = reply["choices"]
        message = choice["message"]
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [(function["name"], function["arguments"]) for function in functions]
        is_whole = choice["finish_reason"] in _ENDED and not message.get("refusal")
        return ParsedReply(message.get("content") or "", calls, is_whole)

    def read_events(self, events: list[Json]) -> ParsedReply:
        choices = [choice for event in events for choice in event["choices"]]
        if not (endings := [c["finish_reason"] for c in choices if c.get("finish_reason")]):
            raise UnknownShapeError
        deltas, calls = (
            [choice.get("delta") or {} for choice in choices],
            dict[int, tuple[str, str]](),
        )
        for part in (part for delta in deltas for part in delta.get("tool_calls") or ()):
            name, arguments = calls.get(part["index"], ("", ""))
            more = part.get("function") or {}
            calls[part["index"]] = (
                name or more.get("name") or "",
                arguments + (more.get("arguments") or ""),
            )
        is_whole = endings[-1] in _ENDED and not any(delta.get("refusal") for delta in deltas)
        return ParsedReply(
            "".join(d.get("content") or "" for d in deltas), [*calls.values()], is_whole
        )

    def write_whole(self, body: Json, said: ParsedReply) -> Json:
        message: Json = {
            "role": "assistant",
            "content": None if said.calls else said.text,
            "refusal": None,
        }
        for name, arguments in said.calls:
            function = {"name": name, "arguments": arguments}
            message["tool_calls"] = [
                {"id": new_id("call_"), "type": "function", "function": function}
            ]
        ending = "tool_calls" if said.calls else "stop"
        return {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": body["model"],
            "choices": [
                {"index": 0, "message": message, "finish_reason": ending, "logprobs": None}
            ],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def write_events(self, body: Json, whole: Json) -> Iterable[Json]:
        [choice], frame = (
            whole["choices"],
            whole | {"object": "chat.completion.chunk", "usage": None},
        )
        delta = dict(choice["message"])
        if "tool_calls" in delta:
            delta["tool_calls"] = [{"index": 0, **call} for call in delta["tool_calls"]]
        for part, ending in ((delta, None), ({}, choice["finish_reason"])):
            yield frame | {"choices": [{"index": 0, "delta": part, "finish_reason": ending}]}
        if (body.get("stream_options") or {}).get("include_usage"):
            yield frame | {"choices": [], "usage": whole["usage"]}

    def stream_of(self, body: Json, whole: Json) -> str:
        events = [*map(json.dumps, self.write_events(body, whole)), "[DONE]"]
        return "".join(f"data: {event}\n\n" for event in events)
