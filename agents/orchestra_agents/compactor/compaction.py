"""Model-free compaction: what must stay, then the latest steps, then the best of the rest."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from orchestra_agents.compactor.archive import step_text
from orchestra_agents.compactor.assembly import assemble, shortened
from orchestra_agents.compactor.header import Detail, Note, note_line, write_header
from orchestra_agents.compactor.history import History, read_history
from orchestra_agents.compactor.passages import GAP, split_passages, split_runs
from orchestra_agents.compactor.selection import Chooser, Selection
from orchestra_agents.compactor.staleness import mark_stale
from orchestra_agents.compactor.tokens import MESSAGE_TOKENS, TokenCounter
from orchestra_agents.compactor.types import BudgetError, Compaction
from orchestra_agents.compactor.worth import appraise
from orchestra_agents.transcripts import Transcript, Turn, check_request, load_transcript
from orchestra_agents.transcripts.dialects import DialectName
from orchestra_agents.transcripts.text_mode import UserTurns
from orchestra_engine.errors import InputError
from orchestra_engine.hub import DEFAULT_MODEL
from orchestra_engine.request import Message

SHORT_REPLY_CHARACTERS = 160
# Shares of the room, which is the budget less what must stay.
NOTES_SHARE = 0.1
_LATEST_SHARE = 0.5
_TAIL_SHARE = 0.15
_PROPOSALS_SHARE = 0.5
_ROUNDS = ((0.8, 1), (0.9, 1), (1.0, 100), (1.0, 100))
"""Estimates drift, so each round counts again, and spends this share of what is left."""
_TERSE = Detail(dead_ends=1, width=100)
_UNBOUND_MODEL = re.compile(r"claude-(3|(opus|sonnet|haiku)-4)")
"""Models whose thinking is not signed over the history, and which want the latest sent back."""


def compact(
    messages: Any,
    budget: int,
    *,
    to: DialectName | None = None,
    user_turns: UserTurns = "auto",
    keep_thinking: bool = False,
    tokenizer: str = DEFAULT_MODEL,
) -> Compaction:
    """Fit a message list, request body or log into `budget` tokens, without a model."""
    transcript = load_transcript(messages, to=to, user_turns=user_turns)
    return Job(transcript, budget, TokenCounter(tokenizer), keep_thinking).run()


def count_tokens(messages: Any, *, tokenizer: str = DEFAULT_MODEL) -> int:
    """The size of a message list, request body or log, as a budget counts it."""
    return transcript_tokens(load_transcript(messages), TokenCounter(tokenizer))


def check_limits(trigger: int, target: int) -> None:
    if not (isinstance(trigger, int) and isinstance(target, int) and 0 < target < trigger):
        raise InputError(
            f"The target is {target!r} and the trigger {trigger!r}. Give whole numbers of "
            "tokens, with the target above 0 and below the trigger."
        )


def compact_to_target(
    transcript: Transcript,
    trigger: int,
    target: int,
    counter: TokenCounter,
    notes: Sequence[Note] = (),
    keep_thinking: bool = False,
) -> Compaction:
    """A running agent is stopped only when what must be kept is over the trigger itself."""
    try:
        return Job(transcript, target, counter, keep_thinking).run(notes)
    except BudgetError as error:
        if error.minimum > trigger:
            raise BudgetError(trigger, error.minimum) from None
        budget = error.minimum + (trigger - error.minimum) // 3
    result = Job(transcript, budget, counter, keep_thinking).run(notes)
    result.warnings.append(f"What must be kept is over the target, so {budget} was the budget.")
    return result


def transcript_tokens(transcript: Transcript, counter: TokenCounter) -> int:
    pieces = (piece for turn in transcript.turns for piece in turn.messages)
    return counter.pieces(pieces, transcript.dialect) + _system_tokens(transcript, counter)


def wants_thinking(transcript: Transcript) -> bool:
    return bool(_UNBOUND_MODEL.search(str((transcript.body or {}).get("model"))))


class Job:
    """One compaction. Making it raises `BudgetError`, so no model is woken in vain."""

    def __init__(
        self,
        transcript: Transcript,
        budget: int,
        counter: TokenCounter,
        keep_thinking: bool = False,
    ) -> None:
        if isinstance(budget, bool) or not isinstance(budget, int) or budget < 1:
            raise InputError(f"The budget is {budget!r}. Give a whole number of tokens, 1 or more.")
        self.transcript, self.budget, self.counter = transcript, budget, counter
        self.tokens_before = transcript_tokens(transcript, counter)
        self.history = history = read_history(transcript)
        self.is_needed = self.tokens_before > budget
        self.room = 0
        if not self.is_needed:
            return
        self.steps = steps = history.steps
        if not steps:
            raise BudgetError(budget, self.tokens_before)
        actions = {action.call: action for action in history.actions}
        self.passages = {step: split_passages(step, actions) for step in steps}
        mark_stale([passage for group in self.passages.values() for passage in group])
        self.keeps_thinking = keep_thinking or steps[-1].is_pending or wants_thinking(transcript)
        self.proposals = _proposals(history)
        minimum = self._size(self._frame(), write_header(history.ledger, (), _TERSE))
        if minimum > budget:
            raise BudgetError(budget, min(minimum, self.tokens_before))
        self.room = budget - minimum

    def run(self, notes: Sequence[Note] = ()) -> Compaction:
        if not self.is_needed:
            return self._result(self.transcript.messages, self.tokens_before, self.history.notes)
        selection = self._frame()
        noted = max((note.last for note in self.history.notes), default=0)
        notes = [note for note in notes if note.first > noted]
        shown = self._fitting_notes([*self.history.notes, *notes])
        detail = Detail(min(1 + self.room // 1500, 12), min(100 + self.room // 50, 300))
        header = write_header(self.history.ledger, shown, detail)
        if self._size(selection, header) > self.budget:
            shown, header = [], write_header(self.history.ledger, (), _TERSE)
        self._keep_latest(selection, self.budget - self._size(selection, header))
        self._keep_best(selection, header, shown)
        pieces = assemble(self.history, selection, header, self.keeps_thinking)
        result = self._result(self.transcript.dialect.join(pieces), self._count(pieces), shown)
        result.rung = "fast" if any(note in shown for note in notes) else "exact"
        result.omitted = {
            step.number: step_text(step)
            for step in self.steps
            if step not in selection.steps or shortened(step, selection) is not step.messages
            if not (step.number <= self.history.resumed_from + 1 and _has_gaps(step))
        }
        result.warnings += self._thinking_warnings(selection)
        return result

    def _frame(self) -> Selection:
        """The least that may be kept."""
        selection = Selection(self.passages, self.counter)
        latest, dialect = self.steps[-1], self.transcript.dialect
        selection.keep(latest)
        if latest.is_pending:
            waiting = {
                text for call in latest.calls if not call.is_answered for text in call.inputs
            }
            selection.keep_whole(
                passage
                for passage in self.passages[latest]
                if passage.text in waiting or len(passage.text.value) < 2000
            )
        for step in self.steps:
            if any(map(dialect.is_pinned, step.messages)):
                selection.keep(step)
        for step in self.proposals:
            said = [passage for passage in self.passages[step] if passage.text.kind == "said"]
            selection.keep(step)
            for run in list(split_runs(said[-1]))[-1:] if said else ():
                selection.keep(step, run.passage, (*range(run.start, run.stop), *run.context))
        selection.settle()
        return selection

    def _keep_latest(self, selection: Selection, room: int) -> None:
        """Whole, where they fit: the proposals that were answered, and the latest steps."""
        spent = 0

        def keep(step: Turn, share: float, is_proposal: bool = False) -> bool:
            nonlocal spent
            passages = [
                p for p in self.passages[step] if not (is_proposal and p.text.kind == "result")
            ]
            cost = sum(self.counter.text(passage.text.value) for passage in passages)
            if fits := spent + cost <= share * room:
                spent += selection.keep_whole(passages)
            return fits

        for step in self.proposals[-1:]:
            keep(step, 0.9, is_proposal=True)
        has_latest = keep(self.steps[-1], min(1.0, _LATEST_SHARE + spent / max(room, 1)))
        tail = spent
        for step in reversed(self.proposals[:-1]):
            keep(step, _PROPOSALS_SHARE, is_proposal=True)
        share = _TAIL_SHARE + (spent - tail) / max(room, 1)
        for step in reversed(self.steps[:-1] if has_latest else []):
            is_stale = any(line.is_stale for p in self.passages[step] for line in p.lines)
            if is_stale or not keep(step, share):
                break

    def _keep_best(self, selection: Selection, header: str, notes: Sequence[Note]) -> None:
        passages = [
            passage for step in self.steps for passage in self.passages[step] if passage.lines
        ]
        turns = self.transcript.turns
        typed = "\n".join(turn.said for turn in turns if turn.role == "person")
        if passages:
            chooser = Chooser(selection, appraise(passages, typed, f"{typed}\n{header}", notes))
            for share, patience in _ROUNDS:
                chooser.spend(int(share * (self.budget - self._size(selection, header))), patience)
        while (excess := self._size(selection, header) - self.budget) > 0:
            has_released = selection.release(excess)
            assert has_released, "the frame was found to fit"

    def _fitting_notes(self, notes: Sequence[Note]) -> list[Note]:
        kept, spent = [], 0
        for note in reversed(notes):
            cost = self.counter.text(note_line(note)) + 1
            if spent + cost <= NOTES_SHARE * self.room:
                kept.append(note)
                spent += cost
        return kept[::-1]

    def _size(self, selection: Selection, header: str) -> int:
        return self._count(assemble(self.history, selection, header, self.keeps_thinking))

    def _count(self, pieces: Sequence[Message]) -> int:
        system = _system_tokens(self.transcript, self.counter)
        return system + self.counter.pieces(pieces, self.transcript.dialect)

    def _thinking_warnings(self, selection: Selection) -> list[str]:
        unbound = self.transcript.dialect.unbound
        thought = [step for step in selection.steps if unbound(step.messages) != step.messages]
        warnings = []
        if self.keeps_thinking and self.steps[-1] in thought:
            thought.remove(self.steps[-1])
            warnings.append(
                "Kept the thinking in the latest assistant message. Models that sign thinking over "
                "the history refuse it unless prefix_mismatch_behavior is drop_block."
            )
        if thought:
            warnings.append("Removed signed thinking, which was bound to the uncompacted history.")
        return warnings

    def _result(self, messages: list[Message], tokens: int, notes: list[Note]) -> Compaction:
        transcript = self.transcript
        body = copy.copy(transcript.body)
        if body is not None:
            del body[transcript.dialect.key]
        faults = check_request(transcript.document(messages))
        return Compaction(
            messages=copy.deepcopy(messages),
            body=copy.deepcopy(body),
            format=transcript.dialect.name,
            tokens_before=self.tokens_before,
            tokens_after=tokens,
            notes=notes,
            ledger=self.history.ledger,
            warnings=[*transcript.warnings, *(f"Not repaired: {fault}" for fault in faults)],
        )


def _system_tokens(transcript: Transcript, counter: TokenCounter) -> int:
    texts = transcript.dialect.system_texts(transcript.body)
    return sum(MESSAGE_TOKENS + counter.text(text) for text in texts if text)


def _has_gaps(step: Turn) -> bool:
    return any(GAP.search(text.value) for text in step.texts)


def _proposals(history: History) -> list[Turn]:
    """The steps that the person answered in a few words, which mean nothing without them."""
    return [
        step
        for step, reply in pairwise(history.entries)
        if isinstance(step, Turn) and isinstance(reply, Turn)
        if step.role == "agent" and reply.role == "person"
        if len(reply.said) <= SHORT_REPLY_CHARACTERS
    ]
