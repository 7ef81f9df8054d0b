"""A summary made of the source's own sentences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestra_agents.summarizer.fitting import cut, finish, shorten
from orchestra_agents.summarizer.selection import SentenceSelector, cost, in_order, split_evenly
from orchestra_agents.text.excerpts import Unit, join
from orchestra_agents.text.words import count_words, terms

LONGEST_SENTENCE = 10_000
MAX_REPLACED = 8
REPEATED_SHARE = 0.6
MIN_PART_WORDS = 30
"""A part's summary is no shorter than this, so a short summary has few parts."""
MAX_PART_WORDS = 70
MAX_PARTS = 32


@dataclass(frozen=True)
class Prose:
    """A text of sentences, written or spoken."""

    units: list[Unit]
    selector: SentenceSelector

    def __bool__(self) -> bool:
        return bool(self.units)

    @property
    def separator(self) -> str:
        return " " if self.selector.kind == "prose" else "\n"

    def whole(self, max_words: int) -> str | None:
        """The whole text, if it fits."""
        if sum(map(cost, self.units)) > max_words:
            return None
        return text if count_words(text := join(self.units)) <= max_words else None

    def quote(self, max_words: int) -> list[str]:
        """Returns the best sentences that fit, in order. If none fits, truncates the best one."""
        if chosen := _choose(self.selector, self.units, max_words, set()):
            return _texts(chosen)
        best = (self.selector.rank(self.units, LONGEST_SENTENCE) or self.units)[0]
        return [cut(best.text, max_words)]

    def quote_instead(self, max_words: int, kept: str, dropped: list[str]) -> list[str]:
        """For each dropped sentence, quotes what the source does say on its subject."""
        chosen: list[Unit] = []
        for sentence in dropped[:MAX_REPLACED]:
            room = max_words - count_words(kept) - sum(map(cost, chosen))
            said = set(terms(kept)).union(*(unit.terms for unit in chosen))
            subject = set(terms(sentence))
            related = [unit for unit in self.units if len(unit.terms & subject) >= 2] or self.units
            chosen += _choose(replace(self.selector, query=sentence), related, room, said)[:1]
        return _texts(chosen)

    def passages(self, max_words: int, reach: int) -> list[str]:
        """Splits the text into parts for a model, and returns the best `reach` words of each."""
        size, select = sum(map(cost, self.units)), self.selector.select
        count = min(math.ceil(size / reach), max(1, max_words // MIN_PART_WORDS), MAX_PARTS)
        if size < 4 * reach or self.selector.query:
            count = min(count, math.ceil(max_words / MAX_PART_WORDS))
        # The sentences that are relevant to a query may all be in one part.
        pool = select(self.units, count * reach) if self.selector.query else self.units
        return [text for part in split_evenly(pool, count) if (text := join(select(part, reach)))]


def _choose(
    selector: SentenceSelector, units: Sequence[Unit], max_words: int, said: set[str]
) -> list[Unit]:
    """Chooses sentences, best first, skipping those whose terms are mostly in `said`."""
    useful = [unit for unit in units if selector.has_substance(unit)] or units
    chosen: list[Unit] = []
    room = max_words
    for unit in selector.rank(useful, 4 * max_words + 400):
        is_repeated = len(unit.terms & said) > REPEATED_SHARE * len(unit.terms)
        if not is_repeated and (fitted := _fit(unit, room)) is not None:
            chosen.append(fitted)
            said |= unit.terms
            room -= cost(fitted)
    return chosen


def _texts(chosen: Sequence[Unit]) -> list[str]:
    return [f"{u.speaker}: {u.text}" if u.speaker else u.text for u in in_order(chosen)]


def _fit(unit: Unit, room: int) -> Unit | None:
    text = shorten(unit.text, room - len(unit.speaker.split())) if unit.is_whole else None
    if text is None:
        return None
    fitted = replace(unit, text=finish(text), size=count_words(finish(text)))
    return fitted if cost(fitted) <= room else None
