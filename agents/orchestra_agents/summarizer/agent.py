"""The summarizer agent."""

from __future__ import annotations

from functools import cached_property
from typing import cast

from pydantic import TypeAdapter

from orchestra_agents.agent import Agent
from orchestra_agents.context import Context, max_input_words, off_loop
from orchestra_agents.summarizer.answering import ANSWERED_KINDS, QuotedAnswer, find_answer
from orchestra_agents.summarizer.kinds import detect_kind, read
from orchestra_agents.summarizer.types import MAX_WORDS, Kind, SummarizerInput, SummarizerOutput
from orchestra_agents.summarizer.writing import SummaryWriter, WrittenSummary
from orchestra_agents.text.words import is_english
from orchestra_engine.errors import InputError
from orchestra_engine.protocols import Capabilities


class Summarizer(Agent[str | SummarizerInput, SummarizerOutput]):
    """Summarizes a text within a word limit, from the source's own facts.

    `max_words` serves inputs that give none. A capable model writes, and with a small one the
    summary is quoted: `generate` forces either. `entailment` says whether an NLI model checks each
    written sentence: by default, a small model's sentences on prose and conversations.
    `instruction` replaces the request to summarize, and `opening` pins the first words where the
    model can; either one asks for writing.
    """

    name = "summarizer"
    description = (
        "Summarizes a document, a meeting, a chat thread, a log, a stack trace, a diff or JSON in "
        "a few lines, or answers a question about it in brief."
    )

    def __init__(
        self,
        *,
        max_words: int = 60,
        generate: bool | None = None,
        entailment: bool | None = None,
        instruction: str | None = None,
        opening: str | None = None,
    ) -> None:
        if not (isinstance(max_words, int) and 1 <= max_words <= MAX_WORDS):
            raise InputError(f"max_words is {max_words!r}. Give 1 to {MAX_WORDS}.")
        self._max_words = max_words
        self._generate = True if generate is None and (instruction or opening) else generate
        self._entailment = entailment
        self._instruction = instruction
        self._opening = opening

    def parse(self, data: object) -> SummarizerInput:
        return cast(
            SummarizerInput, super().parse({"text": data} if isinstance(data, str) else data)
        )

    @cached_property
    def input_adapter(self) -> TypeAdapter[str | SummarizerInput]:
        """Validates without the union, which would report each error twice."""
        return TypeAdapter(SummarizerInput)

    async def run(self, ctx: Context, input: str | SummarizerInput, /) -> SummarizerOutput:
        task = self.parse(input)
        summary = await self._summarize(ctx, task, task.max_words or self._max_words)
        ctx.annotate(rung=summary.rung, dropped=len(summary.dropped))
        return summary

    async def _summarize(
        self, ctx: Context, task: SummarizerInput, max_words: int
    ) -> SummarizerOutput:
        text, size = task.text, len(task.text)
        kind = task.kind or await off_loop(size, lambda: detect_kind(text))
        with ctx.step("split", kind=kind):
            content = await off_loop(size, lambda: read(text, kind, task.query, max_words))
        if not content:
            return SummarizerOutput(summary="", kind=kind, note="The text has no words.")
        if not (task.query or self._instruction) and (whole := content.whole(max_words)):
            note = "The text is within the limit."
            return SummarizerOutput(summary=whole, kind=kind, quoted=[whole], note=note)

        draft, answer = WrittenSummary(), QuotedAnswer()
        why = await self._why_quote(ctx, task, kind)
        if why and task.query and kind in ANSWERED_KINDS:
            answer = await find_answer(ctx, text, kind, task.query, max_words)
        if answer.lines:
            lines, summary = answer.lines, "\n".join(answer.lines)
            return SummarizerOutput(
                summary=summary,
                rung="encoder",
                kind=kind,
                quoted=lines,
                note=answer.note,
                answered=answer.answered,
            )
        if not why:
            capabilities = await ctx.capabilities()
            with ctx.step("select"):
                reach = max_input_words(capabilities)
                passages = await off_loop(size, lambda: content.passages(max_words, reach))
            draft = await self._writer(capabilities, task, kind).write(ctx, passages, max_words)

        written, quoted = " ".join(draft.kept), []
        if not written or (draft.dropped and kind != "work"):
            with ctx.step("quote"):
                quoted = await off_loop(
                    size,
                    lambda: (
                        content.quote_instead(max_words, written, draft.dropped)
                        if written
                        else content.quote(max_words)
                    ),
                )
        if quoted and not written and quoted[0].endswith("…") and len(quoted) == 1:
            why = f"No whole sentence fits in {max_words} words, so one is cut short."
        elif quoted and not why:
            why = "Quoted where the model wrote nothing that fits and is in the source."
        return SummarizerOutput(
            summary=content.separator.join([written, *quoted]).strip(),
            rung="fast" if written else "exact",
            kind=kind,
            quoted=quoted,
            dropped=draft.dropped,
            note=answer.note or why,
            answered=answer.answered,
        )

    async def _why_quote(self, ctx: Context, task: SummarizerInput, kind: Kind) -> str | None:
        """Returns why the summary has to be quoted, or None if the model is to write it."""
        if self._generate is False or not ctx.has_model():
            return "Quoted, with no model."
        is_asked = self._generate or kind == "work"
        if kind == "log" and not (is_asked or task.query):
            return "Quoted, as a log's own lines say it best."
        if not await ctx.is_small():
            return None
        if not is_asked:
            return "Quoted, as the model is too small to write faithfully."
        if not is_english(task.text):
            return "Quoted, as the model is too small to write in this language."
        return None

    def _writer(
        self, capabilities: Capabilities, task: SummarizerInput, kind: Kind
    ) -> SummaryWriter:
        needs_check = capabilities.small and kind in ("prose", "dialogue", "thread")
        default_opening = "The agent" if kind == "work" else ""
        return SummaryWriter(
            capabilities=capabilities,
            entailment=needs_check if self._entailment is None else self._entailment,
            kind=kind,
            query=task.query,
            instruction=self._instruction,
            opening=default_opening if self._opening is None else self._opening,
        )
