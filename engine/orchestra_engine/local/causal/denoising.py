"""One step of masked diffusion: predict every open slot at once, settle the confident ones.

Slots that settle at the front join the draft, the window slides past them, and the next step is
seeded afresh from the longer text.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from orchestra_engine.local.canvas import Frame
from orchestra_engine.local.causal.candidates import CandidateTokens
from orchestra_engine.local.causal.denoiser import NOISE, SLOTS, CopyFeatures, Denoiser
from orchestra_engine.local.causal.draft import Draft
from orchestra_engine.local.passes import Floats

CONFIDENT = 0.7
"""A slot settles if it is this likely, given that those before it hold."""
LEVELS = 10
ALTERNATIVES = 3
LONG_MATCH = 8
"""After a match of this many tokens, the copy is too likely for denoising to improve on."""


class Denoising:
    def __init__(
        self, draft: Draft, candidates: CandidateTokens, states: Floats, state_length: int
    ) -> None:
        self.draft, self.candidates, self.states = draft, candidates, states
        self.condition: Floats | None = None
        self.settled = [NOISE] * SLOTS
        self.probabilities: Floats = np.empty((SLOTS, 0), np.float32)
        self._state_length = state_length

    @property
    def distance(self) -> int:
        return len(self.draft.text.tokens) - self._state_length

    def copy_long_matches(self) -> None:
        before = len(self.draft.guesses)
        self.draft.copy_seeds(LONG_MATCH)
        if len(self.draft.guesses) > before:
            self.settled = [NOISE] * SLOTS

    def settle(self) -> None:
        draft, tokens, probabilities = self.draft, self.candidates.tokens, self.probabilities
        totals, columns = (
            probabilities.sum(axis=1).tolist(),
            probabilities[:, :-1].argmax(axis=1).tolist(),
        )
        best = [
            (int(tokens[column]), float(probabilities[slot, column]) / totals[slot])
            if self.settled[slot] == NOISE
            else (self.settled[slot], CONFIDENT)
            for slot, column in enumerate(columns)
        ]
        slot, earlier = 0, 1.0
        while slot < SLOTS and draft.open:
            token, probability = best[slot]
            if draft.guide and self.settled[slot] == NOISE:
                token, probability = self._best_allowed(slot)
            # A slot's probability already includes the risk that an earlier slot is wrong.
            given_earlier = min(probability / earlier, 1.0)
            if slot and given_earlier < CONFIDENT:
                break
            if draft.forks and self.settled[slot] == NOISE:
                self._offer_alternatives(slot, token, totals[slot] * earlier)
            draft.push(token, ("denoiser", slot > 0, int(given_earlier * LEVELS)), given_earlier)
            slot, earlier = slot + 1, min(probability, earlier)
            if draft.guesses and draft.guesses[-1].forced:
                slot = SLOTS  # pinned text has moved the later slots
        kept = [
            token if probability >= CONFIDENT else NOISE for token, probability in best[slot + 1 :]
        ]
        self.settled = [NOISE, *kept, *[NOISE] * SLOTS][:SLOTS]
        draft.show(_cells(self.settled[: SLOTS - slot]))

    def _offer_alternatives(self, slot: int, chosen: int, total: float) -> None:
        probabilities, draft = self.probabilities[slot, :-1], self.draft
        likely = np.flatnonzero(probabilities > total * draft.floor / draft.probability)
        for column in likely[np.argsort(-probabilities[likely])[: 1 + ALTERNATIVES]]:
            if (token := int(self.candidates.tokens[column])) != chosen:
                probability = min(float(probabilities[column]) / total, 0.5)
                draft.offer_alternative(
                    token, (slot > 0, int(probability * 2 * LEVELS)), probability
                )

    def _best_allowed(self, slot: int) -> tuple[int, float]:
        assert self.draft.guide
        tokens, probabilities = self.candidates.tokens, self.probabilities[slot]
        allowed = probabilities[:-1] * (self.draft.guide.allowed()[tokens >> 3] >> (tokens & 7) & 1)
        column = allowed.argmax()
        return int(tokens[column]), float(allowed[column] / (allowed.sum() + probabilities[-1]))


def denoise(denoiser: Denoiser, items: Sequence[Denoising]) -> None:
    """Computes each item's `probabilities`, in one batch."""
    if items[0].condition is None:
        for item, row in zip(
            items, denoiser.condition(np.array([i.states for i in items])), strict=True
        ):
            item.condition = row
            item.draft.show(_cells(item.settled))
    copy_features = [CopyFeatures.of(item.draft.text) for item in items]
    denoiser.embed(
        [t for each in copy_features for part in (each.recent, *each.seeds) for t in part]
    )
    predictions = denoiser.predict(
        np.array([item.condition for item in items]),
        [item.distance for item in items],
        copy_features,
        [item.settled for item in items],
    )
    queries = np.ascontiguousarray(predictions[:, :, : denoiser.width]).reshape(-1, denoiser.width)
    listed = denoiser.score_shortlist(queries).reshape(len(items), SLOTS, -1)
    for item, prediction, scores, each in zip(
        items, predictions, listed, copy_features, strict=True
    ):
        item.probabilities = item.candidates.probabilities(prediction, scores, each)


def _cells(slots: Sequence[int]) -> Frame:
    return [(None, "noise") if token == NOISE else (token, "draft") for token in slots]
