"""Capabilities for pydantic-ai: `Agent(..., capabilities=[Compaction(), ToolLookup()])`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import anyio.to_thread
from pydantic_ai import FunctionToolset, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    NativeToolCallPart,
    NativeToolReturnPart,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.settings import ToolOrOutput

from orchestra.integrations._finder import FIND, ToolFilter, find_tools
from orchestra.integrations._histories import ORIGIN, RECALL, Edit, Histories, chat_call, recall
from orchestra.runtime import Orchestra
from orchestra_engine.hub import BUDGET_TOKENIZER
from orchestra_engine.request import Message

__all__ = ["Compaction", "ToolLookup"]


class Compaction(AbstractCapability[Any]):
    """Compacts what the model is sent to `target` tokens whenever it passes `trigger`.

    The run's own history stays whole, and the model gets a `recall` tool for what was omitted.
    """

    def __init__(
        self,
        trigger: int = 100_000,
        target: int | None = None,
        *,
        keep_thinking: bool = False,
        tokenizer: str = BUDGET_TOKENIZER,
    ) -> None:
        super().__init__()
        self._histories = Histories(trigger, target, keep_thinking, tokenizer)

    @property
    def compactions(self) -> int:
        return self._histories.compactions

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([Tool(recall, description=RECALL["description"])])

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        history = list(request_context.messages)
        edits = await anyio.to_thread.run_sync(self._histories.edits, _as_chat(history))
        if edits is None:
            return request_context
        return replace(request_context, messages=list(_edited(history, edits)))


class ToolLookup(AbstractCapability[Any]):
    """Shows the model the `k` tools closest to each recent request, and lets it ask for more."""

    def __init__(
        self, k: int = 8, *, always: Iterable[str] = (), orchestra: Orchestra | None = None
    ) -> None:
        super().__init__()
        self._finder = ToolFilter(k, always, orchestra)

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([Tool(find_tools, description=FIND["description"])])

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        parameters = request_context.model_request_parameters
        tools = [
            {"name": t.name, "description": t.description, "parameters": t.parameters_json_schema}
            for t in parameters.function_tools
            if not (t.defer_loading or t.tool_kind)  # those are pydantic-ai's own to show or hide
        ]
        hidden = await self._finder.hidden(tools, _as_chat(ctx.messages))
        choice = (request_context.model_settings or {}).get("tool_choice")
        named = choice.function_tools if isinstance(choice, ToolOrOutput) else choice
        if isinstance(named, list):
            hidden -= set(named)
        shown = [tool for tool in parameters.function_tools if tool.name not in hidden]
        return replace(
            request_context, model_request_parameters=replace(parameters, function_tools=shown)
        )


def _as_chat(history: Sequence[ModelMessage]) -> list[Message]:
    """Converts a history to Chat Completions messages.

    Each message's `ORIGIN` is (message index, part index), with part 0 for a whole response.
    """
    chat = []
    for index, message in enumerate(history):
        if isinstance(message, ModelResponse):
            calls = [
                chat_call(call.tool_call_id, call.tool_name, call.args_as_json_str())
                for call in message.tool_calls
            ]
            chat.append(
                {"role": "assistant", "content": message.text or None, ORIGIN: (index, 0)}
                | ({"tool_calls": calls} if calls else {})
                | ({"reasoning_content": message.thinking} if message.thinking else {})
            )
            continue
        for place, part in enumerate(message.parts):
            if (converted := _part_as_chat(part)) is not None:
                chat.append(converted | {ORIGIN: (index, place)})
    return chat


def _part_as_chat(part: object) -> Message | None:
    match part:
        case SystemPromptPart(content=text):
            return {"role": "system", "content": text}
        case UserPromptPart(content=content):
            items = [content] if isinstance(content, str) else content
            text = "\n".join(item for item in items if isinstance(item, str))
            return {"role": "user", "content": text.strip() or "[attachment]"}
        case ToolReturnPart():
            text = part.model_response_str(wrap_if_error=False)
            if part.outcome != "success":
                text = f"Error: {text}"
            return {"role": "tool", "tool_call_id": part.tool_call_id, "content": text}
    return None


def _edited(history: Sequence[ModelMessage], edits: list[Edit]) -> Iterator[ModelMessage]:
    kept = {edit.origin: edit.message for edit in edits if edit.origin}
    written: dict[tuple[int, int], list[Message]] = defaultdict(list)  # by preceding origin
    latest = (-1, 0)
    for edit in edits:
        if edit.origin:
            latest = edit.origin
        elif edit.message:
            written[latest].append(edit.message)

    yield from map(_written, written[-1, 0])
    for index, message in enumerate(history):
        if isinstance(message, ModelResponse):
            if (index, 0) in kept:
                chat = kept[index, 0]
                yield message if chat is None else _response(message, chat)
            yield from map(_written, written[index, 0])
            continue
        parts: list[ModelRequestPart] = []
        for place, part in enumerate(message.parts):
            chat = kept.get((index, place))
            if chat and isinstance(part, ToolReturnPart) and not part.tool_kind:
                parts.append(replace(part, content=chat["content"]))
            # Parts with no Chat form record state, such as the tools found so far, and all stay.
            elif (index, place) in kept or _part_as_chat(part) is None:
                parts.append(part)
            if (following := written[index, place]) and place < len(message.parts) - 1:
                yield replace(message, parts=parts)
                yield from map(_written, following)
                parts = []
        if parts or not message.parts:
            yield replace(message, parts=parts)
        yield from map(_written, written[index, len(message.parts) - 1])


def _written(chat: Message) -> ModelMessage:
    if chat["role"] == "tool":  # the answer to a call that had none
        return ModelRequest([ToolReturnPart("", chat["content"], chat["tool_call_id"])])
    if chat["role"] == "user":
        return ModelRequest([UserPromptPart(chat["content"])])
    return ModelResponse([TextPart(chat["content"])])


def _response(original: ModelResponse, chat: Message) -> ModelResponse:
    """Rebuilds a response from its compacted form, `chat`.

    Signed thinking is dropped, and so are the server's ids, which refer to it.
    """
    parts: list[ModelResponsePart] = []
    thoughts = [part for part in original.parts if isinstance(part, ThinkingPart)]
    if chat.get("reasoning_content") and not any(part.signature for part in thoughts):
        parts.append(replace(thoughts[0], content=chat["reasoning_content"]))
    if chat.get("content"):
        parts.append(TextPart(chat["content"]))
    parts += [replace(call, id=None) for call in original.tool_calls]
    rebuilt = (ThinkingPart, TextPart, ToolCallPart, NativeToolCallPart, NativeToolReturnPart)
    parts += [part for part in original.parts if not isinstance(part, rebuilt)]
    return replace(original, parts=parts, provider_response_id=None)
