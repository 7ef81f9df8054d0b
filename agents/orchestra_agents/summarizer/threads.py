"""Reads an exported chat thread: who wrote what, and each sentence's role, such as a decision."""

from __future__ import annotations

import re
from collections.abc import Iterator

from orchestra_agents.text.dates import find_dates
from orchestra_agents.text.excerpts import SPEAKER, Unit, units
from orchestra_agents.text.words import Span, count_words, sentences, terms

MESSAGE_WORDS = 25
"""A message of up to this many words is quoted whole, since its sentences depend on one another."""

_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_CLOCK = rf"(?:(?:{_DATE},?|Today at|Yesterday at)[ T])?\d\d?:\d\d(?::\d\d)?(?:\s?[AaPp][Mm])?"
_NAME = r"@?(?P<name>[^\W\d][\w.'-]{0,30}(?: [^\W\d][\w.'-]{0,30}){0,2})"
_HEADS = [
    re.compile(head)
    for head in (
        rf"(?:\[?{_CLOCK}\]? )?<[@+ ]?(?P<name>[\w.|-]+)> ",  # IRC
        rf"\[?{_CLOCK}\]? (?:- )?{_NAME}: ",  # WhatsApp, Zoom
        rf"{_NAME}\s+(?:[—-] )?[\[(]?{_CLOCK}[\])]?(?::? |$)",  # Slack, Discord, Teams
        rf"{_NAME} (?:commented|replied|wrote)(?: on .{{4,20}}| .{{3,16}} ago)?:?$",  # trackers
        rf"{_NAME}: ",
    )
]
_REACTIONS = re.compile(r"(?<!\w):[a-z0-9_+-]+:(?!\w)|\(edited\)|^>.*|^\d+ repl(?:y|ies)\b.*")
_TRANSCRIBED = re.compile(r"\w [,.?](?: |$)|\b[Uu][hm]\b|\{[a-z]+\}", re.M)

_TENTATIVE = re.compile(
    r"\?\W*$|\b(?:maybe|might|could be|perhaps|probably|not sure|I wonder|I'd|looking)\b", re.I
)
# Wording that shows a sentence's role, such as a cause or a decision, and that role's weight.
_ROLES = [
    (3.0, r"\b(?:root cause|caused by|turn(?:s|ed) out|culprit|found (?:it|the)|that's why)\b"),
    (3.0, r"\b(?:decid\w+|decision|agreed?|settled|final|go(?:ing)? with|let's|confirmed)\b"),
    (3.0, r"^(?:(?:ok|okay|alright|right),? )?(?:so|then|to sum up|summary|recap|tl;?dr|update)\b"),
    (2.5, r"\b(?:fixed|resolved|rolled back|reverted|deployed|merged|shipped|back to normal)\b"),
    (2.0, r"\b(?:will|\w+'ll|action items?|to-?do|follow[- ]up|deadline|due|instead|actually)\b"),
    (1.5, r"\b(?:because|the (?:fix|problem|issue|cause))\b"),
]
_ROLE_CUES = [(weight, re.compile(cue, re.IGNORECASE)) for weight, cue in _ROLES]


def is_thread(lines: list[str]) -> bool:
    """Whether the lines are a written thread, in which several people take turns.

    Transcribed speech is ruled out by its filler words or its long turns.
    """
    names = [head["name"] for line in lines if (head := _head(line))]
    is_labelled = 4 * len(names) >= len(lines) and len(names) > len(set(names)) > 1
    levels = sum(name.split()[0].isupper() for name in names)  # "INFO main: started"
    is_spoken = len(_TRANSCRIBED.findall("\n".join(lines))) > len(names) / 4
    is_hearing = (
        sum(len(line) > 600 and bool(SPEAKER.match(line)) for line in lines) > len(names) / 8
    )
    return is_labelled and 2 * levels < len(names) and not (is_spoken or is_hearing)


def remarks(text: str) -> Iterator[Unit]:
    for place, (name, message) in enumerate(_messages(text)):
        parts = [unit.text for unit in units(message)]
        if 0 < count_words(message) <= MESSAGE_WORDS:
            parts = [" ".join(message.split())]
        for index, part in enumerate(parts):
            order = Span(part, place * len(text) + index, 0)  # only the order is used
            yield Unit(order, name, part, frozenset(terms(part)), count_words(part))


def _messages(text: str) -> Iterator[tuple[str, str]]:
    """Yields each message's author and text, without timestamps, reactions and quoted lines."""
    name, said = "", list[str]()
    for line in text.splitlines():
        if head := _head(line):
            yield name, "\n".join(said)
            name, said, line = head["name"], [], line[head.end() :]
        said.append(_REACTIONS.sub("", line))
    yield name, "\n".join(said)


def role_weight(remark: str) -> float:
    """Returns the highest role weight of a remark's sentences.

    A sentence that names a date weighs more, since it is likely a commitment.
    """

    def weigh(sentence: str) -> float:
        if _TENTATIVE.search(sentence):
            return 0.4
        cued = next((weight for weight, cue in _ROLE_CUES if cue.search(sentence)), 1.0)
        return cued + bool(find_dates(sentence))

    return max((weigh(each.text) for each in sentences(remark)), default=0)


def _head(line: str) -> re.Match[str] | None:
    return next(filter(None, (head.match(line) for head in _HEADS)), None)
