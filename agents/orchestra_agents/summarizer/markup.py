"""The running text of a document, without its Markdown, code, tables and line wrapping."""

from __future__ import annotations

import re
from itertools import pairwise

MAX_CHARACTERS = 1_000_000
"""The parser is slow, so a longer text is taken as it is."""


def running_text(text: str) -> str:
    """Returns a line for each paragraph or list item. A text with no paragraphs is unchanged."""
    if len(text) > MAX_CHARACTERS or not re.search(r"\S[ \t\r]*\n[ \t\r]*\n\s*\S", text):
        return text
    from markdown_it import MarkdownIt

    # Plain text indents its paragraphs, which Markdown would take for code.
    parser = MarkdownIt().enable("table").disable("code")
    paragraphs = [
        "".join(_shown(part.type, part.content) for part in token.children or ())
        for opener, token in pairwise(parser.parse(text))
        if opener.type == "paragraph_open"
    ]
    running = "\n\n".join(paragraphs)
    return running if 20 * len(running) > len(text) else text


def _shown(kind: str, content: str) -> str:
    forms = {"text": content, "code_inline": f"`{content}`", "softbreak": " ", "hardbreak": "\n"}
    return forms.get(kind, "")
