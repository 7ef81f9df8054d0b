"""Converts a conversation from one request format to another."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from orchestra_agents.coding.transcripts.dialects import ANTHROPIC, CHAT, RESPONSES, Dialect
from orchestra_agents.coding.transcripts.dialects.base import (
    ERROR_MARK,
    NO_OUTPUT,
    TEXT_PARTS,
    is_setting,
)
from orchestra_agents.coding.transcripts.dialects.responses import (
    AGENT_MESSAGE,
    is_call,
    is_output,
    item_type,
)
from orchestra_agents.coding.transcripts.paths import Message
from orchestra_agents.coding.transcripts.transcript import Transcript
from orchestra_agents.coding.transcripts.turns import Call, Turn

_CARRIED = (*TEXT_PARTS, "message", "tool_use", "tool_result")
_SETTINGS = ("model", "temperature", "top_p", "stream")


def convert(
    transcript: Transcript, target: Dialect, warnings: list[str]
) -> tuple[list[Message], dict[str, Any] | None]:
    """Returns the messages and the request body, if any, in the `target` format.

    Text, images, calls and tool definitions carry over. The rest is named in a warning.
    """
    source, body = transcript.dialect, transcript.body
    writer = _Writer(source, target)
    pieces = [{"role": "system", "content": text} for text in source.system_texts(body) if text]
    for turn in transcript.turns:
        pieces += writer.step(turn) if turn.role == "agent" else writer.message(turn.messages[0])
    converted = None if body is None else writer.settings(body)
    if target is ANTHROPIC:
        count = next((i for i, piece in enumerate(pieces) if piece["role"] != "system"), 0)
        opening = pieces[:count]
        pieces, unplaced = _place_system_messages(pieces[count:])
        if system := "\n\n".join(piece["content"] for piece in [*opening, *unplaced]):
            # Only a request body can hold a system prompt, so a list becomes one.
            converted = (converted or {}) | {"system": system}
    if writer.lost:
        lost = ", ".join(f"{kind} ({times})" for kind, times in writer.lost.items())
        warnings.append(f"Left out what does not carry over to the {target.name} format: {lost}.")
    messages = target.join(pieces)
    return messages, None if converted is None else converted | {target.key: messages}


def _place_system_messages(pieces: list[Message]) -> tuple[list[Message], list[Message]]:
    """Moves system messages to where Anthropic accepts them: after the user, before the assistant.

    Returns the reordered messages, and the system messages for which there was no such place.
    """
    placed, waiting = list[Message](), list[Message]()
    for piece in [*pieces, None]:
        if piece and piece["role"] == "system":
            waiting.append(piece)
            continue
        if (not piece or piece["role"] == "assistant") and placed and placed[-1]["role"] == "user":
            placed += waiting
            waiting = []
        if piece:
            placed.append(piece)
    return placed, waiting


def chat_call(call_id: str, name: str, arguments: Any) -> Message:
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def marked_error(text: str) -> str:
    """Marks a failed result in its text, for a format that has no error flag."""
    is_plain = re.match(r"\s*(<tool_use_error>|Exit code [1-9]|Error\b|ERROR\b)", text)
    return text if is_plain or text.startswith(ERROR_MARK) else f"{ERROR_MARK}\n{text}"


class _Writer:
    def __init__(self, source: Dialect, target: Dialect) -> None:
        self.source, self.target = source, target
        self.lost: Counter[str] = Counter()
        self.uses: Counter[str] = Counter()

    def message(self, piece: Message) -> list[Message]:
        text = "\n".join(text.value for text in self.source.texts(piece))
        images = [url for part in self._parts(piece) if (url := self._image_or_lose(part))]
        role = self.source.role(piece)
        self.lost.update(["setting"] * is_setting(piece))
        if not images or role == "system":
            return [{"role": role, "content": text}] if text.strip() else []
        kind = "input_text" if self.target is RESPONSES else "text"
        words = [{"type": kind, "text": text}] if text.strip() else []
        return [{"role": role, "content": [*words, *map(self._image, images)]}]

    def step(self, step: Turn) -> list[Message]:
        later: list[Message] = []
        for piece in step.messages:
            if self.source.role(piece) == "user":
                later += self.message(piece)
            else:
                kinds = (str(part.get("type")) for part in self._parts(piece))
                self.lost.update(kind for kind in kinds if kind not in _CARRIED)
        calls = {call: self._id(call) for call in step.calls if call.source}
        results = [self._result(call, name) for call, name in calls.items() if call.is_answered]
        return [*self._response(step.said, calls), *results, *later]

    def settings(self, body: dict[str, Any]) -> dict[str, Any]:
        kept = {key: body[key] for key in _SETTINGS if key in body}
        limits = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        if limit := next((body[key] for key in limits if body.get(key)), None):
            kept[limits[(ANTHROPIC, CHAT, RESPONSES).index(self.target)]] = limit
        if isinstance(body.get("tools"), list):
            kept["tools"] = [tool for given in body["tools"] if (tool := self._tool(given))]
        known = (*_SETTINGS, *limits, "tools", self.source.key, self.source.system_key)
        self.lost.update(key for key, value in body.items() if key not in known and value)
        return kept

    def _parts(self, piece: Message) -> Iterator[Message]:
        if self.source is CHAT and piece.get("function_call"):
            yield {"type": "function_call"}
        if self.source is CHAT and CHAT.is_unknown(piece):
            yield {"type": "message of an unknown role"}
            return
        is_item = self.source is RESPONSES and item_type(piece) != "message"
        if is_item and not (is_call(piece) or is_output(piece) or piece["type"] == AGENT_MESSAGE):
            yield piece
            return
        content = piece.get("content", piece.get("output"))
        for part in content if isinstance(content, list) else ():
            if part.get("type") == "tool_result":
                yield from self._parts(part)
            else:
                yield part

    def _image_or_lose(self, part: Message) -> str | None:
        image = part.get("source") if part.get("type") == "image" else part.get("image_url")
        if isinstance(image, dict):
            inline = f"data:{image.get('media_type')};base64,{image.get('data')}"
            image = inline if "data" in image else image.get("url")
        if not isinstance(image, str) and part.get("type") not in _CARRIED:
            self.lost[str(part.get("type"))] += 1
        return image if isinstance(image, str) else None

    def _image(self, url: str) -> Message:
        if self.target is CHAT:
            return {"type": "image_url", "image_url": {"url": url}}
        if self.target is RESPONSES:
            return {"type": "input_image", "image_url": url}
        if inline := re.fullmatch(r"data:([^;]+);base64,(.*)", url, re.S):
            source = {"type": "base64", "media_type": inline[1], "data": inline[2]}
            return {"type": "image", "source": source}
        return {"type": "image", "source": {"type": "url", "url": url}}

    def _id(self, call: Call) -> str:
        """Returns the id to give a call in the target format.

        Anthropic requires ids that are unique, and made of letters, digits, `_` and `-`.
        """
        name = re.sub(r"[^A-Za-z0-9_-]", "_", call.id) if self.target is ANTHROPIC else call.id
        self.uses[name] += 1
        return name if self.uses[name] == 1 else f"{name}-{self.uses[name]}"

    def _response(self, said: str, calls: dict[Call, str]) -> list[Message]:
        words = [{"role": "assistant", "content": said}] if said.strip() else []
        if not calls:
            return words
        if self.target is ANTHROPIC:
            uses = [
                {"type": "tool_use", "id": name, "name": call.name, "input": call.arguments}
                for call, name in calls.items()
            ]
            text = [{"type": "text", "text": said}] if words else []
            return [{"role": "assistant", "content": [*text, *uses]}]
        made = [chat_call(name, call.name, call.arguments) for call, name in calls.items()]
        if self.target is CHAT:
            return [{"role": "assistant", "content": said if words else None, "tool_calls": made}]
        items = [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in made]
        return [*words, *items]

    def _result(self, call: Call, name: str) -> Message:
        text = call.output if call.output.strip() else NO_OUTPUT
        text = marked_error(text) if call.is_error else text
        return self.target.result(name, text, {"type": "function_call"})

    def _tool(self, tool: Any) -> Message | None:
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        schema = function and function.get("parameters", function.get("input_schema"))
        if not function or "name" not in function or not isinstance(schema, dict):
            self.lost["hosted or custom tool"] += 1
            return None
        named = {key: function[key] for key in ("name", "description") if function.get(key)}
        if self.target is ANTHROPIC:
            return named | {"input_schema": schema}
        named["parameters"] = schema
        return {"type": "function", **({"function": named} if self.target is CHAT else named)}
