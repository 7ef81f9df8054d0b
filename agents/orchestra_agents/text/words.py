"""Words, search terms and sentences."""

from __future__ import annotations

import re
import threading
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import Stemmer


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


FUNCTION_WORDS = word_set(
    """a about above across after again against all along already also although am among an and
    another any are around as at be because been before being below besides between both but by
    can cannot could d despite did do does doing done down during each either else even ever every
    few for from further had has have having he hence her here hers him his how however i if in
    instead into is it its itself just ll m many may me meanwhile might more moreover most much
    must my neither nevertheless no none nor not now of off on once one only onto or other others
    otherwise our ours out over own per rather re s same several shall she should since so some
    still such t than that the their theirs them then there therefore these they this those though
    through throughout thus to too toward towards under unless unlike until up upon us ve very via
    was we were what whatever when where whereas whether which while who whom whose why will with
    within without would yes yet you your yours
    aren couldn didn doesn don hadn hasn haven isn shouldn wasn weren won wouldn"""
)
_FOREIGN_FUNCTION_WORDS = word_set(
    """der das und ist nicht ein eine mit von zu im wurde sind le la les et est une des du dans pas
    sont el los las y es una que en por con fue il di che non della sono não uma com foi het een
    niet och är att się nie jest ve bir yang dan và của"""
)

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han are written unspaced
_PAIRED = f"{_UNSPACED}\u0e80-\u0eff\uac00-\ud7af"  # also Lao, and Hangul with its joined endings
_MARKS = "\u0900-\u0963\u0970-\u0dff"  # Indic vowel signs are not \w
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]+|[{_MARKS}])+")
_WORD_OR_MARK = re.compile(rf"{_WORD.pattern}|\S")
_TERM = re.compile(rf"([{_PAIRED}]+)|(\d+|(?:[^\W\d_{_PAIRED}]+|[{_MARKS}])+)")
_CASE_CHANGE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_LONGEST_TERM = 64
_COUNTED_WORD = re.compile(rf"[{_UNSPACED}][。！？、，]?|[^\s{_UNSPACED}]+")
_BREAK = re.compile(r"""(?<![.!?])[.!?]+["'”’)\]]*(?=\s)|[。！？।؟]+[」』”]?|\n""")
_ABBREVIATION = re.compile(
    r"(?:\b(?:[Ee]\.g|[Ii]\.e|al|vs|cf|approx|resp|Mrs?|Ms|Dr|Prof|St|Jr|Sr|No|Fig|Eq|Sec|Rev|Gen)"
    r"|(?:^|[\s.])[A-Z](?<! I)|(?:^|\n) *\d{1,2})\Z"
)
_NEXT_CHARACTER = re.compile(r"[ \t]*(.?)")
_threads = threading.local()


@dataclass(frozen=True)
class Span:
    """A stretch of a text, with its character offsets."""

    text: str
    start: int
    end: int

    def overlaps(self, other: Span) -> bool:
        return self.start < other.end and other.start < self.end


def words(text: str) -> list[str]:
    """The runs of letters and digits, without case or accents."""
    return _WORD.findall(_fold(text))


def words_and_marks(text: str) -> list[Span]:
    """Splits a text into words, as written, and single punctuation marks or symbols."""
    return [Span(match[0], *match.span()) for match in _WORD_OR_MARK.finditer(text)]


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    if not hasattr(_threads, "stemmer"):  # a stemmer is not safe to share
        _threads.stemmer = Stemmer.Stemmer("english")
    return str(_threads.stemmer.stemWord(word))


def terms(text: str) -> list[str]:
    """Returns the stems of the content words. Scripts without spaces give character bigrams."""
    found = []
    for run, word in _TERM.findall(_fold(_CASE_CHANGE.sub(" ", text))):
        if run:
            found += [run[start : start + 2] for start in range(max(1, len(run) - 1))]
        elif word not in FUNCTION_WORDS:
            found.append(stem(word[:_LONGEST_TERM]))
    return found


def spell_out(name: str) -> str:
    """Splits an identifier such as `getHTTPStatus` or `get_http.status` into spaced words."""
    return " ".join(re.split(r"[\s_./:-]+", _CASE_CHANGE.sub(" ", name))).strip()


def count_words(text: str) -> int:
    """Counts the words that white space separates.

    In scripts written without spaces, each character counts.
    """
    return len(_COUNTED_WORD.findall(text))


def first_words(text: str, count: int) -> str:
    end = 0
    for _, word in zip(range(count), _COUNTED_WORD.finditer(text), strict=False):
        end = word.end()
    return text[:end]


def is_english(text: str) -> bool:
    """Whether a text is English, by its script and function words. Code counts as English."""
    sample = words(text[:4000])
    other_script = sum(not word.isascii() for word in sample)
    foreign = sum(word in _FOREIGN_FUNCTION_WORDS for word in sample)
    english = sum(word in FUNCTION_WORDS for word in sample)
    return other_script <= len(sample) / 3 and foreign <= max(english, 1, len(sample) / 20)


def is_unspaced(character: str) -> bool:
    """Whether the character is of a script whose words may begin or end without a space."""
    return re.match(f"[{_PAIRED}]", character) is not None


def is_mostly_latin(text: str) -> bool:
    letters = [character for character in text if character.isalpha()]
    return 2 * sum(letter < "\u0370" for letter in letters) >= len(letters)


def sentences(text: str) -> Iterator[Span]:
    """Splits a text into sentences. A line break ends one too, unless it only wraps a paragraph."""
    start = 0
    for mark in _BREAK.finditer(text):
        if _ends_sentence(text, start, mark):
            yield from _trimmed(text, start, mark.end())
            start = mark.end()
    yield from _trimmed(text, start, len(text))


def _fold(text: str) -> str:
    if not text.isascii():
        bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
        text = unicodedata.normalize("NFC", bare)
    return text.casefold()


def _ends_sentence(text: str, start: int, mark: re.Match[str]) -> bool:
    following = _NEXT_CHARACTER.match(text, mark.end())
    continues = following is not None and following[1].islower()
    if mark[0] == "\n":
        line = text[max(start, mark.start() - 120) : mark.start()].rpartition("\n")[2]
        wrapped = sum(word in FUNCTION_WORDS for word in line.split()) >= 2
        return not (continues and wrapped and re.search(r"[a-z,]\r?$", line))
    before = text[max(0, mark.start() - 8) : mark.start()]
    if mark[0] == "." and _ABBREVIATION.search(before):
        return False
    return not continues or mark[0] in ".!?"


def _trimmed(text: str, start: int, end: int) -> Iterator[Span]:
    piece = text[start:end]
    if stripped := piece.strip():
        start += len(piece) - len(piece.lstrip())
        yield Span(stripped, start, start + len(stripped))
