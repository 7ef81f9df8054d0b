"""Checks a claim against its source: exact matching, then an NLI encoder, then a model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import get_args

from orchestra_agents.cascade import escalate
from orchestra_agents.context import Context, Rung, Tier, max_input_words, off_loop
from orchestra_agents.text.entailment import DOUBTFUL_SCORE, EXCERPT_WORDS, support
from orchestra_agents.text.excerpts import Excerpt, Excerpts
from orchestra_agents.text.grounding import Source
from orchestra_agents.text.words import Span, is_english, sentences, words
from orchestra_agents.validator.premises import in_words, with_other_bound
from orchestra_agents.validator.types import Reason, Validation, Verdict
from orchestra_engine.protocols import Encoder
from orchestra_engine.request import Question, ReadRequest

PASS_FROM = 0.7
FAIL_BELOW = 0.35
SENTENCES_AT_ONCE = 8
"""A long claim is scored in batches of this many sentences, until one fails."""
UNGROUNDED_SCORE = 0.05
"""About the share of supported claims among those that exact grounding refuses."""

# Several claims are often checked against one source.
_source = lru_cache(maxsize=4)(Source)
_excerpts = lru_cache(maxsize=4)(Excerpts)


@dataclass(frozen=True, kw_only=True)
class _Finding:
    """What is known of one sentence of a claim."""

    sentence: Span
    excerpt: Excerpt
    score: float = 0.5
    rung: Rung = "exact"
    is_contradicted: bool = False

    @property
    def verdict(self) -> Verdict:
        if self.score >= PASS_FROM:
            return "pass"
        return "fail" if self.score < FAIL_BELOW else "unknown"

    def reason(self) -> Reason:
        opening = {
            "pass": "The source supports",
            "fail": "The source contradicts"
            if self.is_contradicted
            else "The source does not support",
            "unknown": "It is not clear that the source supports",
        }[self.verdict]
        closest = self.excerpt.closest
        return Reason(
            check="entailment",
            verdict=self.verdict,
            message=f"{opening}: {self.sentence.text}",
            span=(self.sentence.start, self.sentence.end),
            evidence=closest.text if closest else None,
            evidence_span=(closest.start, closest.end) if closest else None,
        )


async def ground(claim: str, source: str) -> Validation:
    missing = await off_loop(len(source) + len(claim), lambda: _source(source).ungrounded(claim))
    validation = Validation.of([Reason.missing(mention) for mention in missing])
    if validation.verdict == "fail":
        validation.score = UNGROUNDED_SCORE
    return validation


@dataclass(frozen=True)
class ClaimCascade:
    encoder: str
    reads: bool | None

    async def judge(self, ctx: Context, claim: str, source: str) -> Validation:
        grounding, unchecked = await ground(claim, source), list[str]()
        # No courtesy excuses a missing path, number or quote.
        is_invented = any(r.verdict == "fail" and r.check != "name" for r in grounding.reasons)
        if not is_invented and is_english(claim):
            from orchestra_agents.validator import courtesies  # slow to import

            if found := await courtesies.find(ctx, claim, unchecked):
                claim = courtesies.without(claim, found)
                unchecked += [f"Skipped as a courtesy: {each.text}" for each in found]
                grounding = await ground(claim, source)
        if not words(claim):
            message = "The claim holds only courtesies, so there is nothing to check."
            grounding = Validation.of([Reason(check="input", verdict="unknown", message=message)])
            grounding.rung = "encoder"
        if grounding.verdict == "fail" or not words(claim):
            grounding.unchecked = unchecked
            return grounding
        return await self._judge_meaning(ctx, claim, source, grounding, unchecked)

    async def _judge_meaning(
        self, ctx: Context, claim: str, source: str, grounding: Validation, unchecked: list[str]
    ) -> Validation:
        with ctx.step("select passages"):
            excerpts, findings = await off_loop(
                len(source) + len(claim), lambda: _prepare(claim, source)
            )
        is_readable = is_english(claim) and all(is_english(j.excerpt.text) for j in findings)
        encoder = await ctx.encoder(self.encoder) if is_readable and _undecided(findings) else None
        if encoder:
            with ctx.step("entailment"):
                while unread := [each for each in _undecided(findings) if each.rung == "exact"]:
                    newer = await _infer(encoder, unread[:SENTENCES_AT_ONCE])
                    findings = _merge(findings, newer)
        tiers: list[Tier] = ["deep"] if self.reads is not False else []
        if _undecided(findings) and await self._reads_fast(ctx, has_encoder=encoder is not None):
            tiers.insert(0, "fast")
        for tier in tiers:
            ask = partial(_read, ctx, tier, excerpts, _undecided(findings))
            if _undecided(findings) and (answer := await escalate(ctx, ask, unchecked, tier=tier)):
                findings = _merge(findings, answer.value)

        weakest = min(findings, key=lambda finding: finding.score)
        # Once a sentence has failed, those that were never read say nothing.
        told = [j for j in findings if not encoder or (j.rung, j.verdict) != ("exact", "unknown")]
        reasons = [each.reason() for each in sorted(told, key=lambda each: each.score)]
        validation = Validation(
            verdict=weakest.verdict,
            score=weakest.score,
            reasons=reasons if weakest.verdict == "pass" else reasons + grounding.reasons,
            rung=max((each.rung for each in findings), key=get_args(Rung).index),
            unchecked=unchecked,
        )
        if any(each.rung == "exact" for each in _undecided(findings)):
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
        # A small model's reads are little better than chance.
        return not has_encoder and not await ctx.is_small()


def _prepare(claim: str, source: str) -> tuple[Excerpts, list[_Finding]]:
    excerpts = _excerpts(source)
    findings = []
    for sentence in sentences(claim):
        if not words(sentence.text):
            continue
        excerpt = excerpts.select(sentence.text, EXCERPT_WORDS)
        # The initial score falls with the share of the sentence's terms that the source lacks.
        score = 0.6 - 0.24 * excerpts.novelty(sentence.text)
        if original := excerpts.verbatim(sentence.text):
            excerpt, score = replace(excerpt, closest=original), 1.0
        findings.append(_Finding(sentence=sentence, excerpt=excerpt, score=score))
    return excerpts, findings


def _undecided(findings: list[_Finding]) -> list[_Finding]:
    """Returns the undecided sentences for the next rung, or none once any sentence has failed."""
    if any(finding.verdict == "fail" for finding in findings):
        return []
    return [finding for finding in findings if finding.verdict == "unknown"]


def _merge(findings: list[_Finding], newer: list[_Finding]) -> list[_Finding]:
    return list({each.sentence: each for each in [*findings, *newer]}.values())


async def _infer(encoder: Encoder, findings: list[_Finding]) -> list[_Finding]:
    pairs = [(in_words(f.excerpt.text, f.sentence.text), f.sentence.text) for f in findings]
    judged = []
    for each, pair, answer in zip(findings, pairs, await support(encoder, pairs), strict=True):
        score = answer.probability
        if score >= PASS_FROM and (narrowed := with_other_bound(*pair)):
            [other] = await support(encoder, [(narrowed, each.sentence.text)])
            score = score if other.probability >= PASS_FROM else DOUBTFUL_SCORE
        judged.append(
            replace(each, score=score, rung="encoder", is_contradicted=answer.is_contradicted)
        )
    return judged


async def _read(
    ctx: Context, tier: Tier, excerpts: Excerpts, findings: list[_Finding]
) -> list[_Finding]:
    capabilities = await ctx.capabilities(tier)
    if not capabilities.reads:
        return []

    async def read(finding: _Finding) -> _Finding:
        sentence = finding.sentence.text
        question = Question(f"Statement: {sentence}\nDoes the text support all of this statement?")
        text = excerpts.select(sentence, max_input_words(capabilities)).text
        reading = await ctx.read(ReadRequest(text=text, questions=[question]), tier=tier)
        return replace(finding, score=reading.answers[0]["yes"], rung=tier, is_contradicted=False)

    return list(await ctx.gather(*map(read, findings)))
