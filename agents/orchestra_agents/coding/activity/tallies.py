"""Reads the counts of tests from a summary line, however the tool words it."""

from __future__ import annotations

import re
from collections import Counter

from orchestra_agents.coding.activity.report import Counts

_WORDS = {
    "passed": r"pass(?:ed|es|ing)?|succeeded|success(?:ful|es)?|ok",
    "failed": r"fail(?:ed|ing|ures?|s)?|error(?:s|ed)?|cancell?ed|timed out|broken",
    "skipped": r"skip(?:ped|s)?|ignored|pending|todo|x(?:failed|passed)|expected failures?"
    r"|incomplete|excluded|disabled",
    "total": r"total(?: tests)?|tests? (?:run|completed)|tests?|examples?|runs?|specs?|of",
}
_WORD = "|".join(f"(?P<{name}>{form})" for name, form in _WORDS.items())
_NOUN = r"(?:sub)?(?:tests?|specs?|checks?|scenarios?|cases?)"
_NUMBER = r"(?<![\w.])(?P<number>\d{1,9})(?![\w%]|\.\d)"
_NUMBER_FIRST = rf"(?i){_NUMBER} (?:{_NOUN} (?=pas|fai|ski|suc|err))?(?:{_WORD})\b"
_WORD_FIRST = rf"(?i)\b(?:{_WORD})[ :=\]]*{_NUMBER}"
_FRACTION = rf"(?i)\b(\d+)(?: of | out of |/)(\d+)((?: {_NOUN})? (?:pass|fail)\w*)?"
_FILLER = (
    rf"(?i)\S+\.\w\S*|\b(?:\d[\w%]*|{_NOUN}|in|and|with|all|ran|out|results?|summary|finished|time"
    r"|executed|assertions?|duration|seconds?|m?s|warnings?|were|done|unexpected|listed below"
    r"|fail(?:ed|ure)|passed|ok)\b"
)

TALLY_LINE = (
    r"(?=.{3,160}$)(?:[^\d\n]*+\d+(?!\d)){1,4}?(?: \w+)? (?i:pass|fail|succe).*"
    r"|[^\w\n]*+(?:\w+[^\w\n]++){0,4}?(?i:pass|fail|total)\w*[ :=\]]*\d.{0,150}$"
)


def read_tally(text: str) -> dict[str, int]:
    """Reads both `3 passed, 1 failed` and `Passed: 3, Failed: 1`.

    A line uses only one of these orders.
    """
    tally: Counter[str] = Counter()
    for line in map(_normalise_fractions, text.split("\n")):
        found = max((list(re.finditer(o, line)) for o in (_NUMBER_FIRST, _WORD_FIRST)), key=_weight)
        for count in found:
            name = next(name for name in _WORDS if count[name])
            tally[name] = int(count["number"]) + (tally[name] if name != "total" else 0)
        if total := re.search(r"\bof (\d{1,9})\b", line):
            tally["total"] = int(total[1])
    return dict(tally)


def _normalise_fractions(line: str) -> str:
    return re.sub(_FRACTION, lambda share: f"{share[1]}{share[3] or ''} of {share[2]}", line)


def _weight(found: list[re.Match[str]]) -> tuple[int, int]:
    return sum(not count["total"] for count in found), len(found)


def is_tally(line: str) -> bool:
    """Whether a line of an unknown tool holds counts of tests and little else."""
    rest = re.sub(_WORD_FIRST, "", re.sub(_NUMBER_FIRST, "", _normalise_fractions(line)))
    rest = re.sub(_FILLER, "", rest)
    is_other = re.search(r"(?i)\b(?:suites?|files?|snapshots?|steps?|features?|tasks?)\b", rest)
    return bool(read_tally(line)) and not is_other and len(re.findall(r"[^\W\d]+", rest)) <= 1


def counts(tally: dict[str, int]) -> Counts:
    """Converts a tally to `Counts`, deriving a missing passed or failed count from the total."""
    rest = max(0, 2 * tally.get("total", 0) - sum(tally.values()))
    failed = tally.get("failed", rest if "passed" in tally else 0)
    return Counts(tally.get("passed", rest), failed, tally.get("skipped", 0))
