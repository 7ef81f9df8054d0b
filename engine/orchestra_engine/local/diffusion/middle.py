"""Fill in the middle: masks between a pinned prefix and suffix, as many as the gap needs."""

from __future__ import annotations

from dataclasses import replace

from orchestra_engine.local.canvas import Task
from orchestra_engine.local.diffusion.masked import MaskedCanvas, MaskedSetup
from orchestra_engine.local.diffusion.rules import Rule
from orchestra_engine.local.passes import Picks, Segment

WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128, 192, 256)
PATIENCE = 5
"""The search ends after this many widths that are no better."""
WIDTH_CREDIT = 0.3
"""Masks are less certain the more there are, so confidence is scaled by this power of the width."""


class MiddleCanvas(MaskedCanvas):
    """A canvas that fills the gap between a prefix and a suffix.

    With `fit`, each width of gap is tried for one pass, and the most confident one is filled.
    """

    def __init__(self, task: Task, setup: MaskedSetup, rule: Rule, *, fit: bool) -> None:
        super().__init__(task, setup, rule)
        self._untried: list[int] = []
        self._scores: dict[int, float] = {}
        if fit and not task.guide:  # a grammar decides its own length
            room = task.max_tokens - len(task.opening)
            self._untried = sorted({min(width, room) for width in WIDTHS}) if room > 1 else []

    def segment(self) -> Segment:
        if not self._untried:
            return super().segment()
        width, first = self._untried[0], len(self.tokens) - self._layout.shifted
        self._end = len(self.tokens) + width
        return replace(
            super().segment(),
            reads=range(first, first + width),
            allowed=[self._setup.writable_in_gap] * width,
            temperature=0.0,
            draws=(),
        )

    def accept(self, picks: Picks) -> None:
        if not self._untried:
            super().accept(picks)
            if len(self.tokens) == self._end and not self.task.guide:
                self.finish = "stop"
            return
        assert picks.confidence is not None
        width = self._untried.pop(0)
        self._scores[width] = float(picks.confidence.mean()) * width**WIDTH_CREDIT
        best = max(self._scores, key=self._scores.__getitem__)
        if sum(tried > best for tried in self._scores) >= PATIENCE:
            self._untried.clear()
        self._end = len(self.tokens) + best
        if self.task.show_canvas:
            self.show([(token, "draft") for token in picks.tokens])

    def _laid_out(self) -> range:
        return range(len(self.tokens), self._end)
