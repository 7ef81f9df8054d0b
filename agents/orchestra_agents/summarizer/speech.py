"""Cleans up transcribed speech, and checks who said what."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from orchestra_agents.summarizer.fitting import is_finished
from orchestra_agents.text.excerpts import Unit, units
from orchestra_agents.text.words import FUNCTION_WORDS, count_words, is_english, terms

_OPENERS = re.compile(r"(?i)^(?:(?:and|so|okay|ok|oh|ah|anyway)\b(?!-)[, ]+|(?:well|right), )+")
_FILLERS = re.compile(r"(?i)(?:^|, )(?:you know|I mean|like),")
_FALSE_START = re.compile(r"(?<!\S)([b-df-hj-np-tv-z]{1,2}) (?=\1[a-z])")  # "th this"
_REPEAT = re.compile(r"\b((?:[A-Za-z']+ ){0,2}[A-Za-z']+)(?:,? \1\b(?!'))+")
_SAYS = re.compile(
    r"(?i) (?:also |then )?(?:said|thought|found|(?:suggest|propos|not|mention|discuss|explain|argu"
    r"|stat|recommend|want|believ|emphasi[sz]|highlight)(?:ed|e?s))\b"
)
MISATTRIBUTED_TERMS = 2


def is_misattributed(sentence: str, dialogue: str) -> bool:
    """Whether a sentence credits one speaker with what another said. NLI models miss that."""
    said: defaultdict[str, set[str]] = defaultdict(set)
    for unit in units(dialogue):
        if unit.speaker:
            said[unit.speaker.partition(" (")[0].lower()] |= set(terms(unit.text))
    if len(said) < 2:
        return False
    names = "|".join(map(re.escape, sorted(said, key=len, reverse=True)))
    _, *parts = re.split(rf"\b({names})\b", sentence.lower())
    for speaker, report in zip(parts[::2], parts[1::2], strict=True):
        if verb := _SAYS.match(report):
            reported = set(terms(report[verb.end() :]))
            shared = {name: len(reported & own) for name, own in said.items()}
            if max(shared.values()) - shared[speaker] >= MISATTRIBUTED_TERMS:
                return True
    return False


def utterances(text: str) -> Iterator[Unit]:
    """Yields the utterances, without false starts and filler words."""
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
