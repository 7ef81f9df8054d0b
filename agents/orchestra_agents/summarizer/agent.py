"""The summarizer agent."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import cast

from pydantic import TypeAdapter

from orchestra_agents.agent import Agent
from orchestra_agents.context import Context
from orchestra_agents.summarizer.fitting import shorten
from orchestra_agents.summarizer.logs import detect_kind, log_lines
from orchestra_agents.summarizer.quoting import quote, quote_instead, quote_part
from orchestra_agents.summarizer.selection import Selector, cost, split_evenly
from orchestra_agents.summarizer.speech import utterances
from orchestra_agents.summarizer.types import MAX_WORDS, SummarizerInput, Summary
from orchestra_agents.summarizer.writing import Draft, Writer, repeats
from orchestra_agents.validator.claims import off_loop
from orchestra_agents.validator.passages import Unit, join, units
from orchestra_agents.validator.reach import is_small, reading_words
from orchestra_agents.validator.words import count_words, is_english
from orchestra_engine.errors import InputError

MIN_PART_WORDS = 30
"""A part's summary is no shorter than this, so a short summary has few parts."""
MAX_PART_WORDS = 70
MAX_PARTS = 32

_SPLITTERS = {"prose": units, "dialogue": utterances, "log": log_lines, "work": log_lines}


class Summarizer(Agent[str | SummarizerInput, Summary]):
    """Summarizes prose, a dialogue or a log within a word limit, from the source's own facts.

    `max_words` serves inputs that give none. With `generate=False` it only quotes, and loads no
    model. `entailment` says whether an NLI model checks each written sentence: by default, a small
    model's sentences on prose and dialogue. `instruction` replaces the request to summarize, and
    `opening` pins the first words where the model can.
    """

    name = "summarizer"
    description = (
        "Summarizes a document, a meeting, a log or test output in a few sentences, "
        "or answers a question about it in brief."
    )

    def __init__(
        self,
        *,
        max_words: int = 60,
        generate: bool = True,
        entailment: bool | None = None,
        instruction: str | None = None,
        opening: str | None = None,
    ) -> None:
        if not (isinstance(max_words, int) and 1 <= max_words <= MAX_WORDS):
            raise InputError(f"max_words is {max_words!r}. Give 1 to {MAX_WORDS}.")
        self._max_words = max_words
        self._generate = generate
        self._entailment = entailment
        self._instruction = instruction
        self._opening = opening

    def parse(self, data: object) -> SummarizerInput:
        return cast(
            SummarizerInput, super().parse({"text": data} if isinstance(data, str) else data)
        )

    @cached_property
    def input_adapter(self) -> TypeAdapter[str | SummarizerInput]:
        """Without the union, whose errors would each be told twice."""
        return TypeAdapter(SummarizerInput)

    async def run(self, ctx: Context, input: str | SummarizerInput, /) -> Summary:
        task = self.parse(input)
        summary = await self._summarize(ctx, task, task.max_words or self._max_words)
        ctx.annotate(rung=summary.rung, dropped=len(summary.dropped))
        return summary

    async def _summarize(self, ctx: Context, task: SummarizerInput, max_words: int) -> Summary:
        text = task.text
        selector = Selector(task.kind or detect_kind(text), task.query)
        by_line = selector.kind in ("log", "work")
        with ctx.step("split", kind=selector.kind):
            pieces = await off_loop(len(text), lambda: list(_SPLITTERS[selector.kind](text)))
        if not pieces:
            return Summary(summary="", note="The text has no words.")

        draft, note = Draft(), None
        is_short = sum(map(cost, pieces)) <= max_words
        if is_short and not (selector.kind == "work" or task.query or self._instruction):
            whole = join(pieces, "\n" if by_line else " ")
            if count_words(whole) <= max_words:
                return Summary(summary=whole, quoted=[whole], note="The text is within the limit.")
        if not (self._generate and ctx.has_model()):
            note = "Quoted, with no model."
        elif is_small(await ctx.capabilities()) and not is_english(text):
            note = "Quoted, as the model is too small to write in this language."
        else:
            draft = await self._write(ctx, selector, pieces, max_words)

        written = " ".join(draft.kept)
        quoted: list[str] = []
        if not written:
            with ctx.step("quote"):
                quoted = await off_loop(len(text), lambda: quote(selector, pieces, max_words))
        elif draft.dropped and selector.kind != "work":
            with ctx.step("quote"):
                quoted = await off_loop(
                    len(text),
                    lambda: quote_instead(selector, pieces, max_words, written, draft.dropped),
                )
        if not (written or quoted):
            quoted = [await off_loop(len(text), lambda: quote_part(selector, pieces, max_words))]
            note = f"No whole sentence fits in {max_words} words, so one is cut short."
        if quoted and not note:
            note = "Quoted where the model wrote nothing that fits and is in the source."
        separator = " " if selector.kind == "prose" else "\n"
        return Summary(
            summary=separator.join([written, *quoted]).strip(),
            rung="fast" if written else "exact",
            quoted=quoted,
            dropped=draft.dropped,
            note=note,
        )

    async def _write(
        self, ctx: Context, selector: Selector, pieces: Sequence[Unit], max_words: int
    ) -> Draft:
        """Select from each part, write on all of them at once, and merge."""
        capabilities = await ctx.capabilities()
        default_opening = "The agent" if selector.kind == "work" else ""
        needs_check = is_small(capabilities) and selector.kind in ("prose", "dialogue")
        writer = Writer(
            capabilities=capabilities,
            entailment=needs_check if self._entailment is None else self._entailment,
            kind=selector.kind,
            query=selector.query,
            instruction=self._instruction,
            opening=default_opening if self._opening is None else self._opening,
        )
        reach = reading_words(capabilities)
        size = sum(map(cost, pieces))
        count = min(math.ceil(size / reach), max(1, max_words // MIN_PART_WORDS), MAX_PARTS)
        if size < 4 * reach or selector.kind == "log" or selector.query:
            count = min(count, math.ceil(max_words / MAX_PART_WORDS))
        separator = "\n" if selector.kind in ("log", "work") else " "

        def select() -> list[str]:
            # What bears on a query or a failure may lie all in one place.
            focused = selector.query or selector.kind == "log"
            pool = selector.select(pieces, count * reach) if focused else pieces
            parts = split_evenly(pool, count)
            return [join(selector.select(part, reach), separator) for part in parts]

        with ctx.step("select", parts=count):
            passages = [passage for passage in await off_loop(6 * size, select) if passage]
        share = max_words if len(passages) == 1 else max_words // max(1, len(passages)) + 15
        drafts = await ctx.gather(*(writer.write(ctx, passage, share) for passage in passages))
        if len(drafts) == 1:
            return drafts[0]
        with ctx.step("merge"):
            return await _merge(ctx, writer, drafts, max_words)


async def _merge(ctx: Context, writer: Writer, drafts: Sequence[Draft], max_words: int) -> Draft:
    """A large model writes the parts up as one. For a small one, the parts take turns."""
    notes = "\n".join(sentence for draft in drafts for sentence in draft.kept)
    dropped = [sentence for draft in drafts for sentence in draft.dropped]
    if notes and not is_small(writer.capabilities):
        merged = await writer.write(ctx, notes, max_words)
        dropped += merged.dropped
        if merged.kept:
            return Draft(merged.kept, dropped)
    # Each part keeps its first sentences, so that no "he" or "this" loses what it stands for.
    heads: list[list[str]] = [[] for _ in drafts]
    room = max_words
    for turn in range(max((len(draft.kept) for draft in drafts), default=0)):
        for head, draft in zip(heads, drafts, strict=True):
            if len(head) == turn < len(draft.kept):
                sentence = shorten(draft.kept[turn], room)
                if sentence and not repeats(sentence, chain(*heads)):
                    head.append(sentence)
                    room -= count_words(sentence)
    return Draft(list(chain(*heads)), dropped)
