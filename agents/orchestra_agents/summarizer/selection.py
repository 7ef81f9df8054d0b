"""Chooses the sentences or lines that matter most, within a number of words."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestra_agents.summarizer.logs import severity
from orchestra_agents.summarizer.types import Kind
from orchestra_agents.validator.passages import Unit
from orchestra_agents.validator.words import terms

CANDIDATES = 1500
COVERED_WEIGHT = 0.4
QUERY_WEIGHT = 3.0
WORD_CHARACTERS = 12
"""Text with longer words than this, such as encoded data, is charged by its length."""

_CHATTER = frozenset(
    terms(
        """yeah yep okay ok oh ah well right mean know think thing like really actually kind sort
        gonna wanna go get got say see maybe guess something anything lot bit good sure want look
        way make let huh mm hmm
        alright cause stuff thank please hi hello pretty probably basically come
        take put try need little"""
    )
)
_ASKING = frozenset(
    terms(
        """summarize summarise summary discuss talk say said think thought group team opinion
        mention regarding meeting whole tell explain describe"""
    )
)
_STATES_THE_POINT = re.compile(
    r"(?i)\b(?:(?:we|I) (?:\w+ )?(?:propose|present|introduce|develop|describe)"
    r"|(?:this|the present) (?:paper|work|study|article|report|document|post|proposal)|here,? we"
    r"|in (?:summary|conclusion|short))"
)
_STATES_A_RESULT = re.compile(
    r"(?i)\b(?:we (?:\w+ )?(?:show|find|found|study|investigate|explore|recommend|conclude)"
    r"|decid|decision|agreed|announc|conclu|we(?:'ll| will| should))"
)


@dataclass(frozen=True)
class Selector:
    """A unit is worth the weight of the terms that it adds, times a prior for its form."""

    kind: Kind
    query: str | None = None

    def rank(self, units: Sequence[Unit], max_words: int) -> list[Unit]:
        """Those that fit, best first."""
        asked = set(terms(self.query or "")) - _ASKING
        weights = self._weights(units, asked)
        priors = self._priors(units, asked)

        def worth(index: int) -> float:
            unit = units[index]
            if self.kind in ("log", "work"):
                fresh = sum(term not in covered for term in unit.terms) / max(1, len(unit.terms))
                return priors[index] * (0.5 + fresh)
            total = math.fsum(weights.get(term, 0) for term in unit.terms)
            return priors[index] * total / math.pow(unit.size + 8, 0.7)

        covered: set[str] = set()
        chosen: dict[str, Unit] = {}
        room = max_words
        # Worth only falls as terms are covered, so a stale figure is an upper bound.
        queue = heapq.nsmallest(CANDIDATES, ((-worth(i), i) for i in range(len(units))))
        while queue and room > 0:
            _, index = heapq.heappop(queue)
            unit = units[index]
            if cost(unit) > room or unit.text in chosen:
                continue
            if queue and (entry := (-worth(index), index)) > queue[0]:
                heapq.heappush(queue, entry)
                continue
            chosen[unit.text] = unit
            room -= cost(unit)
            covered |= unit.terms
            for term in unit.terms & weights.keys():
                weights[term] *= COVERED_WEIGHT
        return list(chosen.values())

    def select(self, units: Sequence[Unit], max_words: int) -> list[Unit]:
        """Those that fit, in the text's order."""
        if sum(map(cost, units)) <= max_words and self.kind != "dialogue":
            return list(units)
        if self.kind == "dialogue":
            units = [unit for unit in units if self.has_substance(unit)] or units
        return in_order(self.rank(units, max_words))

    def has_substance(self, unit: Unit) -> bool:
        if self.kind == "dialogue":
            return len(unit.terms - _CHATTER - set(terms(unit.speaker))) >= 3
        return self.kind != "prose" or unit.size >= 4

    def _weights(self, units: Sequence[Unit], asked: set[str]) -> dict[str, float]:
        counts = Counter(term for unit in units for term in unit.terms if len(term.encode()) > 1)
        ignored = set(terms(" ".join({unit.speaker for unit in units})))
        if self.kind == "dialogue":
            ignored |= _CHATTER
        weights = {t: math.log(1 + count) for t, count in counts.items() if t not in ignored}
        for term in asked & counts.keys():
            rarity = math.log(1 + len(units) / counts[term])
            weights[term] = weights.get(term, 0) + QUERY_WEIGHT * rarity
        return weights

    def _priors(self, units: Sequence[Unit], asked: set[str]) -> list[float]:
        hits = [len(unit.terms & asked) for unit in units]
        priors = []
        for index, unit in enumerate(units):
            place = (index + 1) / len(units)
            if self.kind in ("log", "work"):
                priors.append(severity(unit.text) + 0.9 * place + 8 * hits[index])
                continue
            prior = 1.0 + 0.3 * min(3, sum(hits[max(0, index - 2) : index + 3]))
            if asked and self.kind == "prose":
                prior *= 1 + hits[index]
            elif self.kind == "prose":
                prior *= 2.0 if _STATES_THE_POINT.search(unit.text) else 1.0
                prior *= 1.2 if index == 0 else 1.1 - 0.2 * place
            prior *= 1.25 if _STATES_A_RESULT.search(unit.text) else 1.0
            priors.append(prior * (0.7 if unit.text.endswith("?") else 1.0))
        return priors


def cost(unit: Unit) -> int:
    speaker = len(unit.speaker.split())
    return max(unit.size + speaker, len(unit.text) // (2 * WORD_CHARACTERS))


def in_order(units: Sequence[Unit]) -> list[Unit]:
    return sorted(units, key=lambda unit: unit.span.start)


def split_evenly(units: Sequence[Unit], count: int) -> list[list[Unit]]:
    """Consecutive parts of about the same number of words."""
    total, seen = sum(unit.size for unit in units), 0
    parts: list[list[Unit]] = [[] for _ in range(count)]
    for unit in units:
        parts[min(count - 1, seen * count // max(1, total))].append(unit)
        seen += unit.size
    return [part for part in parts if part]
