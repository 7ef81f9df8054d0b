"""Whether a passage supports a sentence: by an NLI encoder, or by a read on a model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from orchestra_agents.context import Context, Rung, Tier
from orchestra_agents.validator.passages import Passage, Passages
from orchestra_agents.validator.types import Reason, Verdict
from orchestra_agents.validator.words import Span
from orchestra_engine.errors import InputError
from orchestra_engine.protocols import Encoder
from orchestra_engine.request import Question, ReadRequest

DEFAULT_ENCODER = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
PASSAGE_WORDS = 150
SENTENCE_CHARACTERS = 1000
"""A longer sentence may not fit in the encoder beside its passage, so it cannot pass there."""
PASS_FROM = 0.7
FAIL_BELOW = 0.35

# A logistic fit on the tuning rows of SummEdits and WiCE, with both labels weighted equally.
CONTRADICTION_WEIGHT = 0.226
# Set, not fitted: those rows are mostly small edits, and a free fit lets plain inventions pass.
NEUTRAL_WEIGHT = 0.25
DOUBTFUL_SCORE = 0.65


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """What is known of one sentence of a claim."""

    sentence: Span
    passage: Passage
    score: float = 0.5
    rung: Rung = "exact"
    is_contradicted: bool = False

    @property
    def verdict(self) -> Verdict:
        if self.score >= PASS_FROM:
            return "pass"
        return "fail" if self.score < FAIL_BELOW else "unknown"

    def reason(self) -> Reason:
        finding = {
            "pass": "The source supports",
            "fail": "The source contradicts"
            if self.is_contradicted
            else "The source does not support",
            "unknown": "It is not clear that the source supports",
        }[self.verdict]
        closest = self.passage.closest
        return Reason(
            check="entailment",
            verdict=self.verdict,
            message=f"{finding}: {self.sentence.text}",
            span=(self.sentence.start, self.sentence.end),
            evidence=closest.text if closest else None,
            evidence_span=(closest.start, closest.end) if closest else None,
        )


async def infer(encoder: Encoder, judgements: list[Judgement]) -> list[Judgement]:
    rows = await encoder.score([(each.passage.text, each.sentence.text) for each in judgements])
    if not {"entailment", "neutral", "contradiction"} <= rows[0].keys():
        raise InputError(
            f"The encoder {encoder.name!r} has the labels {', '.join(rows[0])}. Choose an NLI "
            "model, whose labels are entailment, neutral and contradiction."
        )
    return [
        replace(
            judgement,
            score=min(probability(logits), _ceiling(judgement.sentence)),
            rung="encoder",
            is_contradicted=max(logits, key=logits.__getitem__) == "contradiction",
        )
        for judgement, logits in zip(judgements, rows, strict=True)
    ]


def probability(logits: Mapping[str, float]) -> float:
    over_contradiction = logits["entailment"] - logits["contradiction"]
    over_neutral = logits["entailment"] - logits["neutral"]
    odds = CONTRADICTION_WEIGHT * over_contradiction + NEUTRAL_WEIGHT * min(0, over_neutral)
    score = (1 + math.tanh(odds / 2)) / 2
    return score if over_neutral > 0 else min(score, DOUBTFUL_SCORE)


def _ceiling(sentence: Span) -> float:
    return 1.0 if len(sentence.text) <= SENTENCE_CHARACTERS else 0.5


async def read(
    ctx: Context, tier: Tier, passages: Passages, judgement: Judgement, max_words: int
) -> Judgement:
    sentence = judgement.sentence.text
    question = Question(f"Statement: {sentence}\nDoes the text support all of this statement?")
    text = passages.select(sentence, max_words).text
    reading = await ctx.read(ReadRequest(text=text, questions=[question]), tier=tier)
    return replace(judgement, score=reading.answers[0]["yes"], rung=tier, is_contradicted=False)
