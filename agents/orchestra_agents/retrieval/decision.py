"""Asks a model to choose among a few tools or routes, when the encoders are in doubt."""

from __future__ import annotations

import json
from collections.abc import Mapping

from orchestra_agents.cascade import escalate
from orchestra_agents.context import Context, Tier
from orchestra_engine.errors import ModelError
from orchestra_engine.request import JsonSchema, Question, ReadRequest, Request

SHORTLIST = 4
NONE = "none of these"
MAX_OPTION_CHARACTERS = 200


def tier_to_ask(ctx: Context, wanted: bool | None, *, needs_fast: bool) -> Tier | None:
    """Chooses the model that settles a doubtful case, or None if none should be asked.

    The deep model is preferred. The fast one is used only if `wanted`, or if it is needed anyway.
    """
    if wanted is False:
        return None
    if ctx.has_model("deep"):
        return "deep"
    return "fast" if (wanted or needs_fast) and ctx.has_model() else None


async def ask_model(
    ctx: Context, tier: Tier, query: str, noun: str, options: Mapping[str, str], notes: list[str]
) -> dict[str, float] | None:
    """Asks a model to choose among the options, and returns each one's probability.

    The remainder to 1 is the probability that none suits. If the model gives no answer, the result
    is None and any failure is added to `notes`; the caller keeps its own answer.
    """
    labels = {
        name: f"{number}. " + " ".join(f"{name}: {about}".split())[:MAX_OPTION_CHARACTERS]
        for number, (name, about) in enumerate(options.items(), 1)
    }
    question = Question(f"Which {noun} can handle this request?", [*labels.values(), NONE])
    text = f"Request: {query}"
    answer = await escalate(ctx, lambda: _answer(ctx, text, question, tier), notes, tier=tier)
    if answer is None:
        return None
    return {name: answer.value.get(label, 0.0) for name, label in labels.items()}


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
