"""A summary of a text that is not made of sentences: weighted lines, of which the best are kept."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from orchestra_agents.summarizer.fitting import cut
from orchestra_agents.text.words import count_words, terms

LINE_CHARACTERS = 300
MIN_WORDS = 8
"""A line is not cut shorter than this, unless it is the only one."""
QUERY_WEIGHT = 12.0


@dataclass(frozen=True)
class OutlineLine:
    text: str
    weight: float
    """At most 10. A line of weight 0 or less is a detail, shown only for a query or to a model."""


class Outline:
    separator = "\n"

    def __init__(self, lines: Iterable[OutlineLine], text: str, query: str | None) -> None:
        self._text = text
        self._lines = [line for line in lines if line.text.strip()]
        self._weights = [line.weight for line in self._lines]
        if asked := set(terms(query or "")):
            held = [terms(line.text[:LINE_CHARACTERS]) for line in self._lines]
            counts = Counter(term for own in held for term in asked.intersection(own))
            hits = [
                math.fsum(1 / counts[term] for term in asked.intersection(own))
                / math.sqrt(len(own) + 8)
                for own in held
            ]
            best = max(hits, default=0) or 1
            self._weights = [
                weight + QUERY_WEIGHT * (hit / best) ** 2 if 2 * hit >= best else weight
                for weight, hit in zip(self._weights, hits, strict=True)
            ]

    def __bool__(self) -> bool:
        return bool(self._lines)

    def whole(self, max_words: int) -> str | None:
        return None

    def quote(self, max_words: int, least_weight: float = 0) -> list[str]:
        """Takes lines by weight until one does not fit, and returns them in their original order.

        The line that does not fit may be included, cut short.
        """
        chosen: dict[int, str] = {}
        room = max_words
        for index in sorted(range(len(self._lines)), key=lambda index: -self._weights[index]):
            if self._weights[index] <= least_weight:
                break
            line = clip(self._lines[index].text, LINE_CHARACTERS)
            if count_words(line) > room:
                if room >= MIN_WORDS or not chosen:
                    chosen[index] = cut(line, room)
                break
            chosen[index] = line
            room -= count_words(line)
        return [chosen[index] for index in sorted(chosen)]

    def quote_instead(self, max_words: int, kept: str, dropped: list[str]) -> list[str]:
        room = max_words - count_words(kept)
        return self.quote(room) if room >= MIN_WORDS else []

    def passages(self, max_words: int, reach: int) -> list[str]:
        """Returns what a model is shown: the outline and the text, or else a detailed outline.

        The text is included only if it fits.
        """
        head = "\n".join(self.quote(reach // 4))
        if len(self._text) <= 5 * reach:
            return [f"{head}\n\n{self._text}"]
        return ["\n".join(self.quote(reach, -math.inf))[: 10 * reach]]


def clip(text: str, characters: int) -> str:
    """Puts a text on one line and truncates it, between words if possible."""
    line = " ".join(text[: 8 * characters].split())
    return line if len(line) <= characters else line[:characters].rsplit(" ", 1)[0] + "…"


def listed(names: Iterable[str], most: int) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + ("…" if len(distinct) > most else "")
