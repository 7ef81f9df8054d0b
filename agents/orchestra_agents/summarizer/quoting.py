"""A summary made of the source's own sentences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from orchestra_agents.summarizer.fitting import cut, finish, shorten
from orchestra_agents.summarizer.selection import Selector, cost, in_order
from orchestra_agents.validator.passages import Unit
from orchestra_agents.validator.words import count_words, terms

LONGEST_SENTENCE = 10_000
MAX_REPLACED = 8
REPEATED_SHARE = 0.6


def quote(selector: Selector, units: Sequence[Unit], max_words: int) -> list[str]:
    """The best sentences that fit, in order."""
    return _texts(_choose(selector, units, max_words, set()))


def quote_instead(
    selector: Selector, units: Sequence[Unit], max_words: int, kept: str, dropped: Sequence[str]
) -> list[str]:
    """For each sentence that was dropped, what the source does say on its subject."""
    chosen: list[Unit] = []
    for sentence in dropped[:MAX_REPLACED]:
        room = max_words - count_words(kept) - sum(map(cost, chosen))
        said = set(terms(kept)).union(*(unit.terms for unit in chosen))
        subject = set(terms(sentence))
        related = [unit for unit in units if len(unit.terms & subject) >= 2] or units
        chosen += _choose(replace(selector, query=sentence), related, room, said)[:1]
    return _texts(chosen)


def _choose(
    selector: Selector, units: Sequence[Unit], max_words: int, said: set[str]
) -> list[Unit]:
    """Best first, leaving out what is `said` already."""
    useful = [unit for unit in units if selector.has_substance(unit)] or units
    chosen: list[Unit] = []
    room = max_words
    for unit in selector.rank(useful, 4 * max_words + 400):
        # Lines of a log may differ in one word, such as the name of the test that failed.
        is_repeated = len(unit.terms & said) > REPEATED_SHARE * len(unit.terms)
        if is_repeated and (selector.kind != "log" or unit.terms <= said):
            continue
        if (fitted := _fit(selector, unit, room)) is not None:
            chosen.append(fitted)
            said |= unit.terms
            room -= cost(fitted)
    return chosen


def _texts(chosen: Sequence[Unit]) -> list[str]:
    return [f"{u.speaker}: {u.text}" if u.speaker else u.text for u in in_order(chosen)]


def quote_part(selector: Selector, units: Sequence[Unit], max_words: int) -> str:
    """The start of the best sentence, for a limit that no whole one meets."""
    return cut((selector.rank(units, LONGEST_SENTENCE) or units)[0].text, max_words)


def _fit(selector: Selector, unit: Unit, room: int) -> Unit | None:
    if selector.kind in ("log", "work"):
        return unit if cost(unit) <= room else None
    if not unit.is_whole:
        return None
    text = shorten(unit.text, room - len(unit.speaker.split()))
    if text is None:
        return None
    fitted = replace(unit, text=finish(text), size=count_words(finish(text)))
    return fitted if cost(fitted) <= room else None
