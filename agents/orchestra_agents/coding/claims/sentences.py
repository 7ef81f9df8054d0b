"""Splits a message in Markdown into sentences, each with the heading that it stands under."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from orchestra_agents.text.words import Span, sentences

MAX_CHARACTERS = 600
"""The longest sentence that the skill reads. It was trained on far shorter ones."""
HEADING_CHARACTERS = 80

_QUOTED = re.compile(r"(?ms)^ *```.*?(?:^ *```|\Z)|^>[^\n]*")
_MARKER = re.compile(r"(?:(?P<item>[-*+•]|\d{1,2}[.)])|(?P<heading>#{1,6}))\s+")
_BOLD_LINE = re.compile(r"\*\*[^*]+\*\*:?")


@dataclass(frozen=True)
class Sentence(Span):
    heading: str = ""
    """The heading above the sentence, or the line that introduces its list.

    It can change the meaning: "All tests pass" is not a claim under "Next steps:".
    """

    @property
    def prompt(self) -> str:
        """The text that the skill reads: the heading, if any, and then the sentence."""
        return f"{self.heading}\n{self.text}" if self.heading else self.text


def split_message(message: str) -> Iterator[Sentence]:
    """Splits a message into sentences, skipping code blocks and quotes, which assert nothing."""
    return split_prose(_QUOTED.sub(lambda quoted: "\n" * len(quoted[0]), message))


def split_prose(text: str) -> Iterator[Sentence]:
    section = lead_in = ""
    is_item, has_items, end = False, False, 0
    for span in sentences(text):
        opens_line = not end or "\n" in text[end : span.start]
        marker = _MARKER.match(span.text) if opens_line else None
        start, end = span.start + (marker.end() if marker else 0), span.end
        said = text[start:end]
        if opens_line:
            is_indented = text[span.start - 1 : span.start] in (" ", "\t")
            is_item = bool(marker and marker["item"]) or said[0] == "|" or (is_item and is_indented)
            if has_items and not is_item:  # prose after a list is no longer under its heading
                section = lead_in = ""
            has_items = is_item
        is_title = not is_item and (marker or (opens_line and _BOLD_LINE.fullmatch(said)))
        if re.search(r"\w", said):
            yield Sentence(said, start, end, "" if is_title else lead_in or section)
        title = said.strip("*")[-HEADING_CHARACTERS:]
        if is_title:
            section, lead_in = title, ""
        elif said.rstrip("*").endswith((":", ",")):
            lead_in = title
        elif not is_item:
            lead_in = ""
