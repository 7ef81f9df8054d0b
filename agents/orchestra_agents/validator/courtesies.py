"""Finds the greetings, thanks and sign-offs of a claim, which need no source."""

from __future__ import annotations

from collections.abc import Iterator

from orchestra_agents.coding.claims import Statement, read, split_prose
from orchestra_agents.context import Context
from orchestra_agents.skills.general import can_denoise
from orchestra_agents.text.dates import find_dates
from orchestra_agents.text.grounding import Source, identifiers
from orchestra_agents.text.words import Span, words

EDGE_SENTENCES = 12
"""In a long claim, only this many sentences at each end are searched."""


async def find(ctx: Context, claim: str, notes: list[str]) -> list[Span]:
    if not await can_denoise(ctx, notes):
        return []
    sentences = [*split_prose(claim)]
    del sentences[EDGE_SENTENCES:-EDGE_SENTENCES]
    with ctx.step("find courtesies"):
        return [span for statement in await read(ctx, sentences) for span in _sure(statement)]


def without(claim: str, spans: list[Span]) -> str:
    """Replaces the spans with spaces, so that every offset is kept."""
    for span in spans:
        claim = claim[: span.start] + " " * (span.end - span.start) + claim[span.end :]
    return claim


def _sure(statement: Statement) -> Iterator[Span]:
    """Yields the courtesy phrases of a statement that are safe to skip.

    The options chosen for the sentence must agree with the phrases marked in it, and a phrase must
    hold nothing that can be looked up in the source.
    """
    if not (statement.says("courtesy") and statement.is_sure("holds")):
        return
    sentence = statement.sentence
    for phrase in statement.phrases.get("courtesy", ()):
        before = words(sentence.text[: phrase.start - sentence.start])
        after = words(sentence.text[phrase.end - sentence.start :])
        says_more = statement.options != {"courtesy"}
        if not (before and after) and says_more == bool(before or after) and _is_bare(phrase.text):
            yield phrase


def _is_bare(text: str) -> bool:
    """Whether a phrase has nothing to look up but names, which a greeting may well contain."""
    has_figure = any(mention.kind != "name" for mention in Source("").ungrounded(text))
    return not (has_figure or any(identifiers(text)) or find_dates(text))
