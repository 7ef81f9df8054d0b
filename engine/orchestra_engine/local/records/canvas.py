"""One request's slots. Those that are sure settle, and the rest are denoised again, given those."""

from __future__ import annotations

from orchestra_engine.completion import Cell
from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.guesses import Guesses, guess
from orchestra_engine.local.records.layout import Held, Layout, Span
from orchestra_engine.local.records.tokens import Tokens
from orchestra_engine.slots import SlotReading

SETTLING_PROBABILITY = 0.9
MOST_REVISIONS = 1
"""Passes that are made only to denoise doubtful slots again."""


class RecordCanvas:
    def __init__(self, layout: Layout, tokens: Tokens) -> None:
        self.layout, self.tokens = layout, tokens
        self.settled: dict[int, Held] = {}
        self.shown = layout.shown(self.settled)
        self._guesses: dict[int, Guesses] = {}
        self._revisions = 0

    @property
    def is_finished(self) -> bool:
        return len(self.settled) == len(self.shown)

    @property
    def positions(self) -> int:
        return len(self.tokens) + len(self.shown)

    def accept(self, outputs: Floats) -> None:
        """`outputs` are the head's, for each position."""
        opened = [index for index in self.shown if index not in self.settled]
        self._guesses |= guess(self.layout, self.tokens, self.shown, opened, outputs)
        opened.sort(key=lambda index: -self._probability(index))
        sure = max(sum(self._probability(index) >= SETTLING_PROBABILITY for index in opened), 1)
        # A slot that is in doubt by itself has no other to be weighed against.
        is_revised = len(opened) - sure > 1 and self._revisions < MOST_REVISIONS
        self._revisions += is_revised
        for index in opened[: sure + 1] if is_revised else opened:
            self.settled[index] = self._held(index)
        self.shown = self.layout.shown(self.settled)

    def readings(self) -> list[SlotReading | None]:
        readings: list[SlotReading | None] = [None] * len(self.layout.slots)
        for index, guesses in self._guesses.items():
            values = [v if isinstance(v, int) else self.tokens.place(*v) for v in guesses.values]
            readings[index] = SlotReading(values, guesses.probabilities)
        return readings

    def cells(self) -> list[Cell]:
        """A slot that will be denoised again shows its guess so far as a draft."""
        cells = []
        for index in self.shown:
            name = self.layout.slots[index].name
            if index in self._guesses:
                text = ", ".join(self._words(index, value) for value in self._held(index))
                cells.append(Cell(text, "settled" if index in self.settled else "draft", name))
            else:
                cells.append(Cell("", "noise", name))
        return cells

    def _held(self, index: int) -> Held:
        values = self._guesses[index].values
        return values if self.layout.slots[index].many else values[:1]

    def _probability(self, index: int) -> float:
        return max(self._guesses[index].probabilities, default=0.0)

    def _words(self, index: int, value: int | Span) -> str:
        if isinstance(value, int):
            return self.layout.slots[index].options[value]
        return self.tokens.text[slice(*self.tokens.place(*value))]
