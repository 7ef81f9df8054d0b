"""Model-free compaction: what must stay, the state of the work, then the best of the steps."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from orchestra_agents.compactor.archive import step_text
from orchestra_agents.compactor.assembly import Assembler
from orchestra_agents.compactor.bookkeeping import keep_ledger
from orchestra_agents.compactor.evidence import Evidence, gather_evidence
from orchestra_agents.compactor.fitting import essentials, fit_ledger, story_scale
from orchestra_agents.compactor.header import RECALL_HINT, write_header
from orchestra_agents.compactor.history import read_history
from orchestra_agents.compactor.ledger import Ledger, Note
from orchestra_agents.compactor.passages import GAP, Part, split_parts, split_runs
from orchestra_agents.compactor.selection import Chooser, Selection
from orchestra_agents.compactor.staleness import mark_stale
from orchestra_agents.compactor.tokens import TokenCounter
from orchestra_agents.compactor.types import BudgetError, Compaction, Fate
from orchestra_agents.compactor.worth import appraise
from orchestra_agents.transcripts import Transcript, Turn, check_request, load_transcript
from orchestra_agents.transcripts.dialects import DialectName
from orchestra_agents.transcripts.text_mode import UserTurns
from orchestra_engine.errors import InputError
from orchestra_engine.hub import BUDGET_TOKENIZER
from orchestra_engine.request import Message

SHORT_REPLY_CHARACTERS = 160
_LARGE_CALL_TOKENS = 200
"""A smaller call is never replaced by a description, which would save next to nothing."""
# Shares of the room, which is the budget less what must stay.
_LATEST_SHARE = 0.4
_TAIL_SHARE = 0.1
_ANSWERS_SHARE = 0.2
_ATTACHMENTS_SHARE = 0.4
_ROUNDS = ((0.8, 1), (0.9, 1), (1.0, 100))
"""Estimates drift, so each round counts again, and spends this share of what is left."""
_UNBOUND_MODEL = re.compile(r"claude-(3|(opus|sonnet|haiku)-4)")
"""Models whose thinking is not signed over the history, and which want the latest sent back."""


def compact(
    messages: Any,
    budget: int,
    *,
    to: DialectName | None = None,
    user_turns: UserTurns = "auto",
    keep_thinking: bool = False,
    tokenizer: str = BUDGET_TOKENIZER,
    recall_hint: str = RECALL_HINT,
) -> Compaction:
    """Fit a message list, request body or log into `budget` tokens, without a model."""
    transcript = load_transcript(messages, to=to, user_turns=user_turns)
    return Compacting(transcript, TokenCounter(tokenizer), keep_thinking, recall_hint).run(budget)


def compact_transcript(transcript: Transcript, budget: int, counter: TokenCounter) -> Compaction:
    return Compacting(transcript, counter).run(budget)


def count_tokens(messages: Any, *, tokenizer: str = BUDGET_TOKENIZER) -> int:
    """The size of a message list, request body or log, as a budget counts it."""
    return transcript_tokens(load_transcript(messages), TokenCounter(tokenizer))


def transcript_tokens(transcript: Transcript, counter: TokenCounter) -> int:
    pieces, dialect = all_pieces(transcript), transcript.dialect
    return counter.pieces(pieces, dialect) + counter.system(transcript.body, dialect)


class Compacting:
    """One conversation, read once, to be compacted to any budget.

    Unless it `is_final`, more steps will follow, so its latest has no claim to keep its thinking.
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
        self.ledger = keep_ledger(self.history)
        is_pending = bool(self.steps) and self.steps[-1].is_pending
        keeps_thinking = is_final and (keep_thinking or is_pending or wants_thinking(transcript))
        self._assembler = Assembler(self.history, keeps_thinking)

    @cached_property
    def minimum(self) -> int:
        """The smallest budget that would do."""
        if not self.steps:
            return self.tokens_before
        latest = self._parts[self.steps[-1]][-1]
        may_go = not latest.step.is_pending and self._call_tokens([latest]) > _LARGE_CALL_TOKENS
        frames = [self._frame(True), *([self._frame(False)] if may_go else [])]
        return min(self.tokens_before, *(self._size(frame, self._terse) for frame in frames))

    def check(self, budget: int) -> None:
        if isinstance(budget, bool) or not isinstance(budget, int) or budget < 1:
            raise InputError(f"The budget is {budget!r}. Give a whole number of tokens, 1 or more.")
        if budget < self.tokens_before and budget < self.minimum:
            raise BudgetError(budget, self.minimum)

    def run(self, budget: int, notes: Sequence[Note] = ()) -> Compaction:
        self.check(budget)
        if self.tokens_before <= budget:
            shown = replace(essentials(self.ledger), notes=self.ledger.notes)
            return self._result(self.transcript.messages, self.tokens_before, shown)
        selection = self._frame(True)
        if self._size(selection, self._terse) > budget:
            selection = self._frame(False)
        room = budget - self._size(selection, self._terse)
        room -= self._keep_attachments(selection, room)
        told = self._keep_latest(selection, room, budget / self.tokens_before)
        self._keep_answers(selection, room)
        shown, header = self._state(selection, budget, notes, told)
        self._keep_best(selection, header, budget)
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
    def _terse(self) -> str:
        return write_header(essentials(self.ledger), self.recall_hint)

    @cached_property
    def _answers(self) -> list[tuple[Part, bool]]:
        """What the agent said to the person, and whether they replied in only a few words."""
        return [
            (self._parts[step][0], len(reply.said) <= SHORT_REPLY_CHARACTERS)
            for step, reply in pairwise(self.history.entries)
            if isinstance(step, Turn) and isinstance(reply, Turn)
            if step.role == "agent" and reply.role == "person" and not step.calls
        ]

    def _frame(self, has_latest: bool) -> Selection:
        """The least that may be kept."""
        dialect = self.transcript.dialect
        is_unbound = dialect.name != "anthropic" or not self.transcript.binds_thinking
        selection = Selection(self._parts, self.counter, is_unbound)
        latest = self._parts[self.steps[-1]][-1]
        if has_latest and not self._is_damaged(latest):
            selection.keep(latest)
        for passage in latest.passages if latest.step.is_pending else ():
            if len(passage.text.value) < 2000:
                selection.keep(latest, passage, range(len(passage.lines)))
        running = {job.step for job in self.ledger.running}
        needed = {e.call for e in self.history.events if e.step in running and e.background}
        for step, parts in self._parts.items():
            is_pinned = any(map(dialect.is_pinned, step.messages))
            loads_tools = bool(step.loaded_tools)
            for part in parts:
                is_needed = any(call in needed or call.loaded_tools for call in part.calls)
                is_loader = loads_tools and not any(call.loaded_tools for call in step.calls)
                if is_pinned or is_needed or is_loader:
                    selection.keep(part)
        for part, is_proposal in self._answers:
            said = [passage for passage in part.passages if passage.text.kind == "said"]
            for run in list(split_runs(said[-1]))[-1:] if said and is_proposal else ():
                selection.keep(part, run.passage, (*range(run.start, run.stop), *run.context))
        selection.settle()
        return selection

    def _keep_latest(self, selection: Selection, room: int, ratio: float) -> set[int]:
        """The latest steps, whole where they fit. Returns those whose words are all kept."""
        latest, told = self.steps[-1], set[int]()
        left = int(max(_LATEST_SHARE * story_scale(room), ratio) * room)
        parts = self._parts[latest] if selection.has(latest) else []
        for part in reversed(parts):
            if not self._is_damaged(part) and selection.cost(part, None, set()) <= left:
                left -= selection.keep(part)
        for part in (part for part in parts if part in selection.kept):
            for passage in part.passages:
                rest = set(range(len(passage.lines))) - selection.lines[passage]
                is_echo = passage.event and passage.event.changes and not passage.event.command
                if selection.cost(part, passage, rest) <= (left // 4 if is_echo else left):
                    left -= selection.keep(part, passage, rest)
        if all(
            part in selection.kept and len(selection.lines[p]) == len(p.lines)
            for part in self._parts[latest]
            for p in part.passages
            if p.text.kind == "said"
        ):
            told.add(latest.number)
        left = min(left, int(max(_TAIL_SHARE, ratio / 2) * room))
        for step in reversed(self.steps[:-1]):
            parts = self._parts[step]
            cost = self.counter.pieces(step.messages, self.transcript.dialect)
            is_stale = any(ln.is_stale for part in parts for p in part.passages for ln in p.lines)
            if is_stale or cost > left or step.number in self.history.shortened:
                break
            left -= cost
            told.add(step.number)
            selection.attach(step, 0)
            for part in parts:
                selection.keep_whole(part)
        return told

    def _keep_attachments(self, selection: Selection, room: int) -> int:
        """The latest step's, which the agent has yet to see, then the person's, newest first."""
        latest, left = self.steps[-1], room
        people = [turn for turn in self.transcript.turns if turn.role == "person"]
        for turn in [*([latest] if selection.has(latest) else []), *reversed(people)]:
            cost = sum(found.tokens for found in turn.attachments)
            is_unseen = turn is latest or turn is self.transcript.turns[-1]
            if cost <= left - (0 if is_unseen else (1 - _ATTACHMENTS_SHARE) * room):
                selection.attach(turn, cost)
                left -= cost
        return room - left

    def _keep_answers(self, selection: Selection, room: int) -> None:
        """A proposal that was just accepted, and then the start of each answer, a run at a time."""
        left = int(_ANSWERS_SHARE * room)
        for part, is_proposal in self._answers[-1:]:
            for passage in part.passages if is_proposal else ():
                lines = set(range(len(passage.lines)))
                is_fresh = part.step is self.steps[-1] or part.step is self.steps[-2]
                fits = selection.cost(part, passage, lines) <= (0.5 if is_fresh else 0.2) * room
                if passage.text.kind == "said" and fits:
                    selection.keep(part, passage, lines)
        queue = [
            ((place + 1) * (age + 1) ** 0.5, -part.step.number, place, part, run)
            for age, (part, _) in enumerate(reversed(self._answers))
            for place, run in enumerate(
                run for p in part.passages if p.text.kind == "said" for run in split_runs(p)
            )
        ]
        for *_, part, run in sorted(queue, key=lambda entry: entry[:3]):
            new = {*range(run.start, run.stop), *run.context} - selection.lines[run.passage]
            if selection.cost(part, run.passage, new) > left:
                break
            left -= selection.keep(part, run.passage, new)

    def _state(
        self, selection: Selection, budget: int, notes: Sequence[Note], told: set[int]
    ) -> tuple[Ledger, str]:
        """As much of the ledger as is worth its room, and the header that writes it."""
        ledger = self.ledger
        room = budget - self._size(selection, self._terse)
        if self._shows_latest_edits(selection, room):
            ledger = keep_ledger(self.history, folds_latest=False)
        noted = max((note.last for note in ledger.notes), default=0)
        quotes = ledger.findings
        spoken = {
            step: "".join(
                p.lines[i].text for p in part.passages for i in sorted(selection.lines[p])
            )
            for part, _ in self._answers
            for step in [part.step.number]
            if part in selection.kept
        }
        ledger = replace(
            ledger,
            notes=[*ledger.notes, *(note for note in notes if note.first > noted)],
            findings=[q for q in quotes if q.text[:40] not in spoken.get(q.step, "")],
        )
        for share in (1.0, 0.8, 0.5) if room > 0 else ():
            shown = fit_ledger(ledger, int(share * room), self.counter, told)
            header = write_header(shown, self.recall_hint)
            if self._size(selection, header) <= budget:
                return shown, header
        return essentials(self.ledger), self._terse

    def _shows_latest_edits(self, selection: Selection, room: int) -> bool:
        """Whether the latest step's edits are there in its calls, and too large to say twice."""
        latest, earlier = self.steps[-1], self.history.earlier
        is_new = latest.number > earlier.through or latest.number == earlier.unfolded
        edits = {e.call for e in self.history.events if e.step == latest.number and e.changes}
        parts = [part for part in self._parts[latest] if edits.intersection(part.calls)]
        is_shown = is_new and not latest.is_pending and selection.kept.issuperset(parts)
        return is_shown and self._call_tokens(parts) > max(room, 0) / 10

    def _keep_best(self, selection: Selection, header: str, budget: int) -> None:
        parts = [part for group in self._parts.values() for part in group]
        if any(passage.lines for part in parts for passage in part.passages):
            worth = appraise(self.evidence, f"{self.history.typed}\n{header}")
            is_described = not selection.has(self.steps[-1])
            barred = self._parts[self.steps[-1]] if is_described else []
            offered = [part for part in parts if part not in barred and not self._is_damaged(part)]
            chooser = Chooser(selection, worth, offered, story_scale(budget - self.minimum))
            for share, patience in _ROUNDS:
                chooser.spend(int(share * (budget - self._size(selection, header))), patience)
        while (excess := self._size(selection, header) - budget) > 0:
            has_released = selection.release(excess // 2 + 1)
            assert has_released, "the frame was found to fit"

    def _is_damaged(self, part: Part) -> bool:
        """The first release shortened calls. Those go, now that they can."""
        texts = (text.value for call in part.calls for text in call.inputs)
        return part.step.number in self.history.shortened and any(map(GAP.search, texts))

    def _call_tokens(self, parts: Sequence[Part]) -> int:
        calls = (call for part in parts for call in part.calls)
        return sum(self.counter.text(call.source or str(call.arguments)) for call in calls)

    def _fate(self, step: Turn, selection: Selection) -> Fate:
        if not selection.has(step):
            return "dropped"
        return "kept" if self._assembler.shortened(step, selection) is step.messages else "cut"

    def _size(self, selection: Selection, header: str) -> int:
        return self._count(self._assembler.pieces(selection, header))

    def _count(self, pieces: Sequence[Message]) -> int:
        body, dialect = self.transcript.body, self.transcript.dialect
        return self.counter.system(body, dialect) + self.counter.pieces(pieces, dialect)

    def _thinking_warnings(self, selection: Selection) -> list[str]:
        unbound = self.transcript.dialect.unbound
        kept = [step for step in self.steps if selection.has(step)]
        thought = [step for step in kept if unbound(step.messages) != step.messages]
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

    def _result(self, messages: list[Message], tokens: int, shown: Ledger) -> Compaction:
        transcript, whole = self.transcript, self.ledger
        body = copy.copy(transcript.body)
        if body is not None:
            del body[transcript.dialect.key]
        faults = check_request(transcript.document(messages))
        ends = {"dead_ends": whole.dead_ends, "earlier_dead_ends": whole.earlier_dead_ends}
        return Compaction(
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


def wants_thinking(transcript: Transcript) -> bool:
    return bool(_UNBOUND_MODEL.search(str((transcript.body or {}).get("model"))))
