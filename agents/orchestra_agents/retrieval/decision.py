"""How sure an answer is, and the rungs that ask a model when it is in doubt."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from orchestra_agents.context import Context, Tier
from orchestra_engine.errors import InputError, ModelError, ModelLoadError
from orchestra_engine.request import JsonSchema, Question, ReadRequest, Request

CALIBRATION_FILE = Path(__file__).with_name("calibration.json")
"""Logistic weights, written by `python -m benchmarks.eval.fit`."""
SHORTLIST = 4
NONE = "none of these"
MAX_OPTION_CHARACTERS = 200


def probability(model: str, features: Mapping[str, float]) -> float:
    weights = _calibration()[model]
    logit = weights["bias"] + sum(weights[name] * value for name, value in features.items())
    return (1 + math.tanh(logit / 2)) / 2


@cache
def _calibration() -> dict[str, dict[str, float]]:
    return dict(json.loads(CALIBRATION_FILE.read_bytes()))


@dataclass(frozen=True)
class Opinion:
    tier: Tier
    probabilities: dict[str, float]
    """By name. What they leave of 1 is the chance that none suits."""

    @property
    def best(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)


async def ask_model(
    ctx: Context, query: str, noun: str, options: Mapping[str, str], *, fast: bool, notes: list[str]
) -> Opinion | None:
    """Which of the described options suits: by the deep model, or else, if `fast`, the fast one.

    Without an answer, the reason is added to `notes`, and the caller keeps its own.
    """
    tier: Tier = "deep" if ctx.has_model("deep") else "fast"
    if tier == "fast" and not (fast and ctx.has_model()):
        return None
    labels = {
        name: f"{number}. " + " ".join(f"{name}: {about}".split())[:MAX_OPTION_CHARACTERS]
        for number, (name, about) in enumerate(options.items(), 1)
    }
    question = Question(f"Which {noun} can handle this request?", [*labels.values(), NONE])
    try:
        with ctx.fallback("low confidence") if tier == "deep" else nullcontext():
            answer = await _answer(ctx, f"Request: {query}", question, tier)
    except ModelLoadError:
        raise
    except (ModelError, InputError) as error:
        notes.append(f"The {tier} model could not be asked. {error}")
        return None
    return Opinion(tier, {name: answer.get(label, 0.0) for name, label in labels.items()})


async def _answer(ctx: Context, text: str, question: Question, tier: Tier) -> Mapping[str, float]:
    if (await ctx.capabilities(tier)).reads:
        reading = await ctx.read(ReadRequest(text=text, questions=[question]), tier=tier)
        return reading.answers[0]
    schema = {
        "type": "object",
        "properties": {"answer": {"enum": list(question.options)}},
        "required": ["answer"],
        "additionalProperties": False,
    }
    content = "\n".join([text, question.text, *question.options])
    request = Request(messages=[{"role": "user", "content": content}], format=JsonSchema(schema))
    reply = await ctx.complete(request, tier=tier)
    try:
        return {question.options[question.options.index(json.loads(reply.text)["answer"])]: 1.0}
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError("Its reply named none of the options.") from error
