"""The draft tokens after a request's committed text, which one pass of the backbone verifies."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from orchestra_engine.local.canvas import Frame, Task
from orchestra_engine.local.causal.acceptance import AcceptanceRates
from orchestra_engine.local.causal.seeds import NgramIndex
from orchestra_engine.local.passes import Bitmask


class Guess(NamedTuple):
    token: int
    forced: Sequence[int]
    """What the grammar pins if the guess is right."""
    probability: float
    """The probability that this guess and all before it are accepted."""
    kind: Hashable
    allowed: Bitmask | None
    """The tokens that the grammar allows after it."""

    @property
    def rows(self) -> float:
        """Its cost in rows of a pass. Forced tokens cost nothing extra if the guess is accepted."""
        return 1 + (1 - self.probability) * len(self.forced)


class Alternative(NamedTuple):
    """A second choice for one position. Nothing is drafted after it."""

    depth: int
    """How many guesses come before it."""
    guess: Guess


class Draft:
    """One request's guesses for the next pass.

    While the draft is open, `text` and a copy of the guide include the guesses so far.
    """

    def __init__(
        self,
        task: Task,
        text: NgramIndex,
        acceptance: AcceptanceRates,
        room: int,
        width: int,
        floor: float,
        *,
        forks: bool = False,
    ):
        self.text, self.guide, self.floor = text, task.guide and task.guide.fork(), floor
        self.guesses: list[Guess] = []
        self.alternatives: list[Alternative] = []
        self.forks = forks and not task.logits_processor
        self.open = width > 0 and room > 1
        self.frames: list[Frame] | None = [] if task.show_canvas else None
        self._task, self._acceptance, self._width = task, acceptance, width
        self._start = len(text.tokens)
        self._end = self._start + room  # a guess at the last token would gain nothing

    @property
    def probability(self) -> float:
        return self.guesses[-1].probability if self.guesses else 1.0

    def push(self, token: int, kind: Hashable, prior: float) -> None:
        """Appends a guess, or closes the draft if the guess is unlikely or cannot be used.

        `prior` is the guess's probability given that the earlier ones are accepted. The draft also
        closes once it is full.
        """
        guide, kind = self.guide, (kind, self._task.temperature > 0)
        probability = self.probability * self._acceptance.estimate(kind, prior)
        self.open = False
        if probability < self.floor or token in self._task.stop_tokens:
            return
        if guide and not guide.allows(token):
            return
        self._advance([token])
        forced = guide.forced() if guide and not guide.complete else ()
        self._advance(forced)
        if len(self.text.tokens) >= self._end or (guide and guide.complete):
            return
        allowed = guide.allowed() if guide else None
        self.guesses.append(Guess(token, forced, probability, kind, allowed))
        self.open = len(self.guesses) < self._width and len(self.text.tokens) + 1 < self._end

    def offer_alternative(self, token: int, kind: Hashable, prior: float) -> None:
        """Adds a second choice for the position that the next `push` fills."""
        guide, kind = self.guide, ("alternative", kind, self._task.temperature > 0)
        probability = self.probability * self._acceptance.estimate(kind, prior)
        if not self.forks or probability < self.floor or token in self._task.stop_tokens:
            return
        if guide:
            if not guide.allows(token):
                return
            (guide := guide.fork()).advance(token)
            if guide.complete or guide.forced():
                return
        allowed = guide.allowed() if guide else None
        self.alternatives.append(
            Alternative(len(self.guesses), Guess(token, (), probability, kind, allowed))
        )

    def copy_seeds(self, shortest_match: int = 1) -> None:
        """Extends the draft by prompt lookup alone, while the guesses are likely enough."""
        while self.open:
            text, guide = self.text, self.guide
            seeds = [s for s in text.seeds() if not guide or guide.allows(text.tokens[s.source])]
            if not seeds or seeds[0].length < shortest_match:
                return
            seed, prior = seeds[0], seeds[0].length / (seeds[0].length + 2.5)
            for other in seeds[1:2]:
                kind = min(other.length, 3), other.length == seed.length
                self.offer_alternative(text.tokens[other.source], kind, 0.1)
            self.push(text.tokens[seed.source], text.kind(seed), prior)

    def close(self) -> None:
        self.text.truncate(self._start)
        self.open = False

    def show(self, after: Frame) -> None:
        if self.frames is not None:
            self.frames.append(cells(self.guesses) + after)

    def _advance(self, tokens: Sequence[int]) -> None:
        self.text.extend(tokens)
        for token in tokens if self.guide else ():
            self.guide.advance(token)  # type: ignore[union-attr]


def cells(guesses: Sequence[Guess]) -> Frame:
    frame: Frame = []
    for guess in guesses:
        frame.append((guess.token, "draft"))
        frame += [(token, "pinned") for token in guess.forced]
    return frame
