"""Whether an excerpt supports a sentence, by an NLI encoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestra_agents.calibration import probability
from orchestra_engine.errors import InputError
from orchestra_engine.protocols import Encoder

DEFAULT_ENCODER = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
EXCERPT_WORDS = 150
SENTENCE_CHARACTERS = 1000
"""A longer sentence may not fit in the encoder beside its excerpt, so it cannot pass there."""

DOUBTFUL_SCORE = 0.65


@dataclass(frozen=True)
class Support:
    probability: float
    is_contradicted: bool


async def support(encoder: Encoder, pairs: Sequence[tuple[str, str]]) -> list[Support]:
    """Scores, for each (excerpt, sentence) pair, how well the excerpt supports the sentence."""
    rows = await encoder.score(pairs)
    if not {"entailment", "neutral", "contradiction"} <= rows[0].keys():
        raise InputError(
            f"The encoder {encoder.name!r} has the labels {', '.join(rows[0])}. Choose an NLI "
            "model, whose labels are entailment, neutral and contradiction."
        )
    return [
        Support(
            min(_probability(logits), 1.0 if len(sentence) <= SENTENCE_CHARACTERS else 0.5),
            max(logits, key=logits.__getitem__) == "contradiction",
        )
        for (_, sentence), logits in zip(pairs, rows, strict=True)
    ]


def _probability(logits: Mapping[str, float]) -> float:
    over_contradiction = logits["entailment"] - logits["contradiction"]
    over_neutral = logits["entailment"] - logits["neutral"]
    # The first weight is fitted on the tuning rows of SummEdits and WiCE. The second is set: those
    # rows are mostly small edits, and a free fit lets plain inventions pass.
    features = {"over contradiction": over_contradiction, "under neutral": min(0, over_neutral)}
    score = probability("entailment", features)
    return score if over_neutral > 0 else min(score, DOUBTFUL_SCORE)
