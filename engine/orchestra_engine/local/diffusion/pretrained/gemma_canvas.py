"""DiffusionGemma's canvas: noise is random tokens, and every step may rewrite every position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from orchestra_engine.local.canvas import Canvas, Frame, Task
from orchestra_engine.local.diffusion.canvas import DiffusionCanvas
from orchestra_engine.local.diffusion.rules import Rule
from orchestra_engine.local.diffusion_options import DiffusionOptions
from orchestra_engine.local.passes import Picks, Segment
from orchestra_engine.request import Effort

EFFORTS: Mapping[Effort, tuple[float, float]] = {
    "instant": (1 / 6, 8),
    "low": (1 / 2, 3),
    "medium": (1, 1),
    "high": (2, 1 / 2),
}
"""For each effort, factors on the checkpoint's number of steps and on its entropy bound."""


@dataclass(kw_only=True, slots=True)
class CanvasSegment(Segment):
    """A segment that also carries a canvas to denoise.

    `tokens` are encoded causally and cached. `canvas` follows them, and `reads` index it.
    """

    canvas: Sequence[int]
    conditioning: Any = None
    """The self-conditioning input, made from the previous step's picks."""


@dataclass(kw_only=True, slots=True)
class CanvasPicks(Picks):
    """The picks for a canvas.

    Confidence and entropy are taken after temperature, as in the reference implementation.
    """

    likeliest: list[int]
    conditioning: Any


@dataclass(frozen=True, kw_only=True)
class Schedule:
    width: int
    vocabulary: int
    rule: Rule
    steps: int
    min_temperature: float
    max_temperature: float
    stable_steps: int
    """A canvas is done when this many steps changed nothing and it is `certain`."""
    certain: float
    """The mean entropy below which a canvas counts as certain."""

    @classmethod
    def of(
        cls, generation: Mapping[str, Any], options: DiffusionOptions, width: int, vocabulary: int
    ) -> Schedule:
        """Reads a generation_config.json, with transformers' defaults."""
        given = {key: value for key, value in generation.items() if value is not None}
        rule = Rule(entropy_bound=given.get("sampler_config", {}).get("entropy_bound", 0.1))
        return cls(
            width=options.block_size or width,
            vocabulary=vocabulary,
            rule=rule.overridden(options.model_copy(update={"steps": None})),
            steps=options.steps or given.get("max_denoising_steps", 48),
            min_temperature=given.get("t_min", 0.4),
            max_temperature=given.get("t_max", 0.8),
            stable_steps=given.get("stability_threshold", 1),
            certain=given.get("confidence_threshold", 0.005),
        )

    def at_effort(self, effort: Effort) -> Schedule:
        steps, bound = EFFORTS[effort]
        rule = Rule(entropy_bound=(self.rule.entropy_bound or 0.1) * bound)
        return replace(self, rule=rule, steps=max(round(self.steps * steps), 1))

    def temperature(self, step: int) -> float:
        return (
            self.max_temperature - (self.max_temperature - self.min_temperature) * step / self.steps
        )

    def randomness(self, seed: int, passes: int) -> tuple[list[int], list[float]]:
        """Returns a canvas of random tokens, and a uniform random number for each position."""
        generator = np.random.default_rng([seed % 2**64, passes])
        noise = generator.integers(self.vocabulary, size=self.width)
        return noise.tolist(), generator.random(self.width).tolist()


class GemmaCanvas(DiffusionCanvas):
    def __init__(self, task: Task, schedule: Schedule) -> None:
        super().__init__(task)
        self._schedule = schedule
        self._seed = task.seed if task.temperature else 0  # so that temperature 0 is deterministic
        self._passes = 0
        self._begin()

    def _begin(self) -> None:
        self._step, self._stable, self._conditioning = 0, 0, None
        self._kept: dict[int, int] = {}  # by position; the rest is noise
        self._likeliest: list[int] = []

    @property
    def positions(self) -> int:
        return len(self.task.prompt) + self.task.max_tokens

    @property
    def prefillable(self) -> int:
        """Where the canvas starts."""
        return len(self.tokens) - (len(self.tokens) - len(self.task.prompt)) % self._schedule.width

    def segment(self) -> CanvasSegment:
        start, guide = self.prefillable, self.task.guide
        canvas, draws = self._schedule.randomness(self._seed, self._passes)
        for position, token in self._kept.items():
            canvas[position - start] = token
        first = len(self.tokens) - start
        canvas[:first] = self.tokens[start:]
        return CanvasSegment(
            tokens=self.tokens[self.cached : start],
            start=self.cached,
            canvas=canvas,
            conditioning=self._conditioning,
            reads=range(first, len(canvas)),
            temperature=self._schedule.temperature(self._step),
            draws=draws[first:],
            allowed=[guide.allowed()] if guide else (),
        )

    def accept(self, picks: Picks) -> None:
        assert isinstance(picks, CanvasPicks)
        assert picks.confidence is not None and picks.entropy is not None
        schedule, frontier, guided = self._schedule, len(self.tokens), self.task.guide is not None
        self.cached, self._conditioning = self.prefillable, picks.conditioning
        self._passes, self._step = self._passes + 1, self._step + 1
        chosen = schedule.rule.choose(picks.confidence, picks.entropy)
        self._kept = {frontier + index: picks.tokens[index] for index in chosen}
        # Under a grammar the open positions shrink from the left, so compare their ends.
        unchanged = self._likeliest[-len(picks.likeliest) :] == picks.likeliest
        self._stable, self._likeliest = (self._stable + 1) * unchanged, picks.likeliest
        certain = self._stable >= schedule.stable_steps and picks.entropy.mean() < schedule.certain
        if certain or self._step == schedule.steps:
            self.commit_prefix(picks.likeliest)
            self._begin()
        elif guided:
            sure = schedule.rule.choose(picks.confidence, picks.entropy, in_order=True)
            if not self.commit_prefix(picks.likeliest[: len(sure)]):
                self._kept = {}
            if self.prefillable > self.cached:
                self._begin()
        if self.task.show_canvas:
            self.show(self._cells())

    def close(self) -> None:
        self._conditioning = None

    def _cells(self) -> Frame:
        positions = range(len(self.tokens), self.prefillable + self._schedule.width)
        return [(self._kept.get(at), "draft" if at in self._kept else "noise") for at in positions]


class GemmaRead(GemmaCanvas):
    """A canvas that takes one step to read the logits of `labels` at its first position."""

    def __init__(self, prompt: Sequence[int], labels: Sequence[int], schedule: Schedule) -> None:
        super().__init__(Task(prompt=prompt, max_tokens=1), schedule)
        self._labels = labels

    def segment(self) -> CanvasSegment:
        whole = super().segment()
        return replace(whole, reads=[0], draws=whole.draws[:1], labels=self._labels)

    def accept(self, picks: Picks) -> None:
        assert picks.logits is not None
        self.label_logits, self.cached, self.finish = picks.logits[0], self.prefillable, "stop"


class GemmaFamily:
    left_to_right = False
    fills_middle = False

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.description = (
            f"self-conditioned diffusion from random tokens, blocks of {schedule.width}"
        )

    def start(self, task: Task) -> Canvas:
        schedule = self.schedule.at_effort(task.effort) if task.effort else self.schedule
        return GemmaCanvas(task, schedule)

    def ask(self, prompt: Sequence[int], labels: Sequence[int]) -> Canvas:
        return GemmaRead(prompt, labels, self.schedule)

    def draft(self, canvases: Sequence[Canvas], other_rows: int) -> None:
        """Does nothing, since a diffusion model needs no separate drafter."""
