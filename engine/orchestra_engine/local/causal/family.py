"""Drafts for every running request, and divides the rows of the next pass among them."""

from __future__ import annotations

import heapq
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from orchestra_engine.local.canvas import Canvas, Task
from orchestra_engine.local.causal.acceptance import AcceptanceRates
from orchestra_engine.local.causal.candidates import CandidateTokens
from orchestra_engine.local.causal.canvas import CausalCanvas, ReadCanvas
from orchestra_engine.local.causal.costs import PassCosts
from orchestra_engine.local.causal.denoiser import Denoiser
from orchestra_engine.local.causal.denoising import Denoising, denoise
from orchestra_engine.local.causal.draft import Alternative, Draft, Guess
from orchestra_engine.local.causal.drafting_switch import DraftingSwitch

MIN_PROBABILITY = 0.05
ALTERNATIVE_ROWS = 1.2
"""An alternative's cost in rows: it attends on its own, and is computed again if it is accepted."""
STEP_GAINS = (0.5, 0.15, 0.1, 0.1)
"""The tokens that each denoising step gains over copying, if the draft before it is accepted."""


@dataclass(frozen=True)
class _Step:
    """A scheduler step that is being timed. It ends when the next begins."""

    began: float
    canvases: list[int]
    plain_seconds: float
    """What its expected tokens would take without drafts, according to `PassCosts`."""
    drafted: bool


class CausalFamily:
    left_to_right = True
    fills_middle = False

    def __init__(
        self, denoiser: Denoiser | None, costs: PassCosts, max_draft: int, max_forks: int
    ) -> None:
        self.denoiser, self.costs = denoiser, costs
        self.max_draft, self.max_forks = max_draft, max_forks
        self._acceptance = AcceptanceRates()
        self._switches: defaultdict[int, DraftingSwitch] = defaultdict(DraftingSwitch)
        self._timed: _Step | None = None
        self._step_seconds = 0.0  # a running mean of the denoising time for one canvas
        drafting = "trained denoiser" if denoiser else "seeded canvases"
        self.description = drafting if max_draft else "one token a pass"

    def start(self, task: Task) -> Canvas:
        return CausalCanvas(
            task, self._acceptance, wants_states=bool(self.denoiser and self.max_draft)
        )

    def ask(self, prompt: Sequence[int], labels: Sequence[int]) -> Canvas:
        return ReadCanvas(prompt, labels)

    def draft(self, canvases: Sequence[Canvas], other_rows: int) -> None:
        answering = [c for c in canvases if isinstance(c, CausalCanvas) and c.answering]
        timed, self._timed, began = self._timed, None, time.perf_counter()
        if not answering or not self.max_draft:
            return
        count, costs, identities = len(answering), self.costs, [*map(id, answering)]
        switch = self._switches[(count * count).bit_length()]
        if timed and timed.canvases == identities:
            switch.record((began - timed.began) / timed.plain_seconds, drafted=timed.drafted)
        rows = other_rows + sum(len(canvas.tokens) - canvas.cached for canvas in canvases)
        attention = [costs.attention * len(canvas.tokens) for canvas in answering]
        alone = costs.of(count) + sum(attention)  # a pass that gains one token for each of them
        row_seconds = (costs.of(rows + count) - costs.of(rows)) / count + min(attention)
        floor = max(row_seconds * count / alone, MIN_PROBABILITY)
        # A request alone leaves most of a pass free, so timing it costs more than it saves.
        is_timed = costs.is_measured and 1 < len(canvases) == count and not other_rows
        drafted, tokens = floor < 1 and (not is_timed or switch.should_draft()), float(count)
        if drafted:
            drafts = self._fill(answering, floor, count / alone)
            tokens = self._share_width(answering, drafts, attention, rows, alone)
        if is_timed:
            self._timed = _Step(began, identities, alone * tokens / count, drafted)

    def _fill(self, canvases: Sequence[CausalCanvas], floor: float, rate: float) -> list[Draft]:
        drafts = []
        for canvas in canvases:
            text = canvas.text
            text.extend(canvas.tokens[len(text.tokens) :])
            drafts.append(
                Draft(
                    canvas.task,
                    text,
                    self._acceptance,
                    canvas.room,
                    self.max_draft,
                    floor,
                    forks=self.max_forks > 0,
                )
            )
        if self.denoiser:
            self._denoise(self.denoiser, canvases, drafts, rate)
        for canvas, draft in zip(canvases, drafts, strict=True):
            with _isolating_failure(canvas, draft):
                draft.copy_seeds()
                draft.close()
            canvas.frames += draft.frames or ()
        return drafts

    def _denoise(
        self,
        denoiser: Denoiser,
        canvases: Sequence[CausalCanvas],
        drafts: Sequence[Draft],
        rate: float,
    ) -> None:
        """Runs denoising steps on each draft while the expected tokens are worth a step's time."""
        work = []
        for canvas, draft in zip(canvases, drafts, strict=True):
            if canvas.states is not None:
                canvas.candidates = canvas.candidates or CandidateTokens(denoiser)
                work.append(
                    (
                        canvas,
                        Denoising(draft, canvas.candidates, canvas.states, canvas.state_length),
                    )
                )
        self._step_seconds *= 0.99  # so that one slow step cannot switch denoising off for good
        for gain in STEP_GAINS:
            for canvas, item in work:
                with _isolating_failure(canvas, item.draft):
                    item.copy_long_matches()
            price = self._step_seconds * rate
            work = [
                (canvas, item)
                for canvas, item in work
                if item.draft.open and (item.draft.probability - item.draft.floor) * gain > price
            ]
            if not work:
                return
            for canvas, item in work:  # only now, since a full batch seldom takes a step
                item.candidates.read(canvas.tokens)
            began = time.thread_time()
            denoise(denoiser, [item for _, item in work])
            for canvas, item in work:
                with _isolating_failure(canvas, item.draft):
                    item.settle()
            self._step_seconds += 0.1 * (
                (time.thread_time() - began) / len(work) - self._step_seconds
            )

    def _share_width(
        self,
        canvases: Sequence[CausalCanvas],
        drafts: Sequence[Draft],
        attention: Sequence[float],
        rows: float,
        alone: float,
    ) -> float:
        """Keeps as many guesses as give the most tokens a second. Returns the tokens expected."""
        offers: list[tuple[float, int, Guess, Alternative | None]] = []
        alternatives = []
        for index, draft in enumerate(drafts):
            worths = [1.0]
            for guess in draft.guesses:  # a guess needs those before it
                worths.append(min(worths[-1], guess.probability / guess.rows))
                offers.append((worths[-1], index, guess, None))
            alternatives += [
                (
                    min(
                        worths[alternative.depth], alternative.guess.probability / ALTERNATIVE_ROWS
                    ),
                    index,
                    alternative.guess,
                    alternative,
                )
                for alternative in draft.alternatives
            ]
        offers += heapq.nlargest(self.max_forks, alternatives, key=lambda offer: offer[0])
        offers.sort(key=lambda offer: -offer[0])
        tokens, seconds = float(len(canvases)), alone - self.costs.of(rows)
        best, kept = tokens / alone, 0
        for taken, (_, index, guess, alternative) in enumerate(offers, 1):
            tokens += guess.probability
            rows += (added := ALTERNATIVE_ROWS if alternative else guess.rows)
            seconds += added * attention[index]
            if (rate := tokens / (seconds + self.costs.of(rows))) > best:
                best, kept = rate, taken
        for _, index, guess, alternative in offers[:kept]:
            if alternative:
                canvases[index].alternatives.append(alternative)
            else:
                canvases[index].guesses.append(guess)
        return len(canvases) + sum(guess.probability for _, _, guess, _ in offers[:kept])


@contextmanager
def _isolating_failure(canvas: CausalCanvas, draft: Draft) -> Iterator[None]:
    """If a grammar fails during drafting, only its own request fails."""
    try:
        yield
    except Exception as error:
        canvas.failure, draft.open = canvas.failure or error, False
