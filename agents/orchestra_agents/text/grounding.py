"""Finds values in a source text, and the paths, names, numbers and quotes that it lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from functools import cached_property
from typing import Literal, TypeAlias

from orchestra_agents.text.dates import DateSpan, find_dates
from orchestra_agents.text.numbers import Number, find_numbers
from orchestra_agents.text.times import TimeSpan, find_times
from orchestra_agents.text.words import (
    FUNCTION_WORDS,
    Span,
    is_unspaced,
    sentences,
    spell_out,
    stem,
    word_set,
    words,
)

MentionKind: TypeAlias = Literal["path", "name", "number", "quote"]

MAX_SOURCE_CHARACTERS = 20_000_000

_QUOTE = re.compile(
    r"""`+([^`\n]+)`+|(?<!\w)"(\S(?:[^"\n]*\S)?)"(?!\w)|“([^“”\n]+)”|「([^「」\n]+)」"""
    r"""|(?<!\w)['‘](\w(?:[^'‘’\n]*\S)?)['’](?!\w)"""
)
_PATH_CHARACTERS = re.compile(r"[A-Za-z0-9_À-ɏЀ-ӿ@~./\\:+%=?&#-]+")
_FILE = re.compile(r"(?:\w{2}|[/\\]\w|^\w(?=\.\w{2}))\.[a-z][a-z0-9]{0,7}$|^\.[a-z][\w.-]+$")
_ROOTED = re.compile(r"(?:~|\.{1,2})?/\w.*/|(?:~|\.{1,2})/\w|[A-Za-z]:\\|\w+://|[\w.+-]+@\w")
_TOKEN = re.compile(r"[A-Za-z0-9_À-ɏͰ-ӿ]+")
_IDENTIFIER = re.compile(r"[^\W_]_+[^\W_]|[a-z][A-Z]|^[^\W\d]\w*\d")
_HASH = re.compile(r"\d+[a-f]+\d[0-9a-f]{3,}|0x[0-9a-f]+")
_INFLECTED = re.compile(r"\w{3}(?:ed|ing|ly|tions?|ments?|ness|ity|ive|ous|able|ful)$")
_COMMON_OPENERS = word_set(
    """according add agent assistant author based began bug build built call change check client
    code command customer data due earlier error everyone everything experiment file finally first
    fix found four given got here keep kept last later left let look made make meeting member model
    new next note nothing ok okay output overall paper participant people please plan put ran read
    reran result rewrote run said saw second see sent set someone something speaker step study
    summary team test text third thought three today told took tried try two use user work wrote"""
)
_TITLES = word_set("mr mrs ms dr prof ok")
_CALENDAR = word_set(
    """january february march april june july august september october november december monday
    tuesday wednesday thursday friday saturday sunday"""
)


@dataclass(frozen=True)
class Mention(Span):
    """Something in a claim that can be looked up, with its character offsets there."""

    kind: MentionKind
    is_certain: bool = True
    """False if it may be an ordinary word or a count.

    Examples are a capitalized word that opens a sentence, "input/output" and "three".
    """


class Source:
    """A text that is indexed once, for any number of claims."""

    def __init__(self, text: str) -> None:
        self.text = text

    def ungrounded(self, claim: str) -> list[Mention]:
        """Returns what the claim mentions and this text does not, in the claim's order."""
        missing = [*self._quotes(claim)]
        files = [*paths(claim)]
        missing += [path for path in files if not self._has_path(path)]
        rest = _blank(claim, [*missing, *(path for path in files if path.is_certain)])
        symbols = [*identifiers(rest)]
        missing += [name for name in symbols if not self._has_identifier(name.text)]
        rest = _blank(rest, symbols)
        missing += [*self._names(claim, rest), *self._figures(rest)]
        if missing:
            respelled = [*self._moments(claim)]
            missing = [each for each in missing if not any(map(each.overlaps, respelled))]
        missing.sort(key=lambda mention: (mention.start, -mention.end))
        return [*_outermost(missing)]

    def locate(self, value: str | float | Decimal | date | time) -> Span | None:
        """Returns the first occurrence of the value, or None."""
        return next(self.places(value), None)

    def places(self, value: str | float | Decimal | date | time) -> Iterator[Span]:
        """Yields each occurrence of the value.

        A string matches as whole words, in any case and spacing. Other values match however they
        are spelled. An ISO date or time string with no literal match is looked up as that date or
        time.
        """
        if isinstance(value, date):
            yield from (each for each in self.dates if each.may_be(value))
        elif isinstance(value, time):
            yield from (each for each in self.times if value in each.values)
        elif not isinstance(value, str):
            yield from (each for each in self.numbers if Decimal(str(value)) in each.values)
        elif literal := [*self._literal_places(value)]:
            yield from literal
        elif re.fullmatch(r"\d{4}-\d\d-\d\d|\d\d:\d\d(?::\d\d)?", value):
            with suppress(ValueError):
                yield from self.places((time if ":" in value else date).fromisoformat(value))

    def has_phrase(self, phrase: str) -> bool:
        """Whether these words occur in this order, whatever their case and punctuation."""
        return f" {' '.join(words(phrase))} " in self._flat

    def _literal_places(self, value: str) -> Iterator[Span]:
        if not (value := value.strip()):
            return
        before, after = r"(?<!\w)(?<!\d[.,](?=\d))", r"(?!\w|(?<=\d)[.,]\d)"
        if any(path.is_certain and path.text == value for path in paths(value)):
            # A path may drop leading folders, but no part of a name, and a rooted one nothing.
            before = r"(?<![\w.+-])"
            after = r"(?![\w@]|[.-]\w)"
        body = r"\s+".join(map(re.escape, value.split()))
        opening = "" if is_unspaced(value[0]) or not re.match(r"[\w/]", value) else before
        closing = "" if is_unspaced(value[-1]) or not value[-1].isalnum() else after
        for match in re.finditer(opening + body + closing, self.text, re.IGNORECASE):
            yield Span(match[0], *match.span())

    def _moments(self, claim: str) -> Iterator[Span]:
        """The claim's dates and times that this text has, in whatever spelling."""
        for day in find_dates(claim):
            is_stated = not day.is_inferred and any(map(self.locate, day.values))
            if is_stated or (day.month_day and day.month_day in self._month_days):
                yield day
        yield from (clock for clock in find_times(claim) if any(map(self.locate, clock.values)))

    def _quotes(self, claim: str) -> Iterator[Mention]:
        for match in _QUOTE.finditer(claim):
            group = match.lastindex or 0
            pieces = [piece for piece in re.split(r"\.{3}|…|\[.*?\]", match[group]) if words(piece)]
            unlined = re.sub(r":\d[\d:-]*$", "", match[group])
            is_path = any(path.text == unlined for path in paths(unlined))
            if not is_path and not all(map(self.has_phrase, pieces)):
                yield Mention(match[group], *match.span(group), "quote")

    def _has_path(self, path: Mention) -> bool:
        wanted = path.text.replace("\\", "/").removeprefix("./").rstrip("/")
        if wanted in self._slashed:
            # A path may drop leading folders, but not part of a name: a.py is not in data.pyi.
            # One from the root drops nothing: /app/a.py is not /srv/app/a.py.
            before = r"(?:(?<![A-Za-z0-9_-])|(?<=/[nt])(?=/))"  # or follows an escaped line break
            after = r"(?![A-Za-z0-9_]|-\w|\.[a-z])" if _FILE.search(wanted) else r"(?![A-Za-z0-9_])"
            if re.search(before + re.escape(wanted) + after, self._slashed):
                return True
        return not path.is_certain and all(map(self._has_word, words(wanted)))

    def _has_identifier(self, name: str) -> bool:
        if "_" in name:
            return name.casefold() in self._tokens
        spaced = re.sub(r"(?<=\D)(?=\d)", " ", spell_out(name))
        return self.has_phrase(name) or self.has_phrase(spaced) or self._has_word(name.casefold())

    def _has_word(self, word: str) -> bool:
        return (
            word in FUNCTION_WORDS
            or stem(word) in self._stems
            or word.removesuffix("s") in self._stems
            or (word in _CALENDAR and word[:3] in self._stems)
        )

    def _names(self, claim: str, rest: str) -> Iterator[Mention]:
        for sentence in sentences(claim):
            for token in _TOKEN.finditer(rest, sentence.start, sentence.end):
                name, word = token[0], "".join(words(token[0]))
                if not name[0].isupper() or word in _TITLES or self._has_word(word):
                    continue
                if len(name) == 1 or self._has_initials(name.removesuffix("s")):
                    continue
                before = claim[max(sentence.start, token.start() - 8) : token.start()]
                opens = re.search(r"""^[\W\d]*$|[:"“(]\s*$""", before) and not name.isupper()
                ordinary = _INFLECTED.search(word) or {word, stem(word)} & _COMMON_OPENERS
                if not (opens and ordinary):
                    yield Mention(name, *token.span(), "name", is_certain=not opens)

    def _has_initials(self, name: str) -> bool:
        """Whether the text spells out an acronym, with dots or in full.

        NASA matches both N.A.S.A. and National Aeronautics and Space Administration.
        """
        if not name.isupper():
            return False
        spelled_out = r"[\w.]*[ -](?:(?:of|and|for|the) )*".join(map(re.escape, name))
        return self.has_phrase(" ".join(name)) or bool(re.search(rf"\b{spelled_out}", self.text))

    def _figures(self, rest: str) -> Iterator[Mention]:
        for number in find_numbers(rest):
            text = number.text
            if number.is_spelled and text.lower() in ("one", "first", "second", "zero"):
                continue  # more often a pronoun, a link word or a unit than a figure
            if re.match(r"[.)] ", rest[number.end :]) and _opens_line(rest, number.start):
                continue  # an item of a list
            found = _as_written(number) & self._values if number.values else self.has_phrase(text)
            if not found:
                is_count = number.is_spelled and min(number.values) <= 10
                yield Mention(text, number.start, number.end, "number", is_certain=not is_count)

    @cached_property
    def _flat(self) -> str:
        return f" {' '.join(words(self.text))} "

    @cached_property
    def _slashed(self) -> str:
        return re.sub(r"\\+", "/", self.text)

    @cached_property
    def _tokens(self) -> set[str]:
        return set(_TOKEN.findall(self.text.casefold()))

    @cached_property
    def _stems(self) -> set[str]:
        distinct = set(self._flat.split())
        humps = re.findall(r"[A-Z][a-z]+", self.text)  # Timeout is in ReadTimeoutError
        plurals = re.findall(r"\b([A-Z][A-Z\d]+)s\b", self.text)  # no stemmer finds PDF in PDFs
        parts = set(map(str.lower, humps + plurals))
        return distinct | {stem(word) for word in distinct | parts}

    @cached_property
    def _values(self) -> set[Decimal]:
        return {value for number in self.numbers for value in _as_written(number) | number.parts}

    @cached_property
    def _month_days(self) -> set[tuple[int, int] | None]:
        stated = {
            (d.month, d.day) for each in self.dates if not each.is_inferred for d in each.values
        }
        return {*stated, *(each.month_day for each in self.dates)}

    @cached_property
    def numbers(self) -> list[Number]:
        return find_numbers(self.text)

    @cached_property
    def dates(self) -> list[DateSpan]:
        return find_dates(self.text)

    @cached_property
    def times(self) -> list[TimeSpan]:
        return find_times(self.text)


def paths(claim: str) -> Iterator[Mention]:
    """Yields the file paths, URLs, e-mail addresses and dotted names in a claim."""
    for match in _PATH_CHARACTERS.finditer(claim):
        text = re.sub(r"(?<=[a-z]):(?::.*|\d[\d:-]*)$", "", match[0].rstrip(".:?#-"))
        if "://" not in text:
            text = text.rpartition("=")[2]
        start = match.start() + match[0].find(text)
        is_certain = bool(_FILE.search(text) or _ROOTED.match(text))
        if is_certain or re.fullmatch(r"/?[A-Za-z_][\w.-]*(?:/[\w.-]*)+|/[a-z]\w+", text):
            yield Mention(text, start, start + len(text), "path", is_certain)


def identifiers(text: str) -> Iterator[Mention]:
    for token in _TOKEN.finditer(text):
        if _IDENTIFIER.search(token[0]) or _HASH.fullmatch(token[0]):
            yield Mention(token[0], *token.span(), "name")


def _as_written(number: Number) -> frozenset[Decimal]:
    """Returns a number's readings, except a percentage's as a fraction.

    With that reading, 0.05% would match 5%.
    """
    is_percentage = number.unit == "%" and number.value is not None
    return number.values & {number.value} if is_percentage else number.values


def _opens_line(text: str, index: int) -> bool:
    return not text[text.rfind("\n", 0, index) + 1 : index].strip()


def _blank(text: str, mentions: list[Mention]) -> str:
    """Masks the mentions in the text, keeping every offset."""
    characters = list(text)
    for mention in mentions:
        characters[mention.start : mention.end] = "·" * (mention.end - mention.start)
    return "".join(characters)


def _outermost(mentions: list[Mention]) -> Iterator[Mention]:
    end = 0
    for mention in mentions:
        if mention.end > end:
            yield mention
            end = mention.end if mention.is_certain else end
