"""Narrows a long text to the passages that are relevant to a form."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from dataclasses import dataclass
from itertools import chain, zip_longest

from orchestra_agents.forms.anchors import Anchors
from orchestra_agents.forms.fields import FormField
from orchestra_agents.text.excerpts import Unit, units
from orchestra_agents.text.words import Span, count_words, terms

_GAP = "\n…\n"
_WORD_CHARACTERS = 8
_SHORTLIST = 40
_MENTION_WEIGHT = 2.0


@dataclass(frozen=True)
class Narrowed:
    passages: list[Span]
    is_whole: bool

    @property
    def text(self) -> str:
        return _GAP.join(passage.text for passage in self.passages)

    def in_source(self, span: Span) -> Span | None:
        """Maps a span of `text` to the source's offsets. Returns None if it crosses a gap."""
        start = span.start
        for passage in self.passages:
            if 0 <= start <= len(passage.text) - len(span.text):
                start += passage.start
                return Span(span.text, start, start + len(span.text))
            start -= len(passage.text) + len(_GAP)
        return None


def narrow(text: str, fields: list[FormField], max_words: int) -> Narrowed:
    """Selects up to `max_words` of the text for the fields to be read from.

    The fields take turns to add their best sentences, each followed by the next sentence. The
    text's first and last sentences get turns too.
    """
    if _size(text) <= max_words:
        return Narrowed([Span(text, 0, len(text))], is_whole=True)
    found = list(units(text))
    document_frequency = Counter(term for unit in found for term in unit.terms)
    rankings = [_ranking(field, found, document_frequency) for field in fields]
    ends = [index for step in range(3) for index in (step, len(found) - 1 - step)]
    turns = zip_longest(*rankings, ends, fillvalue=-1)
    chosen, room = set[int](), max_words
    for index in chain(chain.from_iterable(turns), range(len(found))):
        is_new = room > 0 and 0 <= index < len(found) and index not in chosen
        if is_new and (size := _size(found[index].span.text)) <= room:
            chosen.add(index)
            room -= size
    bounds: list[list[int]] = []
    for index in sorted(chosen):
        span = found[index].span
        if index - 1 in chosen and span.start - bounds[-1][1] < _WORD_CHARACTERS:
            bounds[-1][1] = span.end
        else:
            bounds.append([span.start, span.end])
    return Narrowed([Span(text[start:end], start, end) for start, end in bounds], is_whole=False)


def _ranking(field: FormField, found: list[Unit], document_frequency: Counter[str]) -> list[int]:
    wanted = set(terms(f"{field.name} {field.description} {field.options or ''}"))
    weights = {
        term: math.log(len(found) / document_frequency[term])
        for term in wanted
        if document_frequency[term]
    }
    is_typed = Anchors("").mentions(field) is not None

    def by_terms(index: int) -> float:
        unit = found[index]
        has_figures = is_typed and any(c.isdigit() or c == "@" for c in unit.text)
        return math.fsum(weights.get(term, 0) for term in unit.terms) + has_figures

    def by_mentions(index: int) -> float:
        has_mention = bool(Anchors(found[index].span.text).mentions(field))
        return by_terms(index) + _MENTION_WEIGHT * has_mention

    shortlist = [i for i in heapq.nlargest(_SHORTLIST, range(len(found)), by_terms) if by_terms(i)]
    best = sorted(shortlist, key=by_mentions, reverse=True)
    # A label's value is often on the next line.
    return [index + step for index in best for step in (0, 1)]


def _size(text: str) -> int:
    by_length = len(text) // _WORD_CHARACTERS
    return by_length if by_length > 10_000 else max(by_length, count_words(text))
