"""Compaction without a model, in five stages: read, ledger, score, select and render."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from orchestra_agents.coding.compaction.archive import step_text
from orchestra_agents.coding.compaction.header.entries import Ledger, Note
from orchestra_agents.coding.compaction.header.text import RECALL_HINT
from orchestra_agents.coding.compaction.ledger.bookkeeping import build_ledger
from orchestra_agents.coding.compaction.read.history import read_history
from orchestra_agents.coding.compaction.read.passages import Part, split_parts
from orchestra_agents.coding.compaction.read.staleness import mark_stale
from orchestra_agents.coding.compaction.render.assembly import Assembler
from orchestra_agents.coding.compaction.score.evidence import Evidence, gather_evidence
from orchestra_agents.coding.compaction.score.utility import score_history
from orchestra_agents.coding.compaction.select.fitting import essentials
from orchestra_agents.coding.compaction.select.priorities import PrioritySelector
from orchestra_agents.coding.compaction.select.selection import Selection
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.compaction.types import BudgetError, CompactorOutput, Fate
from orchestra_agents.coding.transcripts import Transcript, Turn, check_request, load_transcript
from orchestra_agents.coding.transcripts.dialects import DialectName
from orchestra_agents.coding.transcripts.text_mode import UserTurns
from orchestra_engine.errors import InputError
from orchestra_engine.hub import BUDGET_TOKENIZER
from orchestra_engine.request import Message


def compact(
    messages: Any,
    budget: int,
    *,
    to: DialectName | None = None,
    user_turns: UserTurns = "auto",
    keep_thinking: bool = False,
    tokenizer: str = BUDGET_TOKENIZER,
    recall_hint: str = RECALL_HINT,
) -> CompactorOutput:
    """Fit a message list, request body or log into `budget` tokens, without a model."""
    transcript = load_transcript(messages, to=to, user_turns=user_turns)
    return CompactionPipeline(transcript, TokenCounter(tokenizer), keep_thinking, recall_hint).run(
        budget
    )


def compact_transcript(
    transcript: Transcript, budget: int, counter: TokenCounter
) -> CompactorOutput:
    return CompactionPipeline(transcript, counter).run(budget)


def count_tokens(messages: Any, *, tokenizer: str = BUDGET_TOKENIZER) -> int:
    """Counts the tokens of a message list, request body or log, as a budget counts them."""
    return transcript_tokens(load_transcript(messages), TokenCounter(tokenizer))


def transcript_tokens(transcript: Transcript, counter: TokenCounter) -> int:
    pieces, dialect = all_pieces(transcript), transcript.dialect
    return counter.pieces(pieces, dialect) + counter.system(transcript.body, dialect)


class CompactionPipeline:
    """Reads one conversation once, and then compacts it to any budget.

    Unless `is_final`, more steps will follow, so the latest step's thinking need not be kept.
    """

    def __init__(
        self,
        transcript: Transcript,
        counter: TokenCounter,
        keep_thinking: bool = False,
        recall_hint: str = RECALL_HINT,
        is_final: bool = True,
    ) -> None:
        self.transcript, self.counter, self.recall_hint = transcript, counter, recall_hint
        self.tokens_before = transcript_tokens(transcript, counter)
        self.history = read_history(transcript)
        self.steps = self.history.steps
        self.ledger = build_ledger(self.history)
        is_pending = bool(self.steps) and self.steps[-1].is_pending
        keeps_thinking = is_final and (keep_thinking or is_pending)
        self._assembler = Assembler(self.history, keeps_thinking)

    @cached_property
    def minimum(self) -> int:
        """The smallest budget that the conversation can be compacted to."""
        return min(self.tokens_before, self._selector.minimum) if self.steps else self.tokens_before

    def check(self, budget: int) -> None:
        if isinstance(budget, bool) or not isinstance(budget, int) or budget < 1:
            raise InputError(f"The budget is {budget!r}. Give a whole number of tokens, 1 or more.")
        if budget < self.tokens_before and budget < self.minimum:
            raise BudgetError(budget, self.minimum)

    def run(self, budget: int, notes: Sequence[Note] = ()) -> CompactorOutput:
        self.check(budget)
        if self.tokens_before <= budget:
            shown = replace(essentials(self.ledger), notes=self.ledger.notes)
            return self._result(self.transcript.messages, self.tokens_before, shown)
        selection, shown, header = self._selector.select(budget, budget / self.tokens_before, notes)
        pieces = self._assembler.pieces(selection, header)
        result = self._result(self.transcript.dialect.join(pieces), self._count(pieces), shown)
        result.rung = "fast" if any(note in shown.notes for note in notes) else "exact"
        result.fates = {step.number: self._fate(step, selection) for step in self.steps}
        result.omitted = {
            step.number: step_text(step)
            for step in self.steps
            if result.fates[step.number] != "kept" and step.number not in self.history.shortened
        }
        result.warnings += self._thinking_warnings(selection)
        return result

    @cached_property
    def _parts(self) -> dict[Turn, list[Part]]:
        events = {event.call: event for event in self.history.events}
        parts = {step: split_parts(step, events, self.transcript.dialect) for step in self.steps}
        mark_stale([p for group in parts.values() for part in group for p in part.passages])
        return parts

    @cached_property
    def evidence(self) -> Evidence:
        parts = (part for group in self._parts.values() for part in group)
        passages = [passage for part in parts for passage in part.passages]
        return gather_evidence(passages, self.history.typed)

    @cached_property
    def _selector(self) -> PrioritySelector:
        return PrioritySelector(
            self.history,
            self._parts,
            self.ledger,
            self.counter,
            self.recall_hint,
            score_history=lambda standing: score_history(self.evidence, standing),
            size=lambda selection, header: self._count(self._assembler.pieces(selection, header)),
        )

    def _fate(self, step: Turn, selection: Selection) -> Fate:
        if not selection.has(step):
            return "dropped"
        return "kept" if self._assembler.shortened(step, selection) is step.messages else "cut"

    def _count(self, pieces: Sequence[Message]) -> int:
        body, dialect = self.transcript.body, self.transcript.dialect
        return self.counter.system(body, dialect) + self.counter.pieces(pieces, dialect)

    def _thinking_warnings(self, selection: Selection) -> list[str]:
        without_signed_thinking = self.transcript.dialect.without_signed_thinking
        kept = [step for step in self.steps if selection.has(step)]
        thought = [step for step in kept if without_signed_thinking(step.messages) != step.messages]
        warnings = []
        if self._assembler.keeps_thinking and self.steps[-1] in thought:
            thought.remove(self.steps[-1])
            warnings.append(
                "Kept the thinking in the latest assistant message. Models that sign thinking over "
                "the history refuse it unless prefix_mismatch_behavior is drop_block."
            )
        if thought:
            warnings.append("Removed signed thinking, which was bound to the uncompacted history.")
        return warnings if self.transcript.binds_thinking else []

    def _result(self, messages: list[Message], tokens: int, shown: Ledger) -> CompactorOutput:
        transcript, whole = self.transcript, self.ledger
        body = copy.copy(transcript.body)
        if body is not None:
            del body[transcript.dialect.key]
        faults = check_request(transcript.document(messages))
        ends = {"dead_ends": whole.dead_ends, "earlier_dead_ends": whole.earlier_dead_ends}
        return CompactorOutput(
            messages=copy.deepcopy(messages),
            body=copy.deepcopy(body),
            format=transcript.dialect.name,
            tokens_before=self.tokens_before,
            tokens_after=tokens,
            notes=shown.notes,
            ledger=replace(shown, error=whole.error, todos=whole.todos, **ends),  # type: ignore[arg-type]
            fates=dict.fromkeys((step.number for step in self.steps), "kept"),
            warnings=[*transcript.warnings, *(f"Not repaired: {fault}" for fault in faults)],
        )


def all_pieces(transcript: Transcript) -> list[Message]:
    return [piece for turn in transcript.turns for piece in turn.messages]
