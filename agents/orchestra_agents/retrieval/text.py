"""Turns names, descriptions and queries into words and search terms."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

MAX_QUERY_CHARACTERS = 1_000_000
_HEAD, _TAIL = 700, 300

_STOPWORDS = frozenset(STOPWORDS_EN_PLUS)
_CASE_CHANGE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, Lao, kana, Han, Hangul
_MARKS = r"\u0900-\u0963\u0970-\u0dff"  # Indic vowel signs are not \w
_WORD = re.compile(rf"([{_UNSPACED}]+)|(\d+|(?:[^\W\d_{_UNSPACED}]|[{_MARKS}])+)")


def spell_out(name: str) -> str:
    """`getHTTPStatus` or `get_http.status` as words."""
    return " ".join(re.split(r"[\s_./:-]+", _CASE_CHANGE.sub(" ", name))).strip()


def terms(text: str) -> list[str]:
    """Stems of the words that carry meaning. Scripts without spaces give pairs of characters."""
    found = []
    spaced = _CASE_CHANGE.sub(" ", unicodedata.normalize("NFKC", text)).casefold()
    for run, word in _WORD.findall(spaced):
        if run:
            found += [run[start : start + 2] for start in range(max(1, len(run) - 1))]
        elif word not in _STOPWORDS:
            found.append(_stem(word[:64]))
    return found


def gist(text: str) -> str:
    """The two ends of a long text, where it says what it wants."""
    text = text.strip()
    return text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]} {text[-_TAIL:]}"


def is_mostly_latin(text: str) -> bool:
    letters = [character for character in text if character.isalpha()]
    return 2 * sum(letter < "\u0370" for letter in letters) >= len(letters)


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    return str(Stemmer.Stemmer("english", 0).stemWord(word))  # one is not safe to share by threads
