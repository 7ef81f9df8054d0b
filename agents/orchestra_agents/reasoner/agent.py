"""The reasoner agent."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

from pydantic import Field, TypeAdapter
from typing_extensions import TypeVar

from orchestra_agents.agent import Agent
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.compactor import RollingCompactor, check_request
from orchestra_agents.context import Context, Tier
from orchestra_agents.declared.agent import TEXT
from orchestra_agents.declared.escalation import Answer, AnswerCheck, Doubt, judge
from orchestra_agents.declared.loop import LoopSettings
from orchestra_agents.declared.toolbox import Callee, Callees
from orchestra_agents.forms.outputs import OutputForm, as_text
from orchestra_agents.reasoner.finding import FIND_TOOLS
from orchestra_agents.reasoner.loop import RECALL, TARGET_SHARE, LeadLoop
from orchestra_agents.reasoner.review import supported
from orchestra_agents.tool_lookup import ToolLookup
from orchestra_engine.errors import InputError
from orchestra_engine.request import Effort, Message

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")
Out = TypeVar("Out", default=str)
ReasonerInput: TypeAlias = str | list[Message]

INSTRUCTIONS = (
    "Complete the user's task. Use the tools for facts and actions, and say only what their "
    "results show. If something fails, try another way or say that it failed."
)
NO_ANSWER = "I could not find an answer that I can confirm."
"""What is streamed, and kept in `messages`, in place of an answer that failed its check."""
_LARGEST_TRIGGER = 100_000
_WINDOW_SHARE = 0.7
"""The default compaction trigger, as a share of the context window minus the reply.

The rest is a margin for tools and tokenizers.
"""


class ReasonerOutput(Answer[T], Generic[T]):
    """The reasoner's answer, and the conversation that led to it."""

    turns: int
    compactions: int
    messages: list[Message] = Field(default=[], exclude=True, repr=False)
    """The conversation, without rejected drafts. Add a user message and run it again to go on."""


class Reasoner(Agent[ReasonerInput, ReasonerOutput[Out]]):
    """Loops over `tools` and `agents` on the deep model, or on the fast one if there is no other.

    With more than `max_tools`, the model is shown the closest ones and can search for others.
    The history is compacted at `compact_at` tokens, by default most of the model's window.
    `check` gets the conversation and the answer; one that fails is sent back `revisions` times.
    """

    def __init__(
        self,
        instructions: str = INSTRUCTIONS,
        *,
        tools: Iterable[Callee] = (),
        agents: Iterable[Agent[Any, Any]] = (),
        output: TypeForm[Out] = TEXT,
        name: str = "reasoner",
        description: str = "Works through a task of several steps, with tools and sub-agents.",
        max_tools: int = 12,
        compact_at: int | None = None,
        check: AnswerCheck[list[Message], Out] | None = supported,
        min_confidence: float = 0.5,
        revisions: int = 1,
        max_turns: int = 50,
        max_tokens: int = 4096,
        temperature: float | None = None,
        effort: Effort | None = None,
        parallel_tools: bool = True,
    ) -> None:
        toolbox = Callees([*tools, *agents])
        if taken := [own for own in (FIND_TOOLS, RECALL) if own in toolbox]:
            raise InputError(f"The reasoner has its own tool named {taken[0]!r}. Rename yours.")
        if max_tools < 1:
            raise InputError(f"max_tools is {max_tools}. Give 1 or more.")
        if compact_at is not None and compact_at < 2:
            raise InputError(f"compact_at is {compact_at}. Give a number of tokens, such as 50000.")
        self._settings = LoopSettings[Out](
            name=name,
            instructions=instructions,
            form=OutputForm(output),
            toolbox=toolbox,
            max_tokens=max_tokens,
            max_turns=max_turns,
            retries=1,
            temperature=temperature,
            effort=effort,
            parallel_tools=parallel_tools,
        )
        self.name, self.description = name, description
        self.output_adapter = TypeAdapter(ReasonerOutput)
        self._lookup = None
        if len(toolbox.tools) > max_tools:
            tools = toolbox.tools.values()
            self._lookup = ToolLookup(tools, k=max_tools, ask_model=False)
        self._compact_at = compact_at
        self._check = check
        self._min_confidence = min_confidence
        self._revisions = revisions

    async def run(self, ctx: Context, input: ReasonerInput, /) -> ReasonerOutput[Out]:
        messages, request = _conversation(input)
        if not isinstance(input, list):
            messages = [*ctx.history, *messages]
        tier: Tier = "deep" if ctx.has_model("deep") else "fast"
        trigger = await self._trigger(ctx, tier)
        compactor = RollingCompactor(
            trigger=trigger,
            target=int(trigger * TARGET_SHARE),
            runner=ctx if ctx.has_model() else None,
            user_turns="person",
        )
        async with compactor:
            loop = LeadLoop(ctx, self._settings, tier, messages, self._lookup, compactor)
            await loop.find_tools(request)
            loop.holds_drafts = self._check is not None
            value, doubt = await self._checked_answer(ctx, loop)
        reasons = doubt.reasons if doubt else []
        kept = self._kept(loop, len(messages))
        if doubt and doubt.cause == "failed validation":
            kept.append({"role": "assistant", "content": NO_ANSWER})
        else:
            kept.append(loop.messages[-1])
        if loop.holds_drafts and self._settings.form.format is None:
            await loop.say(kept[-1]["content"])
        ctx.annotate(rung=tier, verified=not reasons, compactions=compactor.compactions)
        return ReasonerOutput(
            value=value,
            verified=not reasons,
            rung=tier,
            reasons=reasons,
            turns=loop.turns,
            compactions=compactor.compactions,
            messages=kept,
        )

    async def _checked_answer(self, ctx: Context, loop: LeadLoop[Out]) -> tuple[Out, Doubt | None]:
        revisions = 0
        while True:
            value = await loop.answer()
            if self._check is None:
                return value, Doubt("low confidence", ["The check is switched off."])
            doubt = await judge(ctx, self._check, self._evidence(loop), value, self._min_confidence)
            if doubt is None:
                return value, None
            has_turns = loop.turns < self._settings.max_turns
            if doubt.cause != "failed validation" or revisions >= self._revisions or not has_turns:
                return value, doubt
            revisions += 1
            ctx.annotate(revisions=revisions)
            loop.give_feedback(
                f"A check of your answer found this: {' '.join(doubt.reasons[:8])} Confirm it with "
                "a tool or correct it, and then give your whole answer again."
            )

    @staticmethod
    def _kept(loop: LeadLoop[Out], given: int) -> list[Message]:
        """Returns the input messages plus later tool exchanges, without drafts or feedback."""
        later = loop.messages[given:]
        work = [each for each in later if each["role"] == "tool" or each.get("tool_calls")]
        return [*loop.messages[:given], *work]

    def _evidence(self, loop: LeadLoop[Out]) -> list[Message]:
        # Feedback quotes what was unsupported, and would then pass for its source.
        return [
            {"role": "system", "content": self._settings.instructions},
            *(message for message in loop.messages if not loop.is_feedback(message)),
        ]

    async def _trigger(self, ctx: Context, tier: Tier) -> int:
        window = (await ctx.capabilities(tier)).context_window
        if self._compact_at is not None or window is None:
            return self._compact_at or _LARGEST_TRIGGER
        room = window - min(self._settings.max_tokens, window // 4)
        return min(int(room * _WINDOW_SHARE), _LARGEST_TRIGGER)


def _conversation(task: ReasonerInput) -> tuple[list[Message], str]:
    """Returns the task as a list of messages, and the text of the user's last message."""
    if not task or (isinstance(task, str) and not task.strip()):
        raise InputError("The reasoner's task is empty. Give text, or a list of messages.")
    if not isinstance(task, list):
        return [{"role": "user", "content": as_text(task)}], as_text(task)
    transcript = load_transcript(task, user_turns="person")
    faults = check_request(task)
    if transcript.dialect.name != "chat":
        faults = [f"they are in the {transcript.dialect.name} format"]
    if faults:
        raise InputError(f"The messages are not valid Chat Completions: {faults[0]}. Mend them.")
    asked = [turn.said for turn in transcript.turns if turn.role == "person"]
    return task, asked[-1] if asked else ""
