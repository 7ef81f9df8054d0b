"""A sub-agent from a declaration."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, get_args

from pydantic import ValidationError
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


class Learner(Protocol):
    """Something that learns to answer in a model's place. `orchestra.Takeover` implements it."""

    async def answer(
        self,
        ctx: Context,
        text: str,
        *,
        tier: Tier,
        instructions: str,
        schema: dict[str, Any] | None,
        settings: Any,
        ask: Callable[[], Awaitable[Any]],
        accept: Callable[[Any], bool],
    ) -> None:
        """Offers its own answer to `accept`. Calls `ask` if it has none or `accept` refuses it."""


class ModelAgent(Agent[In, Out]):
    """Asks a model to follow `instructions`, lets it call `tools`, and returns an `output`.

    `examples` are pairs of an input and its output, shown as earlier turns. An invalid reply is
    sent back with its faults `retries` times, and then raises `OutputError`.

    With a `takeover`, the model's answers are recorded, and a skill learns to give them.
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
        takeover: Learner | None = None,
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
        if takeover and self._settings.toolbox.tools:
            raise InputError(
                f"{name} has tools, and a skill would not run them. Leave out takeover."
            )
        self.name, self._takeover = name, takeover
        needs_schema = takeover is not None and output is not str
        self._schema = self._settings.form.adapter.json_schema() if needs_schema else None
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
        messages = [*self._example_turns, *ctx.history, {"role": "user", "content": as_text(input)}]
        loop = ToolLoop(ctx, self._settings, self._tier, messages)
        if self._takeover is None or ctx.history:  # a skill reads one text, not a conversation
            return await loop.answer()
        settings, adapter, outputs = self._settings, self.output_adapter, []

        async def ask() -> Any:
            outputs.append(await loop.answer())
            return adapter.dump_python(outputs[-1], mode="json", by_alias=True)

        def accept(value: Any) -> bool:
            with suppress(ValidationError):  # a validator may refuse what the schema allows
                outputs.append(adapter.validate_json(json.dumps(value)))
            return bool(outputs)

        await self._takeover.answer(
            ctx,
            as_text(input),
            tier=self._tier,
            instructions=settings.instructions,
            schema=self._schema,
            settings=[self._example_turns, settings.temperature, settings.effort],
            ask=ask,
            accept=accept,
        )
        if isinstance(outputs[0], str) and self._schema is None and not loop.turns:
            await ctx.emit(outputs[0])
        output: Out = outputs[0]
        return output
