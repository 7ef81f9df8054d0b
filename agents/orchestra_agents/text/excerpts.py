"""Picks the part of a source, of any length, that bears on a claim or a query."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from orchestra_agents.text.words import Span, count_words, first_words, sentences, terms

UNIT_WORDS = 60
"""A longer sentence, such as a table row or speech without stops, is cut into pieces."""
CANDIDATES = 200
COVERED_WEIGHT = 0.3
"""The factor by which a term's weight falls each time that a chosen sentence holds it."""

SPEAKER = re.compile(r"[ \t]*([A-Z][\w.'-]*(?: [\w.'-]+){0,4}(?: \([^:\n]{1,90}\))?): ")
_NOISE = re.compile(r"\{[a-z]+\}|(?<![\w-])(?:[Uu][hm]|[Ee]rm|[Mm]m|[Hh]mm)(?![\w-])(?: ?[,.])?")


@dataclass(frozen=True)
class Unit:
    span: Span
    speaker: str
    """The speaker label that opens its line, as in a dialogue, or an empty string."""
    text: str
    """The text without the speaker label, and without the fillers of transcribed speech."""
    terms: frozenset[str]
    size: int
    is_whole: bool = True
    """False for a piece of a sentence that was too long."""


@dataclass(frozen=True)
class Excerpt:
    text: str
    closest: Span | None
    """The sentence of the source that shares most with the claim."""


def units(text: str) -> Iterator[Unit]:
    speaker, label_end, previous_end = "", 0, 0
    for sentence in sentences(text):
        if previous_end == 0 or "\n" in text[previous_end : sentence.start]:
            label = SPEAKER.match(text, sentence.start)  # it may hold a stop: "Hon. Ann Lee: "
            speaker, label_end = (label[1], label.end()) if label else ("", 0)
        previous_end = sentence.end
        for piece in _pieces(sentence):
            body = text[max(piece.start, label_end) : piece.end]
            body = re.sub(r" (?=[,.?!;]( |$)|'(s|re|ll|ve|m|d)\b|n't\b)", "", _tidy(body, speaker))
            if re.search(r"\w", body):
                found = frozenset(terms(f"{speaker} {body}"))
                yield Unit(piece, speaker, body, found, count_words(body), piece == sentence)


def join(chosen: list[Unit]) -> str:
    """Joins units into running text, naming the speaker wherever the turn changes."""
    parts, speaker = [], ""
    for unit in chosen:
        if unit.speaker == speaker:
            parts.append(f" {unit.text}")
        else:
            parts.append(f"\n{unit.speaker}: {unit.text}" if unit.speaker else f"\n{unit.text}")
        speaker = unit.speaker
    return "".join(parts).strip()


class Excerpts:
    def __init__(self, source: str) -> None:
        self._units = list(units(source))
        self._sentences = {_plain(span.text): span for span in sentences(source)}
        self._postings: defaultdict[str, list[int]] = defaultdict(list)
        for index, unit in enumerate(self._units):
            for term in unit.terms:
                self._postings[term].append(index)

    def verbatim(self, claim: str) -> Span | None:
        """Finds the source sentence that the claim repeats in full. A part could drop a "not"."""
        return self._sentences.get(_plain(claim))

    def novelty(self, claim: str) -> float:
        """The share of the claim's terms that are nowhere in the source."""
        wanted = set(terms(claim))
        return sum(term not in self._postings for term in wanted) / max(1, len(wanted))

    def select(self, claim: str, max_words: int) -> Excerpt:
        """Selects the sentences that best cover the claim, plus neighbours, in source order."""
        weights = {
            term: math.log(1 + len(self._units) / len(self._postings[term]))
            for term in sorted(set(terms(claim)))
            if term in self._postings
        }
        overlap: Counter[int] = Counter()
        for term, weight in weights.items():
            overlap.update(dict.fromkeys(self._postings[term], weight))
        candidates = heapq.nlargest(CANDIDATES, sorted(overlap), key=overlap.__getitem__)

        def gain(index: int) -> float:
            unit = self._units[index]
            return math.fsum(weights.get(t, 0) for t in unit.terms) / math.pow(unit.size + 10, 0.3)

        chosen: list[int] = []
        room = max_words
        while candidates := [i for i in candidates if self._units[i].size <= room]:
            best = max(candidates, key=gain)
            candidates.remove(best)
            chosen.append(best)
            room -= self._units[best].size
            for term in self._units[best].terms & weights.keys():
                weights[term] *= COVERED_WEIGHT
        closest = self._units[chosen[0]].span if chosen else None
        neighbours = [index + step for index in chosen for step in (-1, 1)]
        for index in [*neighbours, *range(min(len(self._units), max_words))]:
            if 0 <= index < len(self._units) and index not in chosen:  # noqa: SIM102
                if self._units[index].size <= room:
                    chosen.append(index)
                    room -= self._units[index].size
        return Excerpt(join([self._units[index] for index in sorted(chosen)]), closest)


def _plain(sentence: str) -> str:
    return " ".join(sentence.split()).rstrip(" .!。")


def _tidy(body: str, speaker: str) -> str:
    if speaker:
        body = re.sub(r"\b([A-Za-z']+)(?:\s+\1\b)+", r"\1", _NOISE.sub(" ", body)).lstrip(" ,")
    return " ".join(body.split())


def _pieces(sentence: Span) -> Iterator[Span]:
    if len(sentence.text) <= UNIT_WORDS:
        yield sentence
        return
    start = 0
    while start < len(sentence.text):
        piece = first_words(sentence.text[start : start + 20 * UNIT_WORDS], UNIT_WORDS)
        if piece:
            offset = sentence.start + start + len(piece) - len(piece.lstrip())
            yield Span(piece.lstrip(), offset, sentence.start + start + len(piece))
        start += len(piece) or 20 * UNIT_WORDS
