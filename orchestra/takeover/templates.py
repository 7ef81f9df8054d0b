"""Finds the constant words that an app puts around the text that varies."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

DISTINCT_CHARACTERS = 20
"""Text that only some messages share needs this length to be a template and not a common phrase."""

_PREFIX_END = re.compile(r"""(?:[\n:>="'`(\[]|[.?!]\s)\s*""")
_SUFFIX_START = re.compile(r"""[\n<"'`)\]}]|(?<=[.?!])\s""")


@dataclass(frozen=True)
class Template:
    prefix: str = ""
    suffix: str = ""

    def __len__(self) -> int:
        return len(self.prefix) + len(self.suffix)

    def text_of(self, message: str) -> str | None:
        """The varying part of a message.

        None if it does not fit this template, or adds nothing to it.
        """
        if not (message.startswith(self.prefix) and message.endswith(self.suffix)):
            return None
        text = message[len(self.prefix) : len(message) - len(self.suffix)]
        return text if text.strip() else None


def find_template(messages: Sequence[str], fewest: int) -> Template:
    """The longest template that at least `fewest` of these different messages fit."""
    prefix = _shared(messages, fewest, _prefixes, str.startswith)
    rests = [message[len(prefix) :] for message in messages if message.startswith(prefix)]
    return Template(prefix, _shared(rests, fewest, _suffixes, str.endswith))


def _shared(
    messages: Sequence[str],
    fewest: int,
    ends_of: Callable[[str], Iterable[str]],
    extends: Callable[[str, str], bool],
) -> str:
    counts = Counter(end for message in messages for end in ends_of(message))
    best, sharing = "", len(messages)
    for end in sorted(counts, key=lambda each: (len(each), -counts[each])):
        is_distinct = counts[end] >= fewest and len(end) - len(best) >= DISTINCT_CHARACTERS
        if extends(end, best) and (counts[end] == sharing or is_distinct):
            best, sharing = end, counts[end]
    return best


def _prefixes(message: str) -> Iterable[str]:
    ends = (match.end() for match in _PREFIX_END.finditer(message))
    return (message[:end] for end in _first_cuts([end for end in ends if end < len(message)]))


def _suffixes(message: str) -> Iterable[str]:
    starts = [match.start() for match in _SUFFIX_START.finditer(message) if match.start()]
    return (message[start:] for start in _first_cuts(starts[::-1]))


def _first_cuts(cuts: list[int]) -> list[int]:
    """Limits the cuts to try, as a message of only punctuation would take quadratic memory."""
    return cuts[:500]
