"""The canvas of a masked-diffusion model: masks are replaced by tokens, a block at a time.

Open positions are tracked by index and never by the mask's id, so a mask token in a prompt is not
rewritten.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from orchestra_engine.local.canvas import CellState, Task
from orchestra_engine.local.diffusion.canvas import DiffusionCanvas
from orchestra_engine.local.diffusion.layout import BlockLayout
from orchestra_engine.local.diffusion.rules import Rule
from orchestra_engine.local.passes import Bitmask, Picks, Segment

LOOKAHEAD = 256
"""The number of positions laid out under full attention, where each costs a row in every pass."""
REVISE_BELOW = 0.5
"""A token that was accepted with less confidence than this may be revised."""
REVISED_SHARE = 4
"""At most one position in this many is masked again, so that the rest give it context."""


@dataclass(frozen=True, kw_only=True)
class MaskedSetup:
    """What all the requests of a model have in common."""

    layout: BlockLayout
    window: int
    writable: Bitmask
    """A bitmask of all tokens except the mask token and others that are never text."""
    writable_in_gap: Bitmask
    """`writable` without the stop tokens."""


class MaskedCanvas(DiffusionCanvas):
    def __init__(self, task: Task, setup: MaskedSetup, rule: Rule) -> None:
        super().__init__(task)
        self._setup, self._layout, self._rule = setup, setup.layout, rule
        self._end = len(task.prompt) + task.max_tokens
        self._settled: dict[int, int] = {}  # by position, after the committed tokens
        # By position, the confidence of settled tokens that may be revised.
        self._low_confidence: dict[int, float] = {}
        self._passes = 0
        self._steps = 0  # in this sub-block
        self._revised = False

    @property
    def positions(self) -> int:
        if self._layout.attention == "full":
            return len(self.task.prompt) + self.task.max_tokens + len(self.task.suffix or ())
        return max(self._block(self._end - 1).stop, self._end)

    @property
    def prefillable(self) -> int:
        frontier = len(self.tokens)
        if self._layout.attention == "full":
            return 0
        if not self._leading:
            return self._block(frontier).start
        causal = self._layout.attention == "prefix"
        return frontier - 1 if causal else self._block(frontier - 1).start

    def visible(self, position: int) -> int:
        return self._block(position).stop if self._layout.attention == "blocks" else position + 1

    def segment(self) -> Segment:
        task, frontier = self.task, len(self.tokens)
        tokens = self.tokens[self.cached :]
        if self._leading:
            asked, opened, shift = [frontier], frontier, 1
        else:
            asked, opened, shift = self._masks(), self.prefillable, int(self._layout.shifted)
            tokens += (self._settled.get(at, self._layout.mask) for at in self._laid_out())
            tokens += task.suffix or ()
        end = self.cached + len(tokens)
        writable = self._setup.writable
        allowed = [self._setup.writable_in_gap if task.suffix else writable] * len(asked)
        if task.guide:  # only the next position's place in the grammar is known
            allowed[0] = task.guide.allowed()[: len(writable)] & writable
        return Segment(
            tokens=tokens,
            start=self.cached,
            visible=[*map(self.visible, range(self.cached, opened)), *[end] * (end - opened)],
            reads=[position - shift - self.cached for position in asked],
            temperature=task.temperature,
            top_p=task.top_p,
            draws=[task.draw(at, self._passes) for at in asked] if task.temperature else (),
            allowed=allowed,
            wants_confidence=not self._leading,
        )

    def accept(self, picks: Picks) -> None:
        frontier, sub_block = len(self.tokens), self._sub_block()
        if self._leading:
            self.commit_prefix(picks.tokens)
        else:
            self._denoise(picks)
            self._steps += 1
        if self._layout.attention != "full":
            self.cached = self._block(frontier).start
        self._passes += 1
        if len(self.tokens) not in sub_block:
            self._steps, self._revised = 0, False
        if self.task.show_canvas:
            self.show([self._cell(position) for position in self._laid_out()])

    def _denoise(self, picks: Picks) -> None:
        assert picks.confidence is not None and picks.entropy is not None
        guided, masks = self.task.guide is not None, self._masks()
        quota = self._rule.quota(len(self._sub_block()), len(masks), self._steps)
        chosen = self._rule.choose(picks.confidence, picks.entropy, quota, in_order=guided)
        if guided:  # what is not committed stays noise
            self.commit_prefix(picks.tokens[: len(chosen)])
            return
        revisable = self._rule.revise and not self._revised and len(masks) > 1
        for index in chosen:
            self._settled[masks[index]] = picks.tokens[index]
            if revisable and picks.confidence[index] < REVISE_BELOW:
                self._low_confidence[masks[index]] = float(picks.confidence[index])
        self._revise()
        while (at := len(self.tokens)) in self._settled and at not in self._low_confidence:
            if self.finish:
                return
            self.commit(self._settled.pop(at))

    def _revise(self) -> None:
        """Once a sub-block is written, its least confident tokens are masked again, once."""
        if not self._low_confidence:
            return
        written = []
        for position in range(len(self.tokens), self._sub_block().stop):
            if position not in self._settled:
                return
            written.append(position)
            if self._settled[position] in self.task.stop_tokens:
                break
        doubtful = sorted(
            self._low_confidence.keys() & written, key=self._low_confidence.__getitem__
        )
        for position in doubtful[: max(len(written) // REVISED_SHARE, 1)]:
            del self._settled[position]
        self._low_confidence, self._revised = {}, True

    @property
    def _leading(self) -> bool:
        return self._layout.leads and self._block(len(self.tokens)).start == len(self.tokens)

    def _block(self, position: int) -> range:
        block = self._layout.block_at(position, len(self.task.prompt))
        return range(block.start, min(block.stop, self._setup.window))

    def _laid_out(self) -> range:
        """The open positions that the model is shown."""
        block = self._block(len(self.tokens))
        if self._layout.attention != "full":
            return range(len(self.tokens), block.stop)
        return range(len(self.tokens), min(max(block.start + LOOKAHEAD, block.stop), self._end))

    def _sub_block(self) -> range:
        """The range of positions in which picks are accepted now."""
        whole = self._layout.sub_block_at(len(self.tokens), len(self.task.prompt))
        return range(whole.start, min(whole.stop, self._laid_out().stop))

    def _masks(self) -> list[int]:
        positions = range(len(self.tokens), self._sub_block().stop)
        return [position for position in positions if position not in self._settled]

    def _cell(self, position: int) -> tuple[int | None, CellState]:
        if position not in self._settled:
            return None, "noise"
        return self._settled[position], "draft" if position in self._low_confidence else "settled"


class MaskedRead(MaskedCanvas):
    """A canvas that takes one pass to read the logits of `labels` at the answer's start."""

    def __init__(self, prompt: Sequence[int], labels: Sequence[int], setup: MaskedSetup) -> None:
        # A second mask leaves room for the full stop or end of turn that the model expects.
        super().__init__(Task(prompt=prompt, max_tokens=2), setup, Rule())
        self._labels = labels

    def segment(self) -> Segment:
        whole = super().segment()
        return Segment(
            tokens=whole.tokens,
            start=whole.start,
            visible=whole.visible,
            reads=whole.reads[:1],
            labels=self._labels,
        )

    def accept(self, picks: Picks) -> None:
        assert picks.logits is not None
        self.label_logits, self.cached, self.finish = picks.logits[0], self.prefillable, "stop"
