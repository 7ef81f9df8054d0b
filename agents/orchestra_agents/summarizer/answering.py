"""Finds the lines that answer a question: a cheap shortlist, then a denoiser slot per line."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

from orchestra_agents.calibration import log_odds, probability
from orchestra_agents.coding.activity.cleaning import as_shown
from orchestra_agents.context import Context, off_loop
from orchestra_agents.retrieval.vectors import DEFAULT_EMBEDDER
from orchestra_agents.skills.general import can_denoise
from orchestra_agents.skills.general_choices import mark_lines
from orchestra_agents.skills.general_embedder import SkillEncoder
from orchestra_agents.summarizer.alike import alike_lines
from orchestra_agents.summarizer.kinds import is_code
from orchestra_agents.summarizer.types import Kind
from orchestra_agents.text.words import count_words, is_english, sentences, terms
from orchestra_engine.errors import ModelLoadError

ANSWERED_KINDS = ("prose", "thread", "log", "trace", "diff")
"""The kinds of text in which a question is answered by quoting lines.

An answer in speech is spread over many turns, and JSON is summarized by its paths.
"""
SHORTLIST = 48
BY_WORDS = 12
"""How many lines are shortlisted for sharing words with the question.

Each brings the line before it and the two after, since it may be a heading that introduces them.
"""
EMBEDDED = 400
READ_TOGETHER = 10
UNLIKELY, LIKELY, SURE = 0.1, 0.3, 0.9

_FIGURE = re.compile(r"\d+(?:[.:]\d+)*")


@dataclass(frozen=True)
class QuotedAnswer:
    lines: list[str] = field(default_factory=list)
    answered: bool | None = None
    note: str | None = None


async def find_answer(
    ctx: Context, text: str, kind: Kind, question: str, max_words: int
) -> QuotedAnswer:
    notes: list[str] = []
    if not (is_english(question) and is_english(text) and await can_denoise(ctx, notes)):
        return QuotedAnswer(note=notes[0] if notes else None)
    with ctx.step("shortlist"):
        lines = await off_loop(len(text), lambda: _lines(text, kind))
        shortlist = await _shortlist(ctx, lines, question)
    evidence = await line_evidence(ctx, question, [lines[at] for at in shortlist])
    shares = {shortlist[at]: probability("line", features) for at, features in evidence.items()}
    best = max(shares.values(), default=0.0)
    if best < UNLIKELY:
        is_absent = len(shortlist) == len(lines)
        finding = "Nothing in the text answers" if is_absent else "No line was found to answer"
        note = f"{finding} the query, so the summary is of what is closest."
        return QuotedAnswer(answered=False if is_absent else None, note=note)
    # Where no line is sure, the reader is better served by a few more.
    least = LIKELY if best >= SURE else best / 6
    wanted = [at for at in sorted(shares, key=lambda at: -shares[at]) if shares[at] >= least]
    chosen, room = [], max_words
    for at in wanted:
        if (size := count_words(lines[at])) <= room:
            chosen.append(at)
            room -= size
    if wanted[0] not in chosen:
        return QuotedAnswer(note=f"The line that best answers has more than {max_words} words.")
    quoted, left = [lines[at] for at in sorted(chosen)], len(wanted) - len(chosen)
    if best < SURE:
        return QuotedAnswer(quoted, note="These lines come closest, and may not answer the query.")
    note = f"{left} more of the lines that answer did not fit in {max_words} words."
    return QuotedAnswer(quoted, True, note if left else None)


async def line_evidence(
    ctx: Context, question: str, lines: list[str]
) -> dict[int, dict[str, float]]:
    """Returns calibration features for the lines most similar to the question, by index.

    The denoiser reads those lines together, in one pass.
    """
    vectors = await SkillEncoder(ctx).embed([question, *lines])
    cosines: list[float] = (vectors[1:] @ vectors[0]).tolist()
    nearest = heapq.nlargest(READ_TOGETHER, range(len(lines)), key=cosines.__getitem__)
    best, second, *_ = [*(cosines[at] for at in nearest), 0.0, 0.0]
    nearest.sort()
    shares = await mark_lines(ctx, question, [lines[at] for at in nearest]) if lines else []
    # A question that names a code, an id or a time is seldom answered by a line without it.
    asked = {*_FIGURE.findall(question)}
    held = [asked.intersection(_FIGURE.findall(line)) for line in lines]
    return {
        at: {
            "cosine": cosines[at],
            "lead": cosines[at] - (second if cosines[at] == best else best),
            "log-odds": log_odds(share),
            "lacks the figure": float(any(held) and not held[at]),
        }
        for at, share in zip(nearest, shares, strict=True)
    }


def _lines(text: str, kind: Kind) -> list[str]:
    """Splits prose into sentences, and anything else into lines."""
    lines = as_shown(text).split("\n")
    if kind == "prose" and not is_code(text):
        lines = [" ".join(as_shown(sentence.text).split()) for sentence in sentences(text)]
    found = (line.strip() for line in lines if any(map(str.isalnum, line)))
    return [*dict.fromkeys(found)]


async def _shortlist(ctx: Context, lines: list[str], question: str) -> list[int]:
    """Returns the sorted indices of the lines that best match the question's words or meaning."""
    if len(lines) <= SHORTLIST:
        return [*range(len(lines))]
    by_words, distinct = await off_loop(None, lambda: _by_words(lines, question))
    by_meaning = distinct = distinct[:EMBEDDED]
    if len(distinct) > SHORTLIST - len(by_words) and (
        encoder := await ctx.encoder(DEFAULT_EMBEDDER)
    ):
        with suppress(ModelLoadError):
            vectors = await encoder.embed([question, *(lines[at] for at in distinct)])
            by_meaning = [distinct[at] for at in (-vectors[1:] @ vectors[0]).argsort()]
    return sorted([*dict.fromkeys([*by_words, *by_meaning])][:SHORTLIST])


def _by_words(lines: list[str], question: str) -> tuple[list[int], list[int]]:
    """Ranks lines by the question's terms, with rare terms weighing most.

    Returns two lists of indices, best first: the top matches followed by their neighbours, and the
    first line of each group of similar lines.
    """
    asked = set(terms(question))
    held = [asked.intersection(terms(line)) for line in lines]
    counts = Counter(term for own in held for term in own)
    scores = [math.fsum(math.log1p(len(lines) / counts[term]) for term in own) for own in held]
    places = {line: at for at, line in enumerate(lines)}
    firsts = [places[group.first] for group in alike_lines(lines)]
    # Of the lines that match equally well and are alike, the first stands for the others.
    best = heapq.nlargest(20 * BY_WORDS, range(len(lines)), key=scores.__getitem__)
    hits = [
        places[group.first]
        for score, tied in groupby(best, key=scores.__getitem__)
        for group in (alike_lines(lines[at] for at in tied) if score else ())
    ][:BY_WORDS]
    near = (at + step for step in (1, 2, -1) for at in hits)
    around = [*hits, *filter({*firsts}.__contains__, near)]
    return [*dict.fromkeys(around)][: 3 * BY_WORDS], sorted(firsts, key=lambda at: -scores[at])
