"""Rewrites an excerpt where the NLI model would misread it."""

from __future__ import annotations

import re
from itertools import pairwise

from orchestra_agents.text.dates import find_dates
from orchestra_agents.text.numbers import find_numbers

_MEMBER = re.compile(
    r"""[{,]?\s*"(?P<key>[^"\n]{1,80})"\s*:\s*(?:"(?P<text>(?:[^"\\\n]|\\.)*)"|(?P<bare>[\w.+-]+))"""
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_RANGE_JOINT = re.compile(r" ?[-–—] ?|-?\s(?:to|or|and)\s[$€£]?|-to-|[-–][$€£]")


def in_words(excerpt: str, sentence: str) -> str:
    """Rewrites an excerpt's JSON members as phrases, and its ISO dates in words.

    Either is left alone if the sentence uses the same notation.
    """

    def phrase(member: re.Match[str]) -> str:
        return f" {member['key'].replace('_', ' ')}: {member['bare'] or member['text']};"

    if not _MEMBER.search(sentence):
        excerpt = _MEMBER.sub(phrase, excerpt).strip()
    if not _ISO_DATE.search(excerpt) or _ISO_DATE.search(sentence):
        return excerpt
    for found in reversed(find_dates(excerpt)):
        if (day := found.value) and _ISO_DATE.fullmatch(found.text):
            rest = re.sub(r"^T(?=\d)", " at ", excerpt[found.end :])
            excerpt = f"{excerpt[: found.start]}{day.day} {day:%B %Y}{rest}"
    return excerpt


def with_other_bound(excerpt: str, sentence: str) -> str | None:
    """If the sentence gives one end of a range, returns the excerpt with only the other end.

    The model takes "3 to 5 days" to support "3 days". What a range really supports, such as "at
    least 3 days", is also true of 5.
    """
    said = {value for number in find_numbers(sentence) for value in number.values}
    for low, high in pairwise(find_numbers(excerpt) if said else ()):
        joint = excerpt[low.end : high.start]
        is_range = low.value is not None and high.value is not None and low.value < high.value
        is_range &= bool(_RANGE_JOINT.fullmatch(joint))
        is_range &= "and" not in joint or "between" in excerpt[max(0, low.start - 10) : low.start]
        if is_range and bool(low.values & said) != bool(high.values & said):
            other = high if low.values & said else low
            start = re.sub(r"(?:between|from) (?=\W?$)", "", excerpt[: low.start])
            return start + other.text + excerpt[high.end :]
    return None
