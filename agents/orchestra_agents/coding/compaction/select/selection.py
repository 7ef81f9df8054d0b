"""Chooses the calls and the groups of lines to keep, greedily by added utility per token."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from orchestra_agents.coding.compaction.read.passages import (
    HistoryPassage,
    LineGroup,
    Part,
    split_groups,
)
from orchestra_agents.coding.compaction.score.utility import Utility
from orchestra_agents.coding.compaction.tokens import MESSAGE_TOKENS, TokenCounter
from orchestra_agents.coding.transcripts import Turn

_GAP_TOKENS = 4
_NUMBERED_GAP_TOKENS = 14
_STEP_GAP_TOKENS = 10
_RECALL_TOKENS = 4
_LINE_CHARACTERS = 6
"""A line break with its indentation is counted as this many characters."""
_FRAGMENT_TOKENS = 6
"""The penalty for lines that adjoin no kept text, since fragments are harder to read."""


@dataclass
class _Choice:
    cost: int
    part: Part | None = None
    passage: HistoryPassage | None = None
    lines: frozenset[int] = frozenset()
    attached: Turn | None = None


class Selection:
    """The parts and lines chosen so far. Costs here are estimates; the caller counts exactly."""

    def __init__(
        self,
        parts: Mapping[Turn, Sequence[Part]],
        counter: TokenCounter,
        thinking: Mapping[Turn, int],
    ) -> None:
        """`thinking` has each step's thinking tokens, which are kept if any part of the step is."""
        self.parts, self.counter, self._thinking = parts, counter, thinking
        self.kept: set[Part] = set()
        self.lines: dict[HistoryPassage, set[int]] = {
            passage: set(passage.required)
            for step_parts in parts.values()
            for part in step_parts
            for passage in part.passages
        }
        self.attached: set[Turn] = set()
        """The turns that keep their images and other attachments."""
        self._steps: Counter[int] = Counter()
        self._frames: dict[Part, int] = {}
        self._line_tokens: dict[HistoryPassage, list[float]] = {}
        self._choices: list[_Choice] = []

    def has(self, step: Turn) -> bool:
        return self._steps[step.number] > 0

    def keep(
        self, part: Part, passage: HistoryPassage | None = None, lines: Iterable[int] = ()
    ) -> int:
        """Keep a part, and these lines of it. Returns the cost."""
        new = set(lines) - self.lines[passage] if passage else set()
        cost = self.cost(part, passage, new)
        self._choices.append(
            _Choice(cost, None if part in self.kept else part, passage, frozenset(new))
        )
        self._steps[part.step.number] += part not in self.kept
        self.kept.add(part)
        if passage:
            self.lines[passage] |= new
        return cost

    def keep_whole(self, part: Part) -> int:
        cost = self.keep(part)
        return cost + sum(self.keep(part, p, range(len(p.lines))) for p in part.passages)

    def attach(self, turn: Turn, cost: int) -> None:
        self.attached.add(turn)
        self._choices.append(_Choice(cost, attached=turn))

    def settle(self) -> None:
        """Makes the choices so far final, so that `release` cannot undo them."""
        self._choices.clear()

    def release(self, tokens: int) -> bool:
        """Undoes the latest choices to free about `tokens`. Returns False if there were none."""
        had_any = bool(self._choices)
        while self._choices and tokens > 0:
            choice = self._choices.pop()
            tokens -= choice.cost
            if choice.passage:
                self.lines[choice.passage] -= choice.lines
            if choice.part:
                self.kept.remove(choice.part)
                self._steps[choice.part.step.number] -= 1
            if choice.attached:
                self.attached.remove(choice.attached)
        return had_any

    def cost(self, part: Part, passage: HistoryPassage | None, new: set[int]) -> int:
        cost = 0 if part in self.kept else self._frame(part)
        if not self._steps[number := part.step.number]:
            neighbours = (self._steps[number - 1] > 0) + (self._steps[number + 1] > 0)
            cost += MESSAGE_TOKENS + _RECALL_TOKENS + _STEP_GAP_TOKENS * (1 - neighbours)
            cost += self._thinking.get(part.step, 0)
        if passage and new:
            kept, size = self.lines[passage], len(passage.lines)
            cost += self._estimate(passage, new)
            # Each new run of lines adds a gap, minus one per end that meets kept text or an edge.
            ends = [i + d for i in new for d in (-1, 1) if i + d not in new]
            gaps = len(ends) // 2 - sum(end in kept or not 0 <= end < size for end in ends)
            is_numbered = passage.lines[min(new)].number and not passage.shows_numbers
            cost += gaps * (_NUMBERED_GAP_TOKENS if is_numbered else _GAP_TOKENS)
        return cost

    def _estimate(self, passage: HistoryPassage, lines: Iterable[int]) -> int:
        """Estimates these lines' tokens as a share of their text's cached token count."""
        if passage not in self._line_tokens:
            sizes = [len(line.text.strip()) + _LINE_CHARACTERS for line in passage.lines]
            rate = self.counter.text(passage.text.value) / max(sum(sizes), 1)
            self._line_tokens[passage] = [rate * size for size in sizes]
        tokens = self._line_tokens[passage]
        return math.ceil(sum(tokens[index] for index in lines))

    def _frame(self, part: Part) -> int:
        """Estimates the cost of a part with only its required lines."""
        if part not in self._frames:
            calls = [call for call in part.calls if call.source]
            cost = sum(MESSAGE_TOKENS + 2 + self.counter.text(call.source) for call in calls)
            for passage in part.passages:
                if passage.text.kind != "argument":
                    cost += self._estimate(passage, passage.required)
                    cost += _GAP_TOKENS * (len(passage.required) < len(passage.lines))
            self._frames[part] = cost
        return self._frames[part]


class GreedyChooser:
    """Chooses groups of lines by lazy greedy set cover.

    A group's utility only falls as others are kept, so few are scored twice.
    """

    def __init__(self, selection: Selection, utility: Utility, parts: Sequence[Part]) -> None:
        self.selection, self.utility = selection, utility
        self._groups = {part: list(_groups(part)) for part in parts}
        self._ends: dict[tuple[HistoryPassage, int], list[LineGroup]] = {}
        for group in (group for groups in self._groups.values() for group in groups):
            for edge in (group.start, group.stop):
                self._ends.setdefault((group.passage, edge), []).append(group)
        self._order = count()
        self._heap: list[tuple[float, int, Part, LineGroup | None]] = []
        self._frame_facts = {
            part: {f for p in part.passages for i in p.required for f in utility.facts[p][i]}
            for part in parts
        }
        for part in selection.kept:
            for passage in part.passages:
                self._cover(f for i in selection.lines[passage] for f in utility.facts[passage][i])
        self._frame_worth: dict[Part, float] = {}
        for part, groups in self._groups.items():
            for offered in groups if _is_read_or_search(part) else (None, *groups):
                self._offer(part, offered)

    def spend(self, tokens: int, patience: int) -> None:
        """Keeps the best groups of lines, until `patience` of them have failed to fit."""
        passed_over: list[tuple[float, int, Part, LineGroup | None]] = []
        while self._heap and tokens > 0 and len(passed_over) < patience:
            entry = heapq.heappop(self._heap)
            _, _, part, group = entry
            self._frame_worth.pop(part, None)
            ratio, cost, new = self._rate(part, group)
            if not ratio:
                continue
            if self._heap and ratio < -0.9 * self._heap[0][0]:
                heapq.heappush(self._heap, (-ratio, next(self._order), part, group))
            elif cost > tokens:
                passed_over.append(entry)
            else:
                tokens -= self._keep(part, group, new)
        for entry in passed_over:
            heapq.heappush(self._heap, entry)

    def _keep(self, part: Part, group: LineGroup | None, new: set[int]) -> int:
        """Keeps a group of lines, and scores again those that have become cheaper to add."""
        selection = self.selection
        opened = [] if part in selection.kept else [part]
        if not selection.has(part.step):
            opened += [other for other in selection.parts[part.step] if other.is_aside]
        cost = selection.keep(part, group.passage if group else None, new)
        self._cover(self._frame_facts[part] if opened else ())
        cheaper = [(each, other) for each in opened for other in self._groups.get(each, ())]
        if group:
            self._cover(f for i in new for f in self.utility.facts[group.passage][i])
            edges = ((group.passage, group.start), (group.passage, group.stop))
            cheaper = cheaper or [(part, other) for edge in edges for other in self._ends[edge]]
        for offer in cheaper:
            self._offer(*offer)
        return cost

    def _cover(self, facts: Iterable[int]) -> None:
        for fact in facts:
            self.utility.of_fact[fact] = 0.0

    def _offer(self, part: Part, group: LineGroup | None) -> None:
        if ratio := self._rate(part, group)[0]:
            heapq.heappush(self._heap, (-ratio, next(self._order), part, group))

    def _rate(self, part: Part, group: LineGroup | None) -> tuple[float, int, set[int]]:
        """Returns the added utility per token, the cost, and the lines that would be added."""
        selection, utility, of_fact = self.selection, self.utility, self.utility.of_fact
        gain, new, counted = 0.0, set[int](), set[int]()
        if part.is_aside and not selection.has(part.step):
            return 0, 0, new
        if part not in selection.kept:
            counted = self._frame_facts[part]
            if part not in self._frame_worth:
                bonus = sum(utility.bonus_of(p, p.required) for p in part.passages)
                self._frame_worth[part] = bonus + sum(of_fact[fact] for fact in counted)
            gain = self._frame_worth[part]
        if group:
            passage = group.passage
            new = {*range(group.start, group.stop), *group.context} - selection.lines[passage]
            facts = {fact for index in new for fact in utility.facts[passage][index]}
            gain += sum(of_fact[fact] for fact in facts if fact not in counted)
            gain += utility.bonus_of(passage, new)
        cost = selection.cost(part, group.passage if group else None, new)
        kept = selection.lines[group.passage] if group and part in selection.kept else ()
        is_joined = group and (group.start - 1 in kept or group.stop in kept)
        return gain / (max(cost, 2) + (0 if is_joined else _FRAGMENT_TOKENS)), cost, new


def _groups(part: Part) -> Iterator[LineGroup]:
    """Yields a part's groups of lines.

    Each text around a call is a single group, since the ledger quotes its best sentences.
    """
    for passage in part.passages:
        if passage.text.kind == "result" or not part.step.calls:
            yield from split_groups(passage)
        elif len(passage.required) < len(passage.lines):
            yield LineGroup(passage, 0, len(passage.lines), ())


def _is_read_or_search(part: Part) -> bool:
    """Whether a part is a read or a search, which is useless without some of its output."""
    return any(
        passage.text.kind == "result" and len(passage.required) < len(passage.lines)
        for passage in part.passages
        if passage.event and passage.event.kind in ("read", "search")
    )
