"""For the OpenAI Agents SDK: an input filter that compacts, and tools that hide until needed."""

from __future__ import annotations

import copy
import inspect
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import anyio
import anyio.to_thread
from agents.run import CallModelData, ModelInputData

from agents import Agent, AgentBase, FunctionTool, RunContextWrapper, Tool, function_tool
from orchestra.integrations._finder import FIND, ToolFilter, find_tools
from orchestra.integrations._histories import RECALL, Histories, recall
from orchestra.runtime import Orchestra
from orchestra_engine.hub import BUDGET_TOKENIZER
from orchestra_engine.request import Message

__all__ = ["Compaction", "ToolLookup"]


class Compaction:
    """A `call_model_input_filter` that compacts to `target` tokens whenever it passes `trigger`.

    The run's items and session stay whole. Add `recall` to the agent's tools.
    """

    def __init__(
        self,
        trigger: int = 100_000,
        target: int | None = None,
        *,
        tokenizer: str = BUDGET_TOKENIZER,
    ) -> None:
        self._histories = Histories(trigger, target, False, tokenizer)
        self.recall = function_tool(
            recall, description_override=RECALL["description"], strict_mode=False
        )

    @property
    def compactions(self) -> int:
        return self._histories.compactions

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        items = cast(list[Message], data.model_data.input)
        if _starts_mid_conversation(items):
            return data.model_data
        view, _ = await anyio.to_thread.run_sync(self._histories.fit, items)
        return ModelInputData(input=cast(Any, view), instructions=data.model_data.instructions)


@dataclass
class _RunState:
    searches: list[str] = field(default_factory=list)
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    turn_input: object = None
    hidden: set[str] = field(default_factory=set)


class ToolLookup:
    """Shows the model the `k` tools closest to each request.

    Use it as `Agent(tools=ToolLookup().wrap(tools))`.
    """

    def __init__(
        self, k: int = 8, *, always: Iterable[str] = (), orchestra: Orchestra | None = None
    ) -> None:
        self._finder = ToolFilter(k, always, orchestra)

    def wrap(self, tools: Sequence[Tool]) -> list[Tool]:
        """Returns copies of the tools that are enabled only when relevant, plus a search tool."""
        runs: dict[int, _RunState] = {}

        def run_of(ctx: RunContextWrapper[Any]) -> _RunState:
            # The usage is the one object that a run shares with the contexts of its tool calls.
            key = id(ctx.usage)
            if key not in runs:
                runs[key] = _RunState()
                weakref.finalize(ctx.usage, runs.pop, key)
            return runs[key]

        @function_tool(name_override=FIND["name"], description_override=FIND["description"])
        async def search(ctx: RunContextWrapper[Any], query: str) -> str:
            run_of(ctx).searches.append(query)
            return find_tools(query)

        functions = [tool for tool in [*tools, search] if _may_hide(tool)]
        definitions = [
            {"name": t.name, "description": t.description, "parameters": t.params_json_schema}
            for t in cast(list[FunctionTool], functions)
        ]

        def gated(tool: FunctionTool) -> FunctionTool:
            async def is_enabled(ctx: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
                run = run_of(ctx)
                async with run.lock:  # every tool asks at once, and one lookup serves them all
                    if run.turn_input is not ctx.turn_input:
                        history = cast(list[Message], ctx.turn_input)
                        run.hidden = await self._finder.hidden(definitions, history, run.searches)
                        run.turn_input = ctx.turn_input
                    forced = isinstance(agent, Agent) and agent.model_settings.tool_choice
                    if tool.name in run.hidden and tool.name != forced:
                        return False
                own = tool.is_enabled(ctx, agent) if callable(tool.is_enabled) else tool.is_enabled
                return bool(await own if inspect.isawaitable(own) else own)

            twin = copy.copy(tool)
            twin.is_enabled = is_enabled
            return twin

        return [
            gated(cast(FunctionTool, tool)) if _may_hide(tool) else tool
            for tool in [*tools, search]
        ]


def _may_hide(tool: Tool) -> bool:
    # A run that paused for approval may go on in another process, which saw none of its searches.
    return isinstance(tool, FunctionTool) and not (tool.defer_loading or tool.needs_approval)


def _starts_mid_conversation(items: list[Message]) -> bool:
    """Whether the input starts with a tool result, and so is not the whole history.

    With `previous_response_id`, the server holds the history and only new results are sent.
    """
    return bool(items) and str(items[0].get("type", "")).endswith("_output")
