"""Chooses among the slots' guesses together, since each slot guesses as if it were alone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

from orchestra_agents.skills.plan import Filled, Single
from orchestra_agents.skills.tagger import Tagger
from orchestra_engine.slots import SlotReading

DOUBTED_SLOTS, GUESSES, MIN_PROBABILITY = 3, 3, 1e-5
MIN_TAGGED = -40.0
"""The log-probability given to a record that the tagger cannot tag, as when two values overlap."""


class _Guess(NamedTuple):
    name: str
    value: Any
    score: float
    reading: SlotReading


def rerank(filled: Filled, parts: Mapping[str, Single], tagger: Tagger) -> None:
    """Tries other combinations of the least sure slots' guesses, and keeps the best.

    The score adds the slots' log-probabilities, their claims on the words, and the tagger's
    log-probability. The probabilities stay as they were, so a reranked record is seldom sure.
    """
    guesses = [found for name, part in parts.items() if (found := _guesses(filled, name, part))]
    rivals = sorted((g for g in guesses if len(g) > 1), key=lambda g: g[0].reading.probabilities[0])
    if not (rivals := rivals[:DOUBTED_SLOTS]):
        return
    firsts = {own[0].name: own[0].value for own in guesses}
    best, chosen = -math.inf, tuple[_Guess, ...]()
    for combination in sorted(product(*rivals), key=lambda c: -sum(guess.score for guess in c)):
        if (score := sum(guess.score for guess in combination)) <= best:
            break  # the tagger only lowers a score
        record = firsts | {guess.name: guess.value for guess in combination}
        score += max(tagger.log_probability(filled.passage.text, record), MIN_TAGGED)
        best, chosen = max((best, chosen), (score, combination), key=lambda each: each[0])
    for guess in chosen:
        if guess.value != firsts[guess.name]:
            filled.readings[parts[guess.name].slot] = guess.reading


def _guesses(filled: Filled, name: str, part: Single) -> list[_Guess]:
    if (reading := filled.readings[part.slot]) is None:
        return []
    found = []
    for held, p, claim in zip(
        reading.values, reading.probabilities, reading.span_log_odds, strict=False
    ):
        if p > MIN_PROBABILITY and (meant := part.meaning(filled, held)):
            found.append(_Guess(name, meant[0], math.log(p) + claim, SlotReading([held], [p])))
    return found[:GUESSES]
