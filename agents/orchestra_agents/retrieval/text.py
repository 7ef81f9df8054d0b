"""Reduces a query to the text that is searched."""

from __future__ import annotations

import re

MAX_QUERY_CHARACTERS = 1_000_000
_HEAD, _TAIL = 700, 300

_QUOTED_OR_WORD = re.compile(r'"[^"\n]+"|“[^”\n]+”|\S*[^\s.,?!:;)]')
_KINDS = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r'["“].+["”]$', "text"),
        (r".*://", "URL"),
        (r"[\w.+-]+@\w", "email address"),
        (r".*[\w/]\.([a-z]\w{1,4})$", r"\1 file"),
        (r"[~.]*/\w|[A-Za-z]:\\", "folder"),
        (r".*?(?:\w[/:]\w|[A-Z][^A-Z]*\d|\d{5})", "X"),
    )
]


def head_and_tail(text: str) -> str:
    """Shortens a long text to its start and end, which is where a request is usually stated."""
    text = text.strip()
    return text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]} {text[-_TAIL:]}"


def without_values(query: str) -> str:
    """Replaces quotes, addresses, paths and ids with the names of their kinds.

    Otherwise an embedder takes `hotfix/login` for a request about logging in, and overlooks the
    verb.
    """

    def kind_of(word: re.Match[str]) -> str:
        for pattern, kind in _KINDS:
            if match := pattern.match(word[0]):
                return match.expand(kind)
        return word[0]

    return _QUOTED_OR_WORD.sub(kind_of, query)
