"""Spends the budget in order of priority. `PrioritySelector.select` shows the order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from orchestra_agents.coding.compaction.header.entries import Ledger, Note
from orchestra_agents.coding.compaction.header.text import write_header
from orchestra_agents.coding.compaction.ledger.bookkeeping import build_ledger
from orchestra_agents.coding.compaction.read.history import ParsedHistory
from orchestra_agents.coding.compaction.read.passages import GAP, Part, split_groups
from orchestra_agents.coding.compaction.score.utility import Utility
from orchestra_agents.coding.compaction.select.fitting import (
    essentials,
    fit_ledger,
    own_code_tokens,
)
from orchestra_agents.coding.compaction.select.selection import GreedyChooser, Selection
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.transcripts import Turn

SHORT_REPLY_CHARACTERS = 160
_LARGE_CALL_TOKENS = 200
"""A smaller call is never replaced by a description, which would save next to nothing."""
# Shares of the room, which is the budget less what must stay.
_LATEST_SHARE = 0.4
_TAIL_SHARE = 0.1
_ANSWERS_SHARE = 0.2
_ATTACHMENTS_SHARE = 0.4
_OWN_CODE_SHARE = 0.85
"""The most that is reserved for the ledger's diffs, before the latest steps take their share."""
_ROUNDS = ((0.8, 1), (0.9, 1), (1.0, 100))
"""For each round of selection: the share of the remaining budget to spend, and the patience.

Estimated costs drift, so each round starts from an exact count. The patience is how many groups of
lines may fail to fit before the round ends.
"""


class PrioritySelector:
    """Spends a budget on the ledger and the steps.

    `size` counts the tokens of a selection under a header. `score_history` scores the history,
    given the text that is already kept.
    """

    def __init__(
        self,
        history: ParsedHistory,
        parts: Mapping[Turn, Sequence[Part]],
        ledger: Ledger,
        counter: TokenCounter,
        recall_hint: str,
        score_history: Callable[[str], Utility],
        size: Callable[[Selection, str], int],
    ) -> None:
        self.history, self.steps, self.ledger = history, history.steps, ledger
        self.counter, self.recall_hint = counter, recall_hint
        self._parts, self._score_history, self._size = parts, score_history, size

    def select(
        self, budget: int, ratio: float, notes: Sequence[Note]
    ) -> tuple[Selection, Ledger, str]:
        """Returns the selection of steps, the ledger entries that fit, and their header text.

        `ratio` is the budget as a share of the conversation's size.
        """
        selection = self._frame(True)
        if self._size(selection, self._minimal_header) > budget:
            selection = self._frame(False)
        room = budget - self._size(selection, self._minimal_header)
        room -= self._keep_attachments(selection, room)
        room -= min(own_code_tokens(self.ledger, self.counter), int(_OWN_CODE_SHARE * room))
        shown_steps = self._keep_latest(selection, room, ratio)
        self._keep_answers(selection, room)
        shown, header = self._state(selection, budget, notes, shown_steps)
        self._keep_best(selection, header, budget)
        return selection, shown, header

    @cached_property
    def minimum(self) -> int:
        """The smallest budget that holds everything that must be kept."""
        latest = self._parts[self.steps[-1]][-1]
        may_go = not latest.step.is_pending and self._call_tokens([latest]) > _LARGE_CALL_TOKENS
        frames = [self._frame(True), *([self._frame(False)] if may_go else [])]
        return min(self._size(frame, self._minimal_header) for frame in frames)

    @cached_property
    def _minimal_header(self) -> str:
        return write_header(essentials(self.ledger), self.recall_hint)

    @cached_property
    def _answers(self) -> list[tuple[Part, bool]]:
        """The agent's messages to the person, each with whether the person's reply was short."""
        return [
            (self._parts[step][0], len(reply.said) <= SHORT_REPLY_CHARACTERS)
            for step, reply in pairwise(self.history.entries)
            if isinstance(step, Turn) and isinstance(reply, Turn)
            if step.role == "agent" and reply.role == "person" and not step.calls
        ]

    @cached_property
    def _thinking(self) -> dict[Turn, int]:
        transcript = self.history.transcript
        if transcript.dialect.name == "anthropic" and transcript.binds_thinking:
            return {}
        return {
            step: sum(self.counter.text(t.value) for t in step.texts if t.kind == "thinking")
            + sum(map(transcript.dialect.opaque_tokens, step.messages))
            for step in self.steps
        }

    def _frame(self, has_latest: bool) -> Selection:
        """Builds the smallest allowed selection.

        `has_latest` asks for the latest step's last part to be included.
        """
        dialect = self.history.transcript.dialect
        selection = Selection(self._parts, self.counter, self._thinking)
        latest = self._parts[self.steps[-1]][-1]
        if has_latest and not self._has_cut_input(latest):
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
            for run in list(split_groups(said[-1]))[-1:] if said and is_proposal else ():
                selection.keep(part, run.passage, (*range(run.start, run.stop), *run.context))
        selection.settle()
        return selection

    def _keep_latest(self, selection: Selection, room: int, ratio: float) -> set[int]:
        """Keeps the latest steps, whole where they fit.

        Returns the numbers of the steps whose assistant text is kept in full.
        """
        latest, shown_steps = self.steps[-1], set[int]()
        left = int(max(_LATEST_SHARE, ratio) * room)
        parts = self._parts[latest] if selection.has(latest) else []
        for part in reversed(parts):
            if not self._has_cut_input(part) and selection.cost(part, None, set()) <= left:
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
            shown_steps.add(latest.number)
        left = min(left, int(max(_TAIL_SHARE, ratio / 2) * room))
        for step in reversed(self.steps[:-1]):
            parts = self._parts[step]
            cost = self.counter.pieces(step.messages, self.history.transcript.dialect)
            is_stale = any(ln.is_stale for part in parts for p in part.passages for ln in p.lines)
            if is_stale or cost > left or step.number in self.history.shortened:
                break
            left -= cost
            shown_steps.add(step.number)
            selection.attach(step, 0)
            for part in parts:
                selection.keep_whole(part)
        return shown_steps

    def _keep_attachments(self, selection: Selection, room: int) -> int:
        """Keeps the attachments that fit, and returns their cost in tokens.

        The latest step's come first, since the agent has yet to see them. The person's follow,
        newest first.
        """
        latest, left = self.steps[-1], room
        people = [turn for turn in self.history.transcript.turns if turn.role == "person"]
        for turn in [*([latest] if selection.has(latest) else []), *reversed(people)]:
            cost = sum(found.tokens for found in turn.attachments)
            is_unseen = turn is latest or turn is self.history.transcript.turns[-1]
            if cost <= left - (0 if is_unseen else (1 - _ATTACHMENTS_SHARE) * room):
                selection.attach(turn, cost)
                left -= cost
        return room - left

    def _keep_answers(self, selection: Selection, room: int) -> None:
        """Keeps a proposal that was just accepted, then the start of each answer to the person."""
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
                run for p in part.passages if p.text.kind == "said" for run in split_groups(p)
            )
        ]
        for *_, part, run in sorted(queue, key=lambda entry: entry[:3]):
            new = {*range(run.start, run.stop), *run.context} - selection.lines[run.passage]
            if selection.cost(part, run.passage, new) > left:
                break
            left -= selection.keep(part, run.passage, new)

    def _state(
        self, selection: Selection, budget: int, notes: Sequence[Note], shown_steps: set[int]
    ) -> tuple[Ledger, str]:
        """Fits the ledger into the remaining budget, and returns it with its header text."""
        ledger = self.ledger
        room = budget - self._size(selection, self._minimal_header)
        if self._shows_latest_edits(selection, room):
            ledger = build_ledger(self.history, folds_latest=False)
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
        for share in (1.0, 0.93, 0.8, 0.5) if room > 0 else ():
            shown = fit_ledger(ledger, int(share * room), self.counter, shown_steps)
            header = write_header(shown, self.recall_hint)
            if self._size(selection, header) <= budget:
                return shown, header
        return essentials(self.ledger), self._minimal_header

    def _shows_latest_edits(self, selection: Selection, room: int) -> bool:
        """Whether the latest step's kept calls show edits too large to repeat in the ledger."""
        latest, earlier = self.steps[-1], self.history.earlier
        is_new = latest.number > earlier.through or latest.number == earlier.unfolded
        edits = {e.call for e in self.history.events if e.step == latest.number and e.changes}
        parts = [part for part in self._parts[latest] if edits.intersection(part.calls)]
        is_shown = is_new and not latest.is_pending and selection.kept.issuperset(parts)
        return is_shown and self._call_tokens(parts) > max(room, 0) / 10

    def _keep_best(self, selection: Selection, header: str, budget: int) -> None:
        parts = [part for group in self._parts.values() for part in group]
        if any(passage.lines for part in parts for passage in part.passages):
            utility = self._score_history(f"{self.history.typed}\n{header}")
            is_described = not selection.has(self.steps[-1])
            excluded = self._parts[self.steps[-1]] if is_described else []
            offered = [
                part for part in parts if part not in excluded and not self._has_cut_input(part)
            ]
            chooser = GreedyChooser(selection, utility, offered)
            for share, patience in _ROUNDS:
                chooser.spend(int(share * (budget - self._size(selection, header))), patience)
        while (excess := self._size(selection, header) - budget) > 0:
            has_released = selection.release(excess // 2 + 1)
            assert has_released, "the frame was found to fit"

    def _has_cut_input(self, part: Part) -> bool:
        """Whether an earlier compaction shortened this call's arguments.

        Orchestra's first release did that, so stored histories may hold such calls. They are
        dropped.
        """
        texts = (text.value for call in part.calls for text in call.inputs)
        return part.step.number in self.history.shortened and any(map(GAP.search, texts))

    def _call_tokens(self, parts: Sequence[Part]) -> int:
        calls = (call for part in parts for call in part.calls)
        return sum(self.counter.text(call.source or str(call.arguments)) for call in calls)
