"""The interface between the scheduler and a model family.

The scheduler decides when a request runs and where its cache lives. Its family decides everything
else: the attention pattern, what may be cached, and what a pass accepts.
"""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from orchestra_engine.local.adapter import Adapter
from orchestra_engine.local.passes import Floats, Picks, Segment
from orchestra_engine.local.picking import LogitsProcessor
from orchestra_engine.request import Effort

if TYPE_CHECKING:
    from orchestra_engine.local.structure.guide import Guide

CellState: TypeAlias = Literal["noise", "draft", "pinned", "settled"]
Frame: TypeAlias = list[tuple[int | None, CellState]]
"""The open positions after the committed tokens; None where a position is noise."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """A request after tokenisation."""

    prompt: Sequence[int]
    opening: Sequence[int] = ()
    suffix: Sequence[int] | None = None
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    logits_processor: LogitsProcessor | None = None
    logprobs: bool = False
    adapter: Adapter | None = None
    seed: int = 0
    effort: Effort | None = None
    stop_tokens: frozenset[int] = frozenset()
    guide: Guide | None = None
    show_canvas: bool = False

    def draw(self, *place: int) -> float:
        """Returns a uniform random number fixed by the seed and `place`, whatever the batch."""
        return random.Random(repr((self.seed, *place))).random()


class Canvas(ABC):
    """One request's positions. Only the engine's thread touches it once it is submitted."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.tokens = list(task.prompt)
        """The committed tokens: the prompt, then the output so far."""
        self.cached = 0
        """How many leading positions have their final keys and values in the cache.

        The scheduler advances it during prefill, and resets it to 0 if it takes the pages away for
        a more urgent request.
        """
        self.pinned = 0
        self.probabilities: dict[int, float] = {}
        """With `logprobs`, the probability of the token that was picked at each position."""
        self.finish: Literal["stop", "length"] | None = None
        self.frames: list[Frame] = []
        """With `show_canvas`, the canvases not yet streamed."""
        self.uncommitted: Frame = []
        """With `show_canvas`, the positions that the last pass left open."""
        self.label_logits: Floats | None = None
        """The answer of a canvas that was started by `Family.ask`."""

    @property
    def room(self) -> int:
        return self.task.max_tokens - (len(self.tokens) - len(self.task.prompt))

    @property
    @abstractmethod
    def positions(self) -> int:
        """The most positions that this canvas can ever occupy, including the prompt."""

    @property
    @abstractmethod
    def prefillable(self) -> int:
        """How many leading tokens can be prefilled now.

        These tokens need no logits, and attend to no open position.
        """

    def visible(self, position: int) -> int:
        """Returns how many positions `position` attends to. It must be below `prefillable`."""
        return position + 1

    @abstractmethod
    def segment(self) -> Segment:
        """Returns this canvas's input for the next pass, starting at position `cached`."""

    @abstractmethod
    def accept(self, picks: Picks) -> None:
        """Commits the picks that are final, re-noises the rest, and advances `cached`."""

    def chunk(self, size: int) -> Segment:
        """Returns a prefill chunk of about `size` tokens, cut so that none attends past its end."""
        end = self.visible(min(self.cached + size, self.prefillable) - 1)
        visible = [self.visible(position) for position in range(self.cached, end)]
        return Segment(tokens=self.tokens[self.cached : end], start=self.cached, visible=visible)

    def commit(self, token: int, *, pinned: bool = False) -> None:
        """Add one token of output. The guide must allow it."""
        guide = self.task.guide
        if token in self.task.stop_tokens:
            self.finish = "stop"
            return
        self.tokens.append(token)
        self.pinned += pinned
        if guide:
            guide.advance(token)
        if guide and guide.complete:
            self.finish = "stop"
        elif self.room == 0:
            self.finish = "length"

    def pin_opening(self) -> None:
        self._pin(self.task.opening)
        self.pin_forced()

    def pin_forced(self) -> None:
        if self.task.guide and not self.finish:
            self._pin(self.task.guide.forced())

    def close(self) -> None:  # noqa: B027
        """Called when the request has ended, for any reason."""

    def _pin(self, tokens: Sequence[int]) -> None:
        for token in tokens:
            if not self.finish:
                self.commit(token, pinned=True)


class Family(Protocol):
    description: str
    """A readable description of how the canvas is filled."""
    left_to_right: bool
    fills_middle: bool
    """Whether a task may have a suffix."""

    def start(self, task: Task) -> Canvas:
        """Creates a task's canvas.

        It runs off the engine's thread, so it must not use the backend.
        """

    def ask(self, prompt: Sequence[int], labels: Sequence[int]) -> Canvas:
        """Returns a one-pass canvas that reads the logits of `labels` at the answer's start."""

    def draft(self, canvases: Sequence[Any], other_rows: int) -> None:
        """Prepares this family's canvases for a pass that also holds `other_rows` other rows."""
