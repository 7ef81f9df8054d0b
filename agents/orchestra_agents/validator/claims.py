"""The cascade for a claim and its source: exact grounding, an NLI encoder, then reads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar, get_args

import anyio.to_thread

from orchestra_agents.context import Context, Rung, Tier
from orchestra_agents.validator import entailment
from orchestra_agents.validator.entailment import Judgement
from orchestra_agents.validator.grounding import Mention, Source
from orchestra_agents.validator.passages import Passages
from orchestra_agents.validator.reach import is_small, reading_words
from orchestra_agents.validator.types import Reason, Validation
from orchestra_agents.validator.words import is_english, sentences, words

T = TypeVar("T")

INLINE_CHARACTERS = 5000
SENTENCES_AT_ONCE = 8
"""A long claim is read so many sentences at a time, up to the first that fails."""
UNGROUNDED_SCORE = 0.05
"""About the share of supported claims among those that exact grounding refuses."""

# Several claims are often checked against one source.
_source = lru_cache(maxsize=4)(Source)
_passages = lru_cache(maxsize=4)(Passages)


async def off_loop(size: int | None, work: Callable[[], T]) -> T:
    """Work on a text of that size, if known; in a thread where it may hold up other calls."""
    if size is not None and size < INLINE_CHARACTERS:
        return work()
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)


def mention_reason(mention: Mention, place: str = "source") -> Reason:
    return Reason(
        check=mention.kind,
        verdict="fail" if mention.is_certain else "unknown",
        message=f"The {mention.kind} {mention.text!r} is not in the {place}.",
        span=(mention.start, mention.end),
    )


async def ground(claim: str, source: str) -> Validation:
    missing = await off_loop(len(source) + len(claim), lambda: _source(source).ungrounded(claim))
    validation = Validation.of([mention_reason(mention) for mention in missing])
    if validation.verdict == "fail":
        validation.score = UNGROUNDED_SCORE
    return validation


@dataclass(frozen=True)
class ClaimCascade:
    encoder: str
    reads: bool | None

    async def judge(self, ctx: Context, claim: str, source: str) -> Validation:
        grounding = await ground(claim, source)
        if grounding.verdict == "fail":
            return grounding
        with ctx.step("select passages"):
            passages, judgements = await off_loop(
                len(source) + len(claim), lambda: _prepare(claim, source)
            )
        is_readable = is_english(claim) and all(is_english(j.passage.text) for j in judgements)
        encoder = await ctx.encoder(self.encoder) if is_readable and _open(judgements) else None
        if encoder:
            with ctx.step("entailment"):
                while unread := [each for each in _open(judgements) if each.rung == "exact"]:
                    newer = await entailment.infer(encoder, unread[:SENTENCES_AT_ONCE])
                    judgements = _merge(judgements, newer)
        if _open(judgements) and await self._reads_fast(ctx, has_encoder=encoder is not None):
            judgements = await _read(ctx, "fast", passages, judgements)
        if _open(judgements) and self.reads is not False and ctx.has_model("deep"):
            with ctx.fallback("low confidence"):
                judgements = await _read(ctx, "deep", passages, judgements)

        weakest = min(judgements, key=lambda judgement: judgement.score)
        # Once a sentence has failed, those that were never read say nothing.
        told = [j for j in judgements if not encoder or (j.rung, j.verdict) != ("exact", "unknown")]
        reasons = [each.reason() for each in sorted(told, key=lambda each: each.score)]
        validation = Validation(
            verdict=weakest.verdict,
            score=weakest.score,
            reasons=reasons if weakest.verdict == "pass" else reasons + grounding.reasons,
            rung=max((each.rung for each in judgements), key=get_args(Rung).index),
        )
        if any(each.rung == "exact" for each in _open(judgements)):
            cause = (
                "encoders are off or not installed"
                if is_readable
                else "the NLI model reads only English"
            )
            validation.unchecked.append(
                f"Meaning was not checked, only paths, names, numbers and quotes: {cause}. "
                "A hosted or deep model can check it."
            )
        return validation

    async def _reads_fast(self, ctx: Context, has_encoder: bool) -> bool:
        if not ctx.has_model():
            return False
        if self.reads is not None:
            return self.reads
        # A small model's reads are little better than chance; docs/validator.md has the figures.
        return not has_encoder and not is_small(await ctx.capabilities())


def _prepare(claim: str, source: str) -> tuple[Passages, list[Judgement]]:
    passages = _passages(source)
    judgements = []
    for sentence in sentences(claim):
        if not words(sentence.text):
            continue
        passage = passages.select(sentence.text, entailment.PASSAGE_WORDS)
        # Until something better is known, the words that the source lacks lean the score.
        score = 0.6 - 0.24 * passages.novelty(sentence.text)
        if original := passages.verbatim(sentence.text):
            passage, score = replace(passage, closest=original), 1.0
        judgements.append(Judgement(sentence=sentence, passage=passage, score=score))
    return passages, judgements


def _open(judgements: list[Judgement]) -> list[Judgement]:
    """The sentences that are worth another rung: none, once one has failed."""
    if any(judgement.verdict == "fail" for judgement in judgements):
        return []
    return [judgement for judgement in judgements if judgement.verdict == "unknown"]


def _merge(judgements: list[Judgement], newer: list[Judgement]) -> list[Judgement]:
    return list({each.sentence: each for each in [*judgements, *newer]}.values())


async def _read(
    ctx: Context, tier: Tier, passages: Passages, judgements: list[Judgement]
) -> list[Judgement]:
    capabilities = await ctx.capabilities(tier)
    if not capabilities.reads:
        return judgements
    size = reading_words(capabilities)
    reads = [entailment.read(ctx, tier, passages, each, size) for each in _open(judgements)]
    return _merge(judgements, list(await ctx.gather(*reads)))
