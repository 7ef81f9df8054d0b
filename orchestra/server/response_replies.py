"""Completions and chunks in the wire format of the Responses API."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterator
from itertools import count

from orchestra.server.errors import ApiError
from orchestra.server.replies import Json, logprobs_json, trust_fields
from orchestra.server.response_items import ResponsesBody
from orchestra_engine.completion import Chunk, Completion, Usage

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED = {
    "instructions", "metadata", "parallel_tool_calls", "reasoning",
    "temperature", "text", "tool_choice", "top_p",
}  # fmt: skip


class ResponseReplies:
    """Writes the reply to one request, whole or as events. Its message comes before its calls."""

    def __init__(self, body: ResponsesBody, model: str) -> None:
        self._most_calls = None if body.parallel_tool_calls else 1
        self._tools = body.offered_tools
        self._head: Json = body.model_dump(include=_ECHOED, by_alias=True) | {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "max_output_tokens": body.max_tokens,
            "tools": [tool.model_dump() for tool in body.tools if tool.type != "hosted"],
            "status": "in_progress",
            "output": [],
            "store": False,
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }
        self._message = {"id": _new_id("msg"), "type": "message", "role": "assistant"}
        self._text_place = {"item_id": self._message["id"], "output_index": 0, "content_index": 0}
        self._numbers = count()
        self._has_begun = self._has_text = False

    def whole(self, completion: Completion) -> Json:
        reason = _INCOMPLETE.get(completion.finish_reason)
        status = "incomplete" if reason else "completed"
        output: list[Json] = []
        if completion.text or self._has_text or not completion.tool_calls:
            part = _text_part(completion.text) | {"logprobs": logprobs_json(completion)}
            output.append(self._message | {"status": status, "content": [part]})
        for call in completion.tool_calls[: self._most_calls]:
            item = self._tools.call_item(call.name, call.arguments)
            item_id = _new_id("fc" if item["type"] == "function_call" else "ctc")
            output.append(item | {"id": item_id, "status": "completed", "call_id": call.id})
        return self._head | {
            "status": status,
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "usage": _usage(completion.usage),
            "timings": completion.timings,
            **trust_fields(completion),
        }

    def events(self, chunk: Chunk) -> Iterator[Json]:
        if not self._has_begun:
            self._has_begun = True
            yield self._event("created", response=self._head)
            yield self._event("in_progress", response=self._head)
        if chunk.text:
            yield from self._open_text()
            yield self._event(
                "output_text.delta", **self._text_place, delta=chunk.text, logprobs=[]
            )
        if chunk.completion is None:
            return
        response = self.whole(chunk.completion)
        for index, item in enumerate(response["output"]):
            yield from (
                self._close_text(item) if item["type"] == "message" else self._call(index, item)
            )
            yield self._event("output_item.done", output_index=index, item=item)
        yield self._event(response["status"], response=response)

    def last_event(self, error: ApiError | None) -> Json | None:
        """Returns the event that ends a failed stream, or None if it did not fail.

        Clients look for the error's fields both beside `type` and under `error`, so both have them.
        """
        if error is None:
            return None
        body = error.body()
        return body["error"] | body | {"type": "error", "sequence_number": next(self._numbers)}  # type: ignore[no-any-return]

    def _open_text(self) -> Iterator[Json]:
        if not self._has_text:
            self._has_text = True
            item = self._message | {"status": "in_progress", "content": []}
            yield self._event("output_item.added", output_index=0, item=item)
            yield self._event("content_part.added", **self._text_place, part=_text_part(""))

    def _close_text(self, message: Json) -> Iterator[Json]:
        [part] = message["content"]
        yield from self._open_text()
        place = self._text_place
        yield self._event("output_text.done", **place, text=part["text"], logprobs=part["logprobs"])
        yield self._event("content_part.done", **place, part=part)

    def _call(self, index: int, call: Json) -> Iterator[Json]:
        field = "arguments" if call["type"] == "function_call" else "input"
        begun = call | {"status": "in_progress", field: ""}
        yield self._event("output_item.added", output_index=index, item=begun)
        place, kind = {"item_id": call["id"], "output_index": index}, f"{call['type']}_{field}"
        yield self._event(f"{kind}.delta", **place, delta=call[field])
        yield self._event(f"{kind}.done", **place, name=call["name"], **{field: call[field]})

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
