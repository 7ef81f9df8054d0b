"""Middleware for LangChain: `create_agent(..., middleware=[Compaction(), ToolLookup()])`."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any

import anyio.to_thread
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from orchestra.integrations._finder import FIND, ToolFilter, find_tools
from orchestra.integrations._histories import ORIGIN, RECALL, Edit, Histories, chat_call, recall
from orchestra.runtime import Orchestra
from orchestra.runtime.blocking import wait_for
from orchestra_engine.hub import BUDGET_TOKENIZER
from orchestra_engine.request import Message

__all__ = ["Compaction", "ToolLookup"]

_Handler = Callable[[ModelRequest[Any]], ModelResponse[Any]]
_AsyncHandler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]


class Compaction(AgentMiddleware[Any, Any]):
    """Compacts what the model is sent to `target` tokens whenever it passes `trigger`.

    The graph's state stays whole, and the model gets a `recall` tool for what was omitted.
    """

    def __init__(
        self,
        trigger: int = 100_000,
        target: int | None = None,
        *,
        keep_thinking: bool = False,
        tokenizer: str = BUDGET_TOKENIZER,
    ) -> None:
        self._histories = Histories(trigger, target, keep_thinking, tokenizer)
        self.tools = [StructuredTool.from_function(recall, description=RECALL["description"])]

    @property
    def compactions(self) -> int:
        return self._histories.compactions

    def fit(self, messages: Sequence[AnyMessage]) -> list[AnyMessage]:
        """Returns the messages to send, for a LangGraph node that calls its model itself."""
        edits = self._histories.edits(_as_chat(messages))
        return list(messages) if edits is None else [_edited(messages, edit) for edit in edits]

    async def afit(self, messages: Sequence[AnyMessage]) -> list[AnyMessage]:
        return await anyio.to_thread.run_sync(self.fit, messages)

    def wrap_model_call(self, request: ModelRequest[Any], handler: _Handler) -> ModelResponse[Any]:
        return handler(request.override(messages=self.fit(request.messages)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: _AsyncHandler
    ) -> ModelResponse[Any]:
        return await handler(request.override(messages=await self.afit(request.messages)))


class ToolLookup(AgentMiddleware[Any, Any]):
    """Shows the model the `k` tools closest to each recent request, and lets it ask for more."""

    def __init__(
        self, k: int = 8, *, always: Iterable[str] = (), orchestra: Orchestra | None = None
    ) -> None:
        self._finder = ToolFilter(k, always, orchestra)
        self.tools = [StructuredTool.from_function(find_tools, description=FIND["description"])]

    def select(self, tools: Sequence[BaseTool], messages: Sequence[AnyMessage]) -> list[BaseTool]:
        """The tools to bind, for a LangGraph node that calls its model itself."""
        return wait_for(partial(self.aselect, tools, messages))

    async def aselect(
        self, tools: Sequence[BaseTool], messages: Sequence[AnyMessage]
    ) -> list[BaseTool]:
        definitions = [convert_to_openai_tool(tool)["function"] for tool in tools]
        hidden = await self._finder.hidden(definitions, _as_chat(messages))
        return [tool for tool in tools if tool.name not in hidden]

    def wrap_model_call(self, request: ModelRequest[Any], handler: _Handler) -> ModelResponse[Any]:
        return handler(wait_for(partial(self._narrowed, request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: _AsyncHandler
    ) -> ModelResponse[Any]:
        return await handler(await self._narrowed(request))

    async def _narrowed(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        own = [tool for tool in request.tools if isinstance(tool, BaseTool)]
        # Use the state's messages, because another middleware may have compacted the request's.
        shown = {tool.name for tool in await self.aselect(own, request.state["messages"])}
        return request.override(
            tools=[
                tool
                for tool in request.tools
                if isinstance(tool, dict) or tool.name in shown or tool.name == request.tool_choice
            ]
        )


def _as_chat(messages: Sequence[AnyMessage]) -> list[Message]:
    return [_message_as_chat(message) | {ORIGIN: index} for index, message in enumerate(messages)]


def _message_as_chat(message: AnyMessage) -> Message:
    text = str(message.text)
    match message:
        case AIMessage():
            calls = [
                chat_call(
                    call["id"] or "",
                    call["name"] or "",
                    json.dumps(call["args"], ensure_ascii=False),
                )
                for call in (*message.tool_calls, *message.invalid_tool_calls)
            ]
            thoughts = [
                b.get("reasoning", "") for b in message.content_blocks if b["type"] == "reasoning"
            ]
            return (
                {"role": "assistant", "content": text or None}
                | ({"tool_calls": calls} if calls else {})
                | ({"reasoning_content": "\n".join(thoughts)} if any(thoughts) else {})
            )
        case ToolMessage():
            if message.status == "error" and not text.startswith("Error"):
                text = f"Error: {text}"
            return {"role": "tool", "tool_call_id": message.tool_call_id, "content": text}
        case SystemMessage():
            return {"role": "system", "content": text}
    return {"role": "user", "content": text.strip() or "[attachment]"}


def _edited(messages: Sequence[AnyMessage], edit: Edit) -> AnyMessage:
    chat = edit.message
    if chat is None:
        kept: AnyMessage = messages[edit.origin]
        return kept
    text = chat.get("content") or ""
    if edit.origin is None:
        if chat["role"] == "tool":  # the answer to a call that had none
            return ToolMessage(text, tool_call_id=chat["tool_call_id"])
        return HumanMessage(text) if chat["role"] == "user" else AIMessage(text)
    original: AnyMessage = messages[edit.origin]
    if not isinstance(original, AIMessage):
        return original.model_copy(update={"content": text})
    # Rebuilding from plain text drops signed thinking, and the server's ids that refer to it.
    extras = {
        key: chat.get(key, "") if key == "reasoning_content" else value
        for key, value in original.additional_kwargs.items()
        if key == "reasoning_content" or "thought_signature" in key
    }
    return AIMessage(
        text,
        name=original.name,
        tool_calls=original.tool_calls,
        invalid_tool_calls=original.invalid_tool_calls,
        additional_kwargs=extras,
    )
