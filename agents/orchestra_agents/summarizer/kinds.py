"""Tells what kind of text it is, and reads it accordingly."""

from __future__ import annotations

import re
from collections import Counter

from orchestra_agents.coding.activity import is_log, read_log
from orchestra_agents.coding.activity.cleaning import clean
from orchestra_agents.summarizer.diffs import diff_outline, is_diff
from orchestra_agents.summarizer.logs import is_service_log, log_outline, ranked_lines
from orchestra_agents.summarizer.markup import running_text
from orchestra_agents.summarizer.outline import Outline
from orchestra_agents.summarizer.quoting import Prose
from orchestra_agents.summarizer.records import json_outline, read_json
from orchestra_agents.summarizer.selection import SentenceSelector
from orchestra_agents.summarizer.speech import utterances
from orchestra_agents.summarizer.threads import is_thread, remarks
from orchestra_agents.summarizer.traces import is_trace, trace_outline
from orchestra_agents.summarizer.types import Kind
from orchestra_agents.text.excerpts import SPEAKER, units
from orchestra_agents.text.words import FUNCTION_WORDS, is_english

SAMPLE_CHARACTERS = 20_000

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def detect_kind(text: str) -> Kind:
    sample = text[:SAMPLE_CHARACTERS]
    lines = [line for line in clean(sample).split("\n") if line.strip()]
    if read_json(text) is not None:
        return "json"
    if is_diff(lines):
        return "diff"
    if is_trace(lines):
        return "trace"
    tokens = sample.lower().split()
    wordiness = _function_word_share(tokens)
    if wordiness > 0.2 and is_thread([line for line in sample.splitlines() if line.strip()]):
        return "thread"
    if is_service_log(sample) or (wordiness <= 0.3 and is_log(text)):
        return "log"
    speakers = Counter(label[1] for line in lines if (label := SPEAKER.match(line)))
    takes_turns = speakers.total() > len(speakers) or (len(speakers) > 1 and wordiness > 0.4)
    if takes_turns and speakers.total() >= len(lines) / 2:
        return "dialogue"
    stops = sum(bool(re.search(r"(?<![ .])[.!?。,:][\"')*]*$", line[-8:])) for line in lines)
    openers = {opener[0] for line in lines if (opener := re.search(r"[^\W\d]+", line))}
    is_listing = stops < len(lines) / 5 or len(openers) < len(lines) / 8
    # Wordiness is counted in English, so wrapped prose in another language has none.
    is_listing &= 10 < len(lines) > len(tokens) / (20 if is_english(sample) else 8)
    is_terse = wordiness <= 0.25 and len(lines) > 1
    return "log" if is_terse and (is_listing or _tells_of_failure(text, lines)) else "prose"


def is_code(text: str) -> bool:
    """Takes a text for code if many lines are indented and few words are English function words."""
    lines, tokens = text[:SAMPLE_CHARACTERS].splitlines(), text[:SAMPLE_CHARACTERS].lower().split()
    is_indented = 4 * sum(line.startswith(("  ", "\t")) for line in lines) > len(lines)
    return is_indented and bool(tokens) and _function_word_share(tokens) < 0.3


def _function_word_share(tokens: list[str]) -> float:
    return sum(token in FUNCTION_WORDS for token in tokens) / max(1, len(tokens))


def _tells_of_failure(text: str, lines: list[str]) -> bool:
    is_paragraphs = sum(map(len, lines)) > 150 * len(lines)
    return not is_paragraphs and read_log(text[-SAMPLE_CHARACTERS:]).status == "failed"


def read(text: str, kind: Kind, query: str | None, max_words: int) -> Prose | Outline:
    if kind == "prose" and query and is_code(text):
        return Outline(ranked_lines(text), text, query)
    if kind in ("prose", "dialogue", "thread"):
        split = {"prose": units, "dialogue": utterances, "thread": remarks}[kind]
        text = _COLOUR.sub("", text)
        sentences = split(running_text(text) if kind == "prose" else text)
        return Prose(list(sentences), SentenceSelector(kind, query))
    if kind == "log":
        return Outline(log_outline(text, max_words), text, query)
    outline = {"trace": trace_outline, "diff": diff_outline, "json": json_outline}.get(kind)
    # A text that is not of the kind that it was said to be has no outline.
    return Outline((outline and list(outline(text))) or ranked_lines(text), text, query)
