"""Chooses the sentences that matter most, within a number of words."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestra_agents.summarizer.fitting import is_finished
from orchestra_agents.summarizer.threads import role_weight
from orchestra_agents.summarizer.types import Kind
from orchestra_agents.text.excerpts import Unit
from orchestra_agents.text.words import terms

CANDIDATES = 1500
LONG_DOCUMENT = 20
"""A document with this many sentences counts as long."""
COVERED_WEIGHT = 0.4
QUERY_WEIGHT = 3.0
WORD_CHARACTERS = 12
"""Text with much longer words than this, such as encoded data, is measured in characters."""

_SMALL_TALK = frozenset(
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
# Speech that is full of these seldom stands on its own.
_PERSONAL = re.compile(r"(?i)\b(?:I|you|we|my|y?our|it's|that's|just|like|know)\b")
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
class SentenceSelector:
    """Scores a sentence by the weight of the terms that it adds, times a prior for its form."""

    kind: Kind
    query: str | None = None

    def rank(self, units: Sequence[Unit], max_words: int) -> list[Unit]:
        """Selects sentences greedily up to `max_words`, and returns them best first."""
        asked = set(terms(self.query or "")) - _ASKING
        weights = self._weights(units, asked)
        priors = self._priors(units, asked)

        def worth(index: int) -> float:
            unit = units[index]
            total = math.fsum(weights.get(term, 0) for term in unit.terms)
            return priors[index] * total / math.pow(unit.size + 8, 0.7)

        chosen: dict[str, Unit] = {}
        room = max_words
        # Worth only falls as terms are covered, so a stale figure is an upper bound.
        queue = heapq.nsmallest(CANDIDATES, ((-worth(i), i) for i in range(len(units))))
        while queue and room > 0:
            _, index = heapq.heappop(queue)
            unit = units[index]
            if cost(unit) > room or unit.text in chosen or (chosen and not priors[index]):
                continue
            if queue and (entry := (-worth(index), index)) > queue[0]:
                heapq.heappush(queue, entry)
                continue
            chosen[unit.text] = unit
            room -= cost(unit)
            for term in unit.terms & weights.keys():
                weights[term] *= COVERED_WEIGHT
        return list(chosen.values())

    def select(self, units: Sequence[Unit], max_words: int) -> list[Unit]:
        """Selects the best sentences up to `max_words`, and returns them in the text's order."""
        if sum(map(cost, units)) <= max_words and self.kind != "dialogue":
            return list(units)
        if self.kind == "dialogue":
            units = [unit for unit in units if self.has_substance(unit)] or units
        return in_order(self.rank(units, max_words))

    def has_substance(self, unit: Unit) -> bool:
        if self.kind == "thread" and role_weight(unit.text) > 1:
            return len(unit.terms - _SMALL_TALK) >= 2
        if self.kind != "prose":
            return len(unit.terms - _SMALL_TALK - set(terms(unit.speaker))) >= 3
        return unit.size >= 4

    def _weights(self, units: Sequence[Unit], asked: set[str]) -> dict[str, float]:
        counts = Counter(term for unit in units for term in unit.terms if len(term.encode()) > 1)
        ignored = set(terms(" ".join({unit.speaker for unit in units})))
        if self.kind != "prose":
            ignored |= _SMALL_TALK
        # In a long document, a term that occurs once says little of what it is about.
        floor = 0.2 if self.kind == "prose" and len(units) > LONG_DOCUMENT else 1
        weights = {t: math.log(floor + count) for t, count in counts.items() if t not in ignored}
        for term in asked & counts.keys():
            rarity = math.log(1 + len(units) / counts[term])
            weights[term] = weights.get(term, 0) + QUERY_WEIGHT * rarity
        return weights

    def _priors(self, units: Sequence[Unit], asked: set[str]) -> list[float]:
        hits = [len(unit.terms & asked) for unit in units]
        roles = _thread_priors(units) if self.kind == "thread" else []
        lead = 4.0 if len(units) > LONG_DOCUMENT else 1.2  # the opening states the topic
        priors = []
        for index, unit in enumerate(units):
            place = (index + 1) / len(units)
            prior = 1.0 + 0.3 * min(3, sum(hits[max(0, index - 2) : index + 3]))
            if asked and self.kind != "dialogue":
                prior *= 1 + hits[index]
            elif self.kind == "thread":
                prior *= roles[index]
            elif self.kind == "dialogue":
                prior *= math.exp(-4 * len(_PERSONAL.findall(unit.text)) / max(1, unit.size))
            elif self.kind == "prose":
                prior *= 2.0 if _STATES_THE_POINT.search(unit.text) else 1.0
                prior *= lead if index == 0 else 1.1 - 0.2 * place
                prior *= 1.0 if is_finished(unit.text) else 0.5
            prior *= 1.25 if _STATES_A_RESULT.search(unit.text) else 1.0
            priors.append(prior * (0.7 if unit.text.endswith("?") else 1.0))
        return priors


def _thread_priors(units: Sequence[Unit]) -> list[float]:
    """Returns a prior weight for each sentence of a thread.

    The first sentence states the topic, and its author's last one tends to tell how it ended.
    """
    counts = Counter(term for unit in units for term in unit.terms - _SMALL_TALK)
    closing = max(
        (i for i, unit in enumerate(units) if unit.speaker == units[0].speaker), default=0
    )
    priors = []
    for index, unit in enumerate(units):
        role = role_weight(unit.text)
        role = 50.0 if index == 0 else max(role, 2.0) if index == closing and role >= 1 else role
        shared = sum(counts[term] > 1 for term in unit.terms)
        is_aside = role <= 1 and not shared
        # What is said later overrules the earlier.
        recency = 0.6 + index / len(units)
        priors.append(0 if is_aside else role * recency * (0.5 + shared / max(1, len(unit.terms))))
    return priors


def cost(unit: Unit) -> int:
    speaker = len(unit.speaker.split())
    return max(unit.size + speaker, len(unit.text) // (2 * WORD_CHARACTERS))


def in_order(units: Sequence[Unit]) -> list[Unit]:
    return sorted(units, key=lambda unit: unit.span.start)


def split_evenly(units: Sequence[Unit], count: int) -> list[list[Unit]]:
    """Splits sentences into consecutive parts of about the same number of words."""
    total, seen = sum(unit.size for unit in units), 0
    parts: list[list[Unit]] = [[] for _ in range(count)]
    for unit in units:
        parts[min(count - 1, seen * count // max(1, total))].append(unit)
        seen += unit.size
    return [part for part in parts if part]
