"""Chooses the runs of lines to keep: greedily, by new worth for each token."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from orchestra_agents.compactor.passages import Passage, Run, split_runs
from orchestra_agents.compactor.tokens import MESSAGE_TOKENS, TokenCounter
from orchestra_agents.compactor.worth import Worth
from orchestra_agents.transcripts import Turn

_GAP_TOKENS = 4
_NUMBERED_GAP_TOKENS = 14
_STEP_GAP_TOKENS = 10
_RECALL_TOKENS = 4
_CHARACTERS_PER_TOKEN = 4


class Selection:
    """The steps that stay and their lines. Costs here are estimates; the caller counts exactly."""

    def __init__(self, passages: Mapping[Turn, Sequence[Passage]], counter: TokenCounter) -> None:
        self.passages, self.counter = passages, counter
        self.steps: set[Turn] = set()
        self.lines: dict[Passage, set[int]] = {
            passage: set(passage.required) for group in passages.values() for passage in group
        }
        self._numbers: set[int] = set()
        self._frames: dict[Turn, int] = {}
        self._taken: list[tuple[Turn | None, Passage | None, set[int], int]] = []

    def keep(self, step: Turn, passage: Passage | None = None, lines: Iterable[int] = ()) -> int:
        """Keep a step, and these lines of it. Returns the cost."""
        new = set(lines) - self.lines[passage] if passage else set()
        cost = self.cost(step, passage, new)
        self._taken.append((None if step in self.steps else step, passage, new, cost))
        self.steps.add(step)
        self._numbers.add(step.number)
        if passage:
            self.lines[passage] |= new
        return cost

    def keep_whole(self, passages: Iterable[Passage]) -> int:
        return sum(self.keep(p.step, p, range(len(p.lines))) for p in passages)

    def settle(self) -> None:
        """What is kept so far can no longer be released."""
        self._taken.clear()

    def release(self, tokens: int) -> bool:
        """Undo the latest choices, to save about this much. False if there were none."""
        had_any = bool(self._taken)
        while self._taken and tokens > 0:
            step, passage, lines, cost = self._taken.pop()
            tokens -= cost
            if passage:
                self.lines[passage] -= lines
            if step:
                self.steps.remove(step)
                self._numbers.discard(step.number)
        return had_any

    def cost(self, step: Turn, passage: Passage | None, new: set[int], exact: bool = True) -> int:
        cost = 0
        if step not in self.steps:
            neighbours = len({step.number - 1, step.number + 1} & self._numbers)
            cost += self._frame(step) + _STEP_GAP_TOKENS * (1 - neighbours)
        if passage and new:
            kept, size = self.lines[passage], len(passage.lines)
            text = "".join(passage.lines[index].text for index in sorted(new))
            cost += self.counter.text(text) if exact else _estimate(text)
            if passage.text.kind == "argument":
                cost += text.count("\n") + text.count('"') // 2  # JSON's escapes
            # Each new stretch adds a gap, less one for each end that meets kept text or an edge.
            ends = [i + d for i in new for d in (-1, 1) if i + d not in new]
            gaps = len(ends) // 2 - sum(end in kept or not 0 <= end < size for end in ends)
            is_numbered = passage.lines[min(new)].number and not passage.shows_numbers
            cost += gaps * (_NUMBERED_GAP_TOKENS if is_numbered else _GAP_TOKENS)
        return cost

    def _frame(self, step: Turn) -> int:
        """The cost of a step with nothing but its required lines."""
        if step not in self._frames:
            cost = MESSAGE_TOKENS * len(step.messages) + _RECALL_TOKENS
            cost += sum(3 + 3 * len(call.arguments) for call in step.calls if call.source)
            cost += sum(_estimate(text.value) for text in step.texts if text.kind == "thinking")
            for passage in self.passages[step]:
                text = "".join(passage.lines[index].text for index in passage.required)
                cost += _estimate(text) + _GAP_TOKENS * (len(passage.required) < len(passage.lines))
            self._frames[step] = cost
        return self._frames[step]


class Chooser:
    """Lazy greedy cover: a run's worth only falls as others are kept, so few are rated twice."""

    def __init__(self, selection: Selection, worth: Worth) -> None:
        self.selection, self.worth = selection, worth
        self.runs = {
            step: [run for passage in passages for run in split_runs(passage)]
            for step, passages in selection.passages.items()
        }
        self._ends: dict[tuple[Passage, int], list[Run]] = {}
        for run in (run for runs in self.runs.values() for run in runs):
            for edge in (run.start, run.stop):
                self._ends.setdefault((run.passage, edge), []).append(run)
        self._order = count()
        self._heap: list[tuple[float, int, Turn, Run | None]] = []
        self._frame_facts = {
            step: {f for p in passages for i in p.required for f in worth.facts[p][i]}
            for step, passages in selection.passages.items()
        }
        for step in selection.steps:
            for passage in selection.passages[step]:
                self._cover(f for i in selection.lines[passage] for f in worth.facts[passage][i])
        self._frame_worth: dict[Turn, float] = {}
        for step, runs in self.runs.items():
            for offered in (None, *runs):
                self._offer(step, offered)

    def spend(self, tokens: int, patience: int) -> None:
        """Keep the best runs, until `patience` of them have not fitted."""
        selection = self.selection
        passed_over: list[tuple[float, int, Turn, Run | None]] = []
        while self._heap and tokens > 0 and len(passed_over) < patience:
            entry = heapq.heappop(self._heap)
            _, _, step, run = entry
            self._frame_worth.pop(step, None)
            ratio, cost, new = self._rate(step, run, exact=True)
            if not ratio:
                continue
            if self._heap and ratio < -0.9 * self._heap[0][0]:
                heapq.heappush(self._heap, (-ratio, next(self._order), step, run))
            elif cost > tokens:
                passed_over.append(entry)
            else:
                is_new_step = step not in selection.steps
                tokens -= selection.keep(step, run.passage if run else None, new)
                self._cover(self._frame_facts[step] if is_new_step else ())
                cheaper = self.runs[step] if is_new_step else []
                if run:
                    self._cover(f for i in new for f in self.worth.facts[run.passage][i])
                    edges = ((run.passage, run.start), (run.passage, run.stop))
                    cheaper = cheaper or [other for edge in edges for other in self._ends[edge]]
                for other in cheaper:
                    self._offer(step, other)
        for entry in passed_over:
            heapq.heappush(self._heap, entry)

    def _cover(self, facts: Iterable[int]) -> None:
        for fact in facts:
            self.worth.of_fact[fact] = 0.0

    def _offer(self, step: Turn, run: Run | None) -> None:
        if ratio := self._rate(step, run, exact=False)[0]:
            heapq.heappush(self._heap, (-ratio, next(self._order), step, run))

    def _rate(self, step: Turn, run: Run | None, exact: bool) -> tuple[float, int, set[int]]:
        """The new worth for each token, the cost, and the lines that would be added."""
        selection, of_fact = self.selection, self.worth.of_fact
        gain, new, counted = 0.0, set[int](), set[int]()
        if step not in selection.steps:
            counted = self._frame_facts[step]
            if step not in self._frame_worth:
                self._frame_worth[step] = 1e-12 + sum(of_fact[fact] for fact in counted)
            gain = self._frame_worth[step]
        if run:
            passage = run.passage
            new = {*range(run.start, run.stop), *run.context} - selection.lines[passage]
            facts = {fact for index in new for fact in self.worth.facts[passage][index]}
            gain += sum(of_fact[fact] for fact in facts if fact not in counted)
            gain += sum(self.worth.bonus[passage][index] for index in new)
        cost = selection.cost(step, run.passage if run else None, new, exact)
        return gain / max(cost, 2), cost, new


def _estimate(text: str) -> int:
    return len(" ".join(text.split())) // _CHARACTERS_PER_TOKEN + text.count("\n")
