"""One request's slots. A pass settles all the open ones, which may open their child slots."""

from __future__ import annotations

import numpy as np

from orchestra_engine.completion import Cell
from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.guesses import Guesses, guess
from orchestra_engine.local.records.layout import Layout, SlotValues, Span
from orchestra_engine.local.records.tokens import Tokens
from orchestra_engine.slots import SlotReading


class RecordCanvas:
    def __init__(self, layout: Layout, tokens: Tokens) -> None:
        self.layout, self.tokens = layout, tokens
        self.settled: dict[int, SlotValues] = {}
        self.shown = layout.shown(self.settled)
        self._guesses: dict[int, Guesses] = {}
        self.embedding: list[float] = []

    @property
    def is_finished(self) -> bool:
        return len(self.settled) == len(self.shown)

    @property
    def positions(self) -> int:
        return len(self.tokens) + self.layout.positions(self.settled)

    def accept(self, outputs: Floats) -> None:
        """Settles every open slot from the head's `outputs`, which have a row for each position.

        A skill with no slots yields the text's embedding instead.
        """
        if not self.layout.slots:
            self.embedding = (outputs[0] / np.linalg.norm(outputs[0])).tolist()
            return
        outputs = self.layout.gathered(outputs, np.asarray)
        opened = [index for index in self.shown if index not in self.settled]
        self._guesses |= guess(self.layout, self.tokens, self.shown, opened, outputs)
        for index in opened:
            values = self._guesses[index].values
            self.settled[index] = values if self.layout.slots[index].many else values[:1]
        self.shown = self.layout.shown(self.settled)

    def readings(self) -> list[SlotReading | None]:
        readings: list[SlotReading | None] = [None] * len(self.layout.slots)
        for index, guesses in self._guesses.items():
            values = [v if isinstance(v, int) else self.tokens.place(*v) for v in guesses.values]
            readings[index] = SlotReading(values, guesses.probabilities, guesses.span_log_odds)
        return readings

    def cells(self) -> list[Cell]:
        return [
            Cell(
                ", ".join(self._words(index, value) for value in self.settled.get(index, ())),
                "settled" if index in self.settled else "noise",
                self.layout.slots[index].name,
            )
            for index in self.shown
        ]

    def _words(self, index: int, value: int | Span) -> str:
        if isinstance(value, int):
            return self.layout.slots[index].options[value]
        return self.tokens.text[slice(*self.tokens.place(*value))]
