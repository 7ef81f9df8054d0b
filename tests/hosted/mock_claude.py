"""Anthropic's Messages API for the mock server: what it refuses, and how it streams.

Bodies are checked against the types of Anthropic's SDK, and against the rules of its docs on
thinking, preserved thinking, structured outputs and prompt caching.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from functools import cache

from anthropic.types import ModelInfo
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from pydantic import TypeAdapter

from tests.hosted.mock_server import Status

THINKING_TYPES = {
    "claude-opus-5-6": {"adaptive"},
    "claude-sonnet-5-5": {"adaptive", "between_tools"},
    "claude-opus-5": {"adaptive", "disabled"},
    "claude-sonnet-4-6": {"adaptive", "disabled", "enabled"},
    "claude-haiku-4-5": {"disabled", "enabled"},
}
UNFORCEABLE_MODELS = {"claude-opus-5-6", "claude-sonnet-5-5"}
SCHEMA_KEYWORDS = {
    *("type", "title", "description", "required", "enum", "const", "$ref", "$defs", "default"),
    *("properties", "additionalProperties", "items", "anyOf", "allOf", "format", "minItems"),
}
USAGE = {"input_tokens": 10, "cache_read_input_tokens": 3000, "cache_creation_input_tokens": 500}


def model_info(name):
    def support(*names, value=True):
        return {name: {"supported": value} for name in names}

    every_type = ("adaptive", "between_tools", "disabled", "enabled")
    has_effort = name != "claude-haiku-4-5"
    types = {kind: {"supported": kind in THINKING_TYPES[name]} for kind in every_type}
    capabilities = support("structured_outputs", "batch", "citations", "image_input") | {
        "thinking": {"supported": True, "types": types},
        "effort": {"supported": has_effort} | support("low", "high", value=has_effort),
    }
    info = {"id": name, "type": "model", "max_input_tokens": 200_000, "max_tokens": 64_000}
    read = ModelInfo.construct(**info, capabilities=capabilities)
    assert read.capabilities.thinking.types.disabled.supported == types["disabled"]["supported"]
    assert set(info) <= set(ModelInfo.model_fields)
    return Status(200, info | {"capabilities": capabilities})


def error(status, kind, message):
    return Status(status, {"type": "error", "error": {"type": kind, "message": message}})


def text(words):
    return {"type": "text", "text": words}


def thinking():
    return {"type": "thinking", "thinking": "", "signature": ""}


def tool_use(name, id="toolu_1", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def answers(*blocks, stop=None, usage=USAGE):
    """An entry for the server's script, which refuses what Claude would."""

    def reply(body):
        try:
            check(body)
        except (AssertionError, ValueError) as fault:
            return error(400, "invalid_request_error", f"{fault!r}")
        signature = _signature(body, len(body["messages"]))
        signed = [b | {"signature": signature} if b["type"] == "thinking" else b for b in blocks]
        called = any(block["type"] == "tool_use" for block in blocks)
        reason = stop or ("tool_use" if called else "end_turn")
        return [sse(event) for event in _events(body["model"], signed, reason, usage)]

    return reply


def sse(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def _events(model, blocks, reason, usage):
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage | {"output_tokens": 1}}}
    yield {"type": "ping"}
    for index, block in enumerate(blocks):
        empty, deltas = {}, []
        if block["type"] == "text":
            empty = {"text": ""}
            pieces = re.findall(r"\S+|\s+", block["text"])
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
        elif block["type"] == "thinking":
            empty = {"signature": ""}
            deltas = [{"type": "signature_delta", "signature": block["signature"]}]
        elif block["type"] == "tool_use":
            empty, whole = {"input": {}}, json.dumps(block["input"]) if block["input"] else ""
            pieces = [whole[:5]] if reason == "max_tokens" else ["", whole[:5], whole[5:]]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    counts = {"output_tokens": 50, "output_tokens_details": {"thinking_tokens": 20}}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": counts}
    yield {"type": "message_stop"}


@cache
def _body_type():
    return TypeAdapter(MessageCreateParamsStreaming)


def _consumed(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: _consumed(inner) for key, inner in value.items()}
    return list(map(_consumed, value)) if isinstance(value, list | Iterator) else value


def _unmarked(value):
    if isinstance(value, dict):
        return {key: _unmarked(inner) for key, inner in value.items() if key != "cache_control"}
    return list(map(_unmarked, value)) if isinstance(value, list) else value


def _signature(body, turns):
    prefix = _unmarked([body.get("system"), body.get("tools"), body["messages"][:turns]])
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


def check(body):
    model, turns = body["model"], body["messages"]
    assert _consumed(_body_type().validate_python(body)) == body, "unknown fields"
    mode = body.get("thinking", {}).get("type")
    assert mode in (None, *THINKING_TYPES[model]), "thinking type"
    assert body["max_tokens"] <= 64_000, "max_tokens"
    assert model != "claude-haiku-4-5" or "effort" not in body.get("output_config", {}), "effort"
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        assert model not in UNFORCEABLE_MODELS and mode != "enabled", "forced tool"
    if mode == "enabled":
        assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"], "budget"
        if len(turns) == 3 and turns[2]["content"][0]["type"] == "tool_result":
            assert turns[1]["content"][0]["type"] == "thinking", "a tool loop without thinking"
    assert all(stop.strip() for stop in body.get("stop_sequences", ())), "blank stop"
    assert json.dumps(body).count('"cache_control"') <= 4, "too many breakpoints"
    if form := body.get("output_config", {}).get("format"):
        _check_schema(form["schema"], form["schema"], ())
    assert [turn["role"] for turn in turns] == ["user", "assistant"] * (len(turns) // 2) + ["user"]
    called = []
    for number, turn in enumerate(turns):
        blocks = turn["content"]
        assert blocks and all(b["text"].strip() for b in blocks if b["type"] == "text"), "blank"
        assert [b.get("tool_use_id") for b in blocks[: len(called)]] == called, "results first"
        called = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[A-Za-z0-9_-]+", id) for id in called), "id"
        for block in blocks:
            if block["type"] == "thinking":
                assert block["signature"] == _signature(body, number), "another conversation"


def _check_schema(schema, root, references):
    assert schema.keys() <= SCHEMA_KEYWORDS and schema.get("minItems", 0) <= 1, "keyword"
    assert schema.get("type") != "object" or schema["additionalProperties"] is False, "open"
    if reference := schema.get("$ref"):
        assert reference not in references, "recursive"
        _check_schema(root["$defs"][reference.split("/")[-1]], root, (*references, reference))
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")]
    for each in filter(None, inner):
        _check_schema(each, root, references)
