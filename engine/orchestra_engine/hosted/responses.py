"""The Responses API, for models that need it, translated to and from Chat Completions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from orchestra_engine.hosted.wire import REASONING_ITEMS
from orchestra_engine.request import Message

Json = dict[str, Any]

_SAME_FIELDS = ("model", "stream", "temperature", "top_p")
_MIN_OUTPUT_TOKENS = 16
_CUT_SHORT = {"max_output_tokens": "length", "content_filter": "content_filter"}


def responses_body(chat: Mapping[str, Any]) -> Json:
    """Converts a Chat Completions body to a Responses body.

    The server is told to store nothing, so the model's reasoning comes back encrypted, to be sent
    again with the next turn.
    """
    limit = chat.get("max_completion_tokens") or chat["max_tokens"]
    body = {name: chat[name] for name in _SAME_FIELDS if name in chat} | {
        "input": [item for message in chat["messages"] for item in _items(message)],
        "max_output_tokens": max(limit, _MIN_OUTPUT_TOKENS),
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    if "reasoning_effort" in chat:
        body["reasoning"] = {"effort": chat["reasoning_effort"]}
    if "response_format" in chat:
        form = chat["response_format"]
        body["text"] = {"format": {"type": form["type"], **form.get("json_schema", {})}}
    if "tools" in chat:
        # Unlike Chat Completions, the Responses API makes tools strict by default.
        plain = {"type": "function", "strict": False, "parameters": None}
        body["tools"] = [plain | t["function"] if "function" in t else t for t in chat["tools"]]
        choice = chat["tool_choice"]
        if isinstance(choice, Mapping) and "function" in choice:
            choice = {"type": "function", "name": choice["function"].get("name")}
        body["tool_choice"] = choice
    return body


def chat_event(event: Mapping[str, Any]) -> Json:
    """Converts a stream's event, or a whole response, to a Chat Completions chunk.

    A failure comes back as `{"error": …}`.
    """
    match event.get("type", event.get("object")):
        case "response.output_text.delta":
            return _choice({"content": event["delta"]})
        case "response.refusal.delta":
            return _choice({"refusal": event["delta"]})
        case "response.completed" | "response.incomplete" | "response.failed":
            return _ending(event["response"], with_text=False)
        case "response":
            return _ending(event, with_text=True)
        case "error":
            return {"error": event.get("error") or event}
    return {"error": event.get("error")}


def _items(message: Message) -> Iterator[Json]:
    role, content = message.get("role"), message.get("content") or ""
    if isinstance(content, list):
        content = [_part(part, role) for part in content]
    if role == "tool":
        call_id = message.get("tool_call_id")
        yield {"type": "function_call_output", "call_id": call_id, "output": content}
        return
    yield from message.get(REASONING_ITEMS, ())
    if content or not message.get("tool_calls"):
        yield {"role": role, "content": content}
    for call in message.get("tool_calls") or ():
        yield {"type": "function_call", "call_id": call.get("id"), **call.get("function", {})}


def _part(part: Mapping[str, Any], role: object) -> Mapping[str, Any]:
    if part.get("type") == "text":
        kind = "output_text" if role == "assistant" else "input_text"
        return {"type": kind, "text": part["text"]}
    if part.get("type") == "image_url":
        image = part["image_url"]
        detail = image.get("detail", "auto")
        return {"type": "input_image", "image_url": image["url"], "detail": detail}
    return part


def _ending(response: Mapping[str, Any], *, with_text: bool) -> Json:
    if response.get("error"):
        return {"error": response["error"]}
    output = response.get("output") or ()
    delta: Json = {
        REASONING_ITEMS: [item for item in output if item["type"] == "reasoning"],
        "tool_calls": [
            {"index": index, "id": item["call_id"], "function": item}
            for index, item in enumerate(output)
            if item["type"] == "function_call" and item.get("status") != "incomplete"
        ],
    }
    if with_text:
        parts = [part for item in output if item["type"] == "message" for part in item["content"]]
        delta["content"] = "".join(part.get("text", "") for part in parts)
        delta["refusal"] = "".join(part.get("refusal", "") for part in parts)
    reason = (response.get("incomplete_details") or {}).get("reason")
    usage = response.get("usage") or {}
    return _choice(delta, _CUT_SHORT.get(reason, "error") if reason else "stop") | {
        "usage": {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
            "prompt_tokens_details": usage.get("input_tokens_details"),
            "completion_tokens_details": usage.get("output_tokens_details"),
        }
    }


def _choice(delta: Json, finish_reason: str | None = None) -> Json:
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}
