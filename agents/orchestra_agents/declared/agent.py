"""A sub-agent from a declaration."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, get_args

from typing_extensions import TypeVar

from orchestra_agents.agent import Agent
from orchestra_agents.context import Context, Tier
from orchestra_agents.declared.loop import LoopSettings, ToolLoop
from orchestra_agents.declared.toolbox import Callee, Callees
from orchestra_agents.forms.outputs import OutputForm, adapter_of, as_text
from orchestra_engine.errors import InputError
from orchestra_engine.request import Effort, Message

if TYPE_CHECKING:
    from typing_extensions import TypeForm

In = TypeVar("In", default=str)
Out = TypeVar("Out", default=str)

TEXT: Any = str
"""The default type. As `Any`, it leaves a type checker to use the type variable's default."""


class ModelAgent(Agent[In, Out]):
    """Asks a model to follow `instructions`, lets it call `tools`, and returns an `output`.

    `examples` are pairs of an input and its output, shown as earlier turns. An invalid reply is
    sent back with its faults `retries` times, and then raises `OutputError`.
    """

    def __init__(
        self,
        name: str,
        instructions: str,
        *,
        input: TypeForm[In] = TEXT,
        output: TypeForm[Out] = TEXT,
        tools: Iterable[Callee] = (),
        examples: Iterable[tuple[In, Out]] = (),
        description: str | None = None,
        tier: Tier = "fast",
        max_tokens: int = 1024,
        max_turns: int = 8,
        retries: int = 1,
        temperature: float | None = None,
        effort: Effort | None = None,
        parallel_tools: bool = True,
    ) -> None:
        if tier not in get_args(Tier):
            raise InputError(f"tier is {tier!r}. Give fast or deep.")
        self._settings = LoopSettings[Out](
            name=name,
            instructions=instructions,
            form=OutputForm(output),
            toolbox=Callees(tools),
            max_tokens=max_tokens,
            max_turns=max_turns,
            retries=retries,
            temperature=temperature,
            effort=effort,
            parallel_tools=parallel_tools,
        )
        self.name = name
        self.description = instructions if description is None else description
        self.input_adapter = adapter_of(input, "input")
        self.output_adapter = self._settings.form.adapter
        self._tier = tier
        self._example_turns: list[Message] = []
        for given, wanted in examples:
            self._example_turns += [
                {"role": "user", "content": as_text(given)},
                {"role": "assistant", "content": self._settings.form.write(wanted)},
            ]

    async def run(self, ctx: Context, input: In, /) -> Out:
        messages = [*self._example_turns, {"role": "user", "content": as_text(input)}]
        return await ToolLoop(ctx, self._settings, self._tier, messages).answer()
