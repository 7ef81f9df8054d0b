"""The tool loop with a lookup over the tools, and compaction of the history."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import anyio.to_thread

from orchestra_agents.compactor import RECALL_TOOL, BudgetError, RollingCompactor, count_tokens
from orchestra_agents.context import Context, Tier
from orchestra_agents.declared.loop import LoopSettings, ToolLoop
from orchestra_agents.declared.toolbox import arguments_of
from orchestra_agents.reasoner.finding import FIND_TOOLS, FIND_TOOLS_TOOL
from orchestra_agents.retrieval.text import MAX_QUERY_CHARACTERS
from orchestra_agents.tool_lookup import ToolLookup, ToolLookupInput
from orchestra_engine.completion import Completion, ToolCall
from orchestra_engine.errors import ContextWindowError
from orchestra_engine.request import Message, Request

Out = TypeVar("Out")

RECALL: str = RECALL_TOOL["function"]["name"]
TARGET_SHARE = 0.5
"""The size of a compacted history, as a share of the trigger."""
_SHRINKS = 4


class LeadLoop(ToolLoop[Out]):
    def __init__(
        self,
        ctx: Context,
        settings: LoopSettings[Out],
        tier: Tier,
        messages: Sequence[Message],
        lookup: ToolLookup | None,
        compactor: RollingCompactor,
    ) -> None:
        super().__init__(ctx, settings, tier, messages)
        self._lookup = lookup
        self._compactor = compactor
        # Tools are only ever appended, which keeps a provider's cache of the prompt's start.
        self._offered = dict.fromkeys(() if lookup else settings.toolbox.tools)
        self._size, self._measured = 0, 0

    async def find_tools(self, query: str) -> list[str]:
        if self._lookup is None:
            return []
        selection = await self.ctx.run(
            self._lookup, ToolLookupInput(query=query[:MAX_QUERY_CHARACTERS])
        )
        names = [match.name for match in selection.tools]
        self._offered |= dict.fromkeys(names)
        return names

    def offered_tools(self) -> list[dict[str, Any]]:
        tools = self.settings.toolbox.tools
        return [
            *([FIND_TOOLS_TOOL] if self._lookup else []),
            *(tools[name].to_openai() for name in self._offered),
            *([RECALL_TOOL] if self._compactor.compactions and tools else []),
        ]

    async def result_of(self, call: ToolCall) -> str:
        if call.name not in (FIND_TOOLS, RECALL):
            return await super().result_of(call)
        arguments = arguments_of(call) or {}
        with self.ctx.tool(call.name, call_id=call.id):
            if call.name == RECALL:
                step, query = arguments.get("step"), arguments.get("query")
                return self._compactor.archive.recall(step, query, arguments.get("offset", 0))
            names = await self.find_tools(str(arguments.get("query") or ""))
            return f"The closest tools, now offered: {', '.join(names) or 'none'}."

    async def complete(self, request: Request) -> Completion:
        try:
            view = await self._fitted(request.messages)
        except BudgetError as error:
            # The trigger leaves a margin, so the model may still take what must be kept.
            self._compactor.trigger = error.minimum + error.minimum // 8
            view = await self._fitted(request.messages)
        for _ in range(_SHRINKS):
            try:
                return await self._send(request, view)
            except ContextWindowError as error:
                # The window was unknown, or this model's tokenizer counts more than ours.
                size = await anyio.to_thread.run_sync(count_tokens, view)
                self._compactor.trigger = max(2, size * 2 // 3)
                self._compactor.target = int(self._compactor.trigger * TARGET_SHARE)
                try:
                    view = await self._fitted(request.messages)
                except BudgetError:
                    raise error from None
        return await self._send(request, view)

    async def _send(self, request: Request, view: list[Message]) -> Completion:
        if self._compactor.compactions:
            self.ctx.annotate(compacted=True)
        return await super().complete(replace(request, messages=view, tools=self.offered_tools()))

    async def _fitted(self, messages: Sequence[Message]) -> list[Message]:
        self._size += len(ascii(messages[self._measured :]))
        self._measured = len(messages)
        # No token is shorter than a byte, so a short run never loads the tokenizer.
        if self._size <= self._compactor.target:
            return list(messages)
        with self.ctx.step("fit history"):
            before = self._compactor.compactions
            view: list[Message] = await self._compactor.fit(list(messages))
            if self._compactor.compactions > before and (last := self._compactor.last):
                self.ctx.annotate(tokens_before=last.tokens_before, tokens_after=last.tokens_after)
        return view
