"""Assembles a reply from the events of one attempt."""

from __future__ import annotations

import json
import math
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestra_engine.completion import (
    Cell,
    Completion,
    FinishReason,
    Timings,
    TokenLogprob,
    ToolCall,
    Usage,
)
from orchestra_engine.hosted.wire import (
    CLAUDE_TURN,
    REASONING_ITEMS,
    CallPart,
    Candidate,
    ChatChunk,
    Delta,
    DiffusionMeta,
)

CHARACTERS_PER_TOKEN = 4
_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL | re.IGNORECASE)


@dataclass
class _PartialCall:
    id: str
    name: str = ""
    arguments: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


class ReplyBuilder:
    def __init__(self, body: Mapping[str, Any]) -> None:
        self._body = body
        self.text = ""
        """The committed text, which only grows."""
        self.canvas: list[Cell] = []
        """What a diffusing stream shows after the final text. The next frame replaces it."""
        self.finish_reason: str | None = None
        self.candidates: list[Candidate] = []
        """The likeliest first tokens, where they were asked for."""
        self._logprobs: list[TokenLogprob] = []
        self.server_timings: Timings | None = None
        self.hour_write_tokens = 0
        """How many of the tokens written to the cache are kept for an hour, at a higher price."""
        self._frame_is_clean = True
        self._closed_early = False
        self._usage: Usage | None = None
        self._calls: list[_PartialCall] = []
        self._open_calls: dict[int | None, _PartialCall] = {}
        self._reasoning_characters = 0
        self._extra: dict[str, Any] = {}

    def add(self, event: ChatChunk) -> None:
        if event.usage and (event.usage.prompt_tokens or event.usage.completion_tokens):
            self._usage = event.usage.usage()
            self.hour_write_tokens = event.usage.hour_write_tokens or 0
        self.server_timings = event.timings or self.server_timings
        self._closed_early |= event.closed_early
        if not event.choices:
            return
        choice = event.choices[0]
        delta = choice.delta or Delta()
        self.finish_reason = choice.finish_reason or self.finish_reason
        if text := delta.text or choice.text:
            meta = event.diffusion_meta
            if self._body.get("diffusing") or (meta and meta.diffusion_content):
                self._replace_frame(text, meta or DiffusionMeta())
            else:
                self.text += text
        for position in (choice.logprobs and choice.logprobs.content) or ():
            self.candidates = self.candidates or position.top_logprobs or []
            if position.logprob is not None:
                self._logprobs.append(TokenLogprob(position.token, position.logprob))
        for part in delta.tool_calls or ():
            self._add_to_call(part)
        self._reasoning_characters += len(delta.reasoning_content or delta.reasoning or "")
        for name in ("reasoning_content", "reasoning_details", REASONING_ITEMS, CLAUDE_TURN):
            if value := getattr(delta, name):
                self._extra[name] = self._extra[name] + value if name in self._extra else value
        if delta.refusal:
            self._extra["refusal"] = self._extra.get("refusal", "") + delta.refusal

    def settle(self) -> bool:
        """Commits the last diffusion frame to the text. Returns False if it still holds noise."""
        if self._frame_is_clean:
            self.text += "".join(cell.text for cell in self.canvas)
        return self._frame_is_clean

    def cut_at(self, stops: Sequence[str]) -> None:
        """Ends the text at the first stop sequence that follows some text."""
        start = len(self.text) - len(self.text.lstrip())
        if ends := [end for stop in stops if (end := self.text.find(stop, start)) >= 0]:
            self.text, self.finish_reason = self.text[: min(ends)], "stop"

    def unfence(self) -> None:
        """Removes a Markdown code fence around the text.

        A model may add one when it is asked for JSON but not constrained to it.
        """
        if fenced := _FENCED.fullmatch(self.text):
            self.text = fenced[1].strip()

    @property
    def is_empty(self) -> bool:
        return not (self.text or self._calls)

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    @property
    def only_reasoned(self) -> bool:
        """Whether reasoning used up the tokens before any answer was written."""
        reasoned = self._reasoning_characters or self._extra or self.usage().reasoning_tokens
        return self.finish_reason == "length" and bool(reasoned) and self.is_empty

    def usage(self) -> Usage:
        """Returns the reported usage, or an estimate, so that token and cost limits still apply."""
        if self._usage is not None:
            return self._usage
        asked = [self._body.get(name, "") for name in ("messages", "prompt", "suffix", "tools")]
        written = len(self.text) + sum(len(call.name + call.arguments) for call in self._calls)
        return Usage(
            input_tokens=_tokens(len(json.dumps(asked, ensure_ascii=False))),
            output_tokens=_tokens(written + self._reasoning_characters),
            reasoning_tokens=_tokens(self._reasoning_characters),
            unpriced_calls=1,
        )

    def completion(self, usage: Usage, timings: Timings) -> Completion:
        calls: dict[str, ToolCall] = {}
        for call in self._calls:
            key = call.id if call.id and call.id not in calls else f"call_{uuid.uuid4().hex[:24]}"
            calls[key] = ToolCall(key, call.name, call.arguments.strip() or "{}", extra=call.extra)
        reason: FinishReason = "tool_calls" if calls else "stop"  # a forced call says "stop"
        if self.finish_reason == "length":
            reason = "length"
        elif self.finish_reason == "content_filter" or "refusal" in self._extra:
            reason = "content_filter"
        return Completion(
            text=self.text,
            finish_reason=reason,
            tool_calls=tuple(calls.values()),
            closed_early=self._closed_early,
            logprobs=tuple(self._logprobs),
            usage=usage,
            timings=timings,
            extra=self._extra,
        )

    def _replace_frame(self, frame: str, meta: DiffusionMeta) -> None:
        # Mercury does not say which positions are settled, so all of its frame stays open.
        self.canvas = [Cell(frame, "draft")] if meta.canvas is None else meta.canvas
        self.text = frame.removesuffix("".join(cell.text for cell in self.canvas))
        self._frame_is_clean = meta.diffusion_progress >= 1 or not self.canvas

    def _add_to_call(self, part: CallPart) -> None:
        # Parallel calls may all say index 0, so a new id at an index starts a new call.
        call = self._open_calls.get(part.index)
        if call is None or (part.id and call.id and part.id != call.id):
            call = self._open_calls[part.index] = _PartialCall(part.id or "")
            self._calls.append(call)
        if part.extra_content:
            call.extra["extra_content"] = part.extra_content
        if part.function:
            call.name = call.name or part.function.name or ""
            arguments = part.function.arguments or ""
            call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)


def _tokens(characters: int) -> int:
    return math.ceil(characters / CHARACTERS_PER_TOKEN)
