"""Completions and chunks in OpenAI's wire format, with Mercury's `diffusing` frames."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Any

from orchestra.server.errors import ApiError
from orchestra.server.parameters import ChatBody, ChoicesBody
from orchestra_engine.completion import Cell, Chunk, Completion, Usage

Json = dict[str, Any]

NOISE = "\N{LIGHT SHADE}"


class ChoiceReplies:
    """Writes the reply to one chat or text completion request, whole or as events."""

    def __init__(self, body: ChoicesBody, model: str) -> None:
        self._body = body
        self._chat = body if isinstance(body, ChatBody) else None
        kind = "chat.completion.chunk" if body.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if self._chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": kind if self._chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }
        self._role = {"role": "assistant"}
        self._committed = ""
        self._canvas: list[Cell] = []  # of the last frame

    def whole(self, completion: Completion) -> Json:
        content: Json = {"text": completion.text}
        if self._chat:
            message: Json = {"role": "assistant", "content": completion.text, "refusal": None}
            if calls := self._tool_calls(completion):
                message |= {"content": completion.text or None, "tool_calls": calls}
            content = {"message": message}
        ending = self._ending(completion) | _totals(completion)
        return self._choice(content | self._logprobs(completion), completion.finish_reason) | ending

    def events(self, chunk: Chunk) -> Iterator[Json]:
        completion = chunk.completion
        if self._body.diffusing:
            self._committed += chunk.text
            if completion is not None:
                yield self._frame((), progress=1.0)
            elif chunk.text or (chunk.canvas is not None and list(chunk.canvas) != self._canvas):
                self._canvas = list(chunk.canvas or ())
                yield self._frame(self._canvas, progress=0.0)
        elif chunk.text:
            yield self._delta({"content": chunk.text})
        if completion is None:
            return
        for index, call in enumerate(self._tool_calls(completion)):
            yield self._delta({"tool_calls": [{"index": index, **call}]})
        last = self._delta({}, completion.finish_reason)
        last["choices"][0] |= self._logprobs(completion)
        yield last | self._ending(completion)
        if self._body.stream_options.include_usage:
            yield {**self._head, "choices": [], **_totals(completion)}

    def last_event(self, error: ApiError | None) -> Json | str:
        return "[DONE]" if error is None else error.body()

    def _logprobs(self, completion: Completion) -> Json:
        if not (self._chat and self._chat.logprobs):
            return {}
        return {"logprobs": {"content": logprobs_json(completion), "refusal": None}}

    def _ending(self, completion: Completion) -> Json:
        ending = trust_fields(completion)
        if self._chat and self._chat.reasoning_summary:
            ending["reasoning_summary"] = {"content": None, "status": "unavailable"}
        return ending

    def _frame(self, canvas: Sequence[Cell], progress: float) -> Json:
        cells = [Cell(NOISE, "noise") if cell.state == "noise" else cell for cell in canvas]
        text = self._committed + "".join(cell.text for cell in cells)
        meta = {"diffusion_content": True, "diffusion_progress": progress, "canvas": cells}
        return self._delta({"content": text}) | {"diffusion_meta": meta}

    def _delta(self, delta: Json, finish_reason: str | None = None) -> Json:
        if not self._chat:
            return self._choice({"text": delta.get("content", "")}, finish_reason)
        delta, self._role = self._role | delta, {}
        return self._choice({"delta": delta}, finish_reason)

    def _choice(self, content: Json, finish_reason: str | None) -> Json:
        choice = {"index": 0, "logprobs": None, **content, "finish_reason": finish_reason}
        return {**self._head, "choices": [choice]}

    def _tool_calls(self, completion: Completion) -> list[Json]:
        most = None if self._chat and self._chat.parallel_tool_calls else 1
        return [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in completion.tool_calls[:most]
        ]


def trust_fields(completion: Completion) -> Json:
    """Returns Orchestra's extra reply fields, which say how far the text can be trusted."""
    verdict = {
        name: completion.extra[name] for name in ("skill", "run") if name in completion.extra
    }
    return verdict | ({"closed_early": True} if completion.closed_early else {})


def logprobs_json(completion: Completion) -> list[Json]:
    return [
        {"token": t.text, "logprob": t.logprob, "bytes": list(t.text.encode()), "top_logprobs": []}
        for t in completion.logprobs
    ]


def usage_json(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {
            "reasoning_tokens": usage.reasoning_tokens,
            "pinned_tokens": usage.pinned_tokens,
        },
        "passes": usage.passes,
    }


def _totals(completion: Completion) -> Json:
    return {"usage": usage_json(completion.usage), "timings": completion.timings}
