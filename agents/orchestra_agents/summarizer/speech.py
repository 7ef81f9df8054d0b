"""Makes transcribed speech fit to read: no false starts, and no words that only hold the floor."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from orchestra_agents.summarizer.fitting import is_finished
from orchestra_agents.validator.passages import Unit, units
from orchestra_agents.validator.words import FUNCTION_WORDS, count_words, is_english

_OPENERS = re.compile(r"(?i)^(?:(?:and|so|okay|ok|oh|ah|anyway)\b(?!-)[, ]+|(?:well|right), )+")
_FILLERS = re.compile(r"(?i)(?:^|, )(?:you know|I mean|like),")
_FALSE_START = re.compile(r"(?<!\S)([b-df-hj-np-tv-z]{1,2}) (?=\1[a-z])")  # "th this"
_REPEAT = re.compile(r"\b((?:[A-Za-z']+ ){0,2}[A-Za-z']+)(?:,? \1\b(?!'))+")


def utterances(text: str) -> Iterator[Unit]:
    if not is_english(text):
        yield from units(text)
        return
    for unit in units(text):
        body = _FILLERS.sub("", unit.text).strip()
        body = _REPEAT.sub(r"\1", _FALSE_START.sub("", _OPENERS.sub("", body)))
        if not re.search(r"\w", body):
            continue
        if re.match(r"[a-z']+[ ,]", body):
            body = body[0].upper() + body[1:]
        trails_off = not is_finished(body) and body.split()[-1].strip(",") in FUNCTION_WORDS
        is_whole = unit.is_whole and not trails_off and not body.endswith(",")
        yield replace(unit, text=body, size=count_words(body), is_whole=is_whole)
