"""Self-speculative decoding: a diffusion model that is also causal verifies its own drafts."""

from __future__ import annotations

from orchestra_engine.local.canvas import Task
from orchestra_engine.local.causal.acceptance import AcceptanceRates
from orchestra_engine.local.causal.canvas import CausalCanvas
from orchestra_engine.local.causal.draft import Draft
from orchestra_engine.local.diffusion.masked import MaskedSetup
from orchestra_engine.local.passes import Picks, Segment

MIN_PROBABILITY = 0.01


class VerifyingCanvas(CausalCanvas):
    """A canvas whose passes alternate: one fills a block of masks, and a causal one verifies it."""

    def __init__(self, task: Task, setup: MaskedSetup, acceptance: AcceptanceRates) -> None:
        super().__init__(task, acceptance, wants_states=False)
        self._setup = setup
        self._masks = 0  # to be filled by the next pass; 0 if it is the causal one

    def segment(self) -> Segment:
        if not self._masks:
            return super().segment()
        first = len(self.tokens) - self.cached
        end = len(self.tokens) + self._masks
        # The newest token opens the block, and so sees the masks.
        return Segment(
            tokens=self.tokens[self.cached :] + [self._setup.layout.mask] * self._masks,
            start=self.cached,
            visible=[*range(self.cached + 1, len(self.tokens)), *[end] * (self._masks + 1)],
            reads=range(first, first + self._masks),
            allowed=[self._setup.writable] * self._masks,
            wants_confidence=True,
        )

    def accept(self, picks: Picks) -> None:
        if self._masks:
            self._draft(picks)
            self.cached, self._masks = self.prefillable, 0
        else:
            super().accept(picks)
            self._masks = max(min(self._setup.layout.block, self.room) - 1, 0)

    def _draft(self, picks: Picks) -> None:
        assert picks.confidence is not None
        text = self.text
        text.extend(self.tokens[len(text.tokens) :])
        draft = Draft(self.task, text, self._acceptance, self.room, self._masks, MIN_PROBABILITY)
        while draft.open and (index := len(text.tokens) - len(self.tokens)) < self._masks:
            confidence = float(picks.confidence[index])
            draft.push(picks.tokens[index], int(confidence * 10), confidence)
        draft.close()
        self.guesses = draft.guesses
