"""The loop of one run: ask the model, run what it calls, and stop at a valid answer."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from orchestra_agents.context import Context, Tier
from orchestra_agents.declared.toolbox import Callees, arguments_of
from orchestra_agents.forms.outputs import OutputError, OutputForm
from orchestra_engine.completion import Completion, ToolCall
from orchestra_engine.errors import InputError
from orchestra_engine.request import Effort, Message, Request

Out = TypeVar("Out")

_FEEDBACK = "[Automatic check]"


@dataclass(frozen=True, kw_only=True)
class LoopSettings(Generic[Out]):
    name: str
    instructions: str
    form: OutputForm[Out]
    toolbox: Callees
    max_tokens: int
    max_turns: int
    retries: int
    temperature: float | None
    effort: Effort | None
    parallel_tools: bool

    def __post_init__(self) -> None:
        for option in ("name", "instructions"):
            if not (isinstance(text := getattr(self, option), str) and text.strip()):
                raise InputError(f"The agent's {option} is {text!r:.60}. Give some text.")
        for option, least in (("max_turns", 1), ("retries", 0)):
            if getattr(self, option) < least:
                raise InputError(f"{option} is {getattr(self, option)}. Give {least} or more.")
        self.request([{"role": "user", "content": ""}])  # so that a bad setting fails now

    def request(self, messages: Sequence[Message]) -> Request:
        return Request(
            messages=list(messages),
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            effort=self.effort,
        )


class ToolLoop(Generic[Out]):
    def __init__(
        self, ctx: Context, settings: LoopSettings[Out], tier: Tier, messages: Sequence[Message]
    ) -> None:
        self.ctx = ctx
        self.settings = settings
        self.tier = tier
        self.messages = list(messages)
        """The conversation, without the system prompt."""
        self.turns = 0
        self.holds_drafts = False
        """If set, text is streamed only once it is known not to be the final answer.

        The final answer has to be checked before it is shown.
        """
        self._has_emitted = False

    async def answer(self) -> Out:
        settings, form = self.settings, self.settings.form
        constrained = (await self.ctx.capabilities(self.tier)).grammars
        prompt = f"{settings.instructions}\n\n{form.rule(constrained=constrained)}".strip()
        retries_left, must_answer = settings.retries, False
        await self._answer_pending_calls()
        while True:
            self.turns += 1
            self.ctx.annotate(turns=self.turns)
            tools = self.offered_tools()
            may_call = bool(tools) and not must_answer and self.turns < settings.max_turns
            # An output format rules out tool calls, so it is set only once the calls are over.
            request = replace(
                settings.request([{"role": "system", "content": prompt}, *self.messages]),
                tools=tools,
                tool_choice="none" if tools and not may_call else "auto",
                format=None if may_call else form.format,
            )
            completion = await self.complete(request)
            if completion.tool_calls and may_call and not completion.closed_early:
                if self.holds_drafts and form.format is None:
                    await self.say(completion.text)
                await self._call_tools(completion)
                continue
            if completion.text.strip():
                self.messages.append(assistant_message(replace(completion, tool_calls=())))
            self._require_whole(completion)
            try:
                return form.parse(completion.text)
            except OutputError as error:
                # Prose from a model that was free to call tools is not yet a failed attempt.
                if not (may_call and form.format):
                    retries_left -= 1
                if retries_left < 0:
                    raise OutputError(
                        f"The model gave {settings.name} no valid output. {error} Simplify "
                        "the output type, add examples, or escalate to a deep model."
                    ) from error
                self.give_feedback(
                    f"{error} Answer again{', in JSON alone' if form.format else ''}."
                )
                must_answer = True

    async def say(self, text: str) -> None:
        if text:
            await self.ctx.emit("\n\n" + text if self._has_emitted else text)
            self._has_emitted = True

    def give_feedback(self, feedback: str) -> None:
        self.messages.append({"role": "user", "content": f"{_FEEDBACK} {feedback}"})

    @staticmethod
    def is_feedback(message: Message) -> bool:
        content = message.get("content")
        return isinstance(content, str) and content.startswith(_FEEDBACK)

    def offered_tools(self) -> list[dict[str, Any]]:
        return [tool.to_openai() for tool in self.settings.toolbox.tools.values()]

    async def result_of(self, call: ToolCall) -> str:
        text, _ = await self.settings.toolbox.result_of(self.ctx, call)
        return text

    async def complete(self, request: Request) -> Completion:
        if not self.ctx.streaming or self.holds_drafts or self.settings.form.format is not None:
            return await self.ctx.complete(request, tier=self.tier)
        gap = "\n\n" if self._has_emitted else ""
        async with aclosing(self.ctx.stream(request, tier=self.tier)) as chunks:
            async for chunk in chunks:
                if chunk.text:
                    await self.ctx.emit(gap + chunk.text)
                    gap, self._has_emitted = "", True
                if chunk.completion is not None:
                    return chunk.completion
        raise OutputError("The model's stream ended without a completion. Try the run again.")

    async def _call_tools(self, completion: Completion) -> None:
        exchange = [assistant_message(completion), *await self._results(completion.tool_calls)]
        self.messages += exchange
        self.ctx.remember(exchange)

    async def _answer_pending_calls(self) -> None:
        """Runs any unanswered tool calls that end the conversation, since no model accepts them."""
        answered = set()
        for message in reversed(self.messages):
            if message.get("role") != "tool":
                break
            answered.add(message.get("tool_call_id"))
        calls = [
            ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
            for call in message.get("tool_calls") or ()
            if call["id"] not in answered
        ]
        if calls:
            self.messages += (results := await self._results(calls))
            self.ctx.remember(results)

    async def _results(self, calls: Sequence[ToolCall]) -> list[Message]:
        if self.settings.parallel_tools:
            results = list(await self.ctx.gather(*map(self.result_of, calls)))
        else:
            results = [await self.result_of(call) for call in calls]
        return [
            {"role": "tool", "tool_call_id": call.id, "content": text}
            for call, text in zip(calls, results, strict=True)
        ]

    def _require_whole(self, completion: Completion) -> None:
        name = self.settings.name
        if completion.finish_reason == "content_filter":
            raise OutputError(f"The model refused to answer {name}. Reword the input.")
        if completion.finish_reason == "length" or completion.closed_early:
            reasoned = completion.usage.reasoning_tokens and not completion.text
            raise OutputError(
                f"The model ran out of tokens while {'reasoning for' if reasoned else 'answering'} "
                f"{name} (max_tokens is {self.settings.max_tokens}). Raise max_tokens, or "
                f"{'lower the effort' if reasoned else 'ask for a shorter answer'}."
            )
        if completion.tool_calls and self.turns >= self.settings.max_turns:
            raise OutputError(
                f"{name} was still calling tools after {self.turns} turns. Raise max_turns."
            )


def assistant_message(completion: Completion) -> Message:
    """Converts a completion to a history message, with the extra fields its server wants back."""
    message: Message = {"role": "assistant", "content": completion.text or None, **completion.extra}
    if completion.tool_calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                # Servers answer 400 to a history whose arguments are not JSON.
                "function": {
                    "name": call.name,
                    "arguments": call.arguments if arguments_of(call) else "{}",
                },
                **call.extra,
            }
            for call in completion.tool_calls
        ]
    return message
