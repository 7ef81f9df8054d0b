"""Asks a multiple-choice question of a server that offers only chat."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from string import ascii_uppercase

from orchestra_engine.hosted.wire import Candidate
from orchestra_engine.request import JsonSchema, Message, Question, ReadRequest, Request

LOGPROBS = {"logprobs": True, "top_logprobs": 20}
_DECORATION = " \n*`\"'."
_MIN_MASS = 0.05
"""With less probability than this on the options, the model was about to say something else."""


def first_token_request(read: ReadRequest, question: Question) -> Request:
    labels = _labels(question)
    if labels == list(question.options):
        ask = f"Answer with one word: {' or '.join(labels)}."
    else:
        listed = "\n".join(f"{a}. {b}" for a, b in zip(labels, question.options, strict=True))
        ask = f"{listed}\nAnswer with the letter alone."
    messages = _messages(read, question, ask)
    return Request(messages=messages, max_tokens=1, traceparent=read.traceparent, whole=True)


def probabilities(question: Question, candidates: Sequence[Candidate]) -> dict[str, float] | None:
    options = dict(zip(map(str.lower, _labels(question)), question.options, strict=True))
    mass = dict.fromkeys(question.options, 0.0)
    for candidate in candidates:
        option = options.get(candidate.token.strip(" \n.*()").lower())
        if option is not None and candidate.logprob is not None:
            mass[option] += math.exp(min(candidate.logprob, 0))
    total = sum(mass.values())
    return {option: p / total for option, p in mass.items()} if total >= _MIN_MASS else None


def choice_request(read: ReadRequest, question: Question) -> Request:
    options = json.dumps(list(question.options), ensure_ascii=False)
    schema = {
        "type": "object",
        "properties": {"answer": {"type": "string", "enum": list(question.options)}},
        "required": ["answer"],
        "additionalProperties": False,
    }
    return Request(
        messages=_messages(read, question, f'Reply as JSON, with "answer" one of {options}.'),
        format=JsonSchema(schema),
        max_tokens=64 + max(len(option.encode()) for option in question.options),
        traceparent=read.traceparent,
        whole=True,
    )


def chosen(question: Question, text: str) -> dict[str, float] | None:
    """Returns probability 1 for the option that the reply names, and 0 for the others.

    The reply must be the option, or open with it as a sentence or clause of its own. Returns None
    unless exactly one option matches.
    """
    try:
        answer = json.loads(text[text.index("{") : text.rindex("}") + 1]).get("answer")
    except ValueError:
        answer = text
    if isinstance(answer, bool):
        answer = "yes" if answer else "no"
    named = [option for option in question.options if option == answer]
    if not named and isinstance(answer, str):
        said = answer.strip(_DECORATION).casefold()
        opening = re.split(r"[.,:;!](?:\s|$)|\n|\*\*", said)[0]
        named = [o for o in question.options if o.strip(_DECORATION).casefold() in (said, opening)]
    if len(named) != 1:
        return None
    return {option: float(option in named) for option in question.options}


def _labels(question: Question) -> list[str]:
    """Returns a one-token label for each option: yes and no as they are, or else letters."""
    if sorted(option.lower() for option in question.options) == ["no", "yes"]:
        return list(question.options)
    return list(ascii_uppercase[: len(question.options)])


def _messages(read: ReadRequest, question: Question, ask: str) -> list[Message]:
    # The text comes first, so that a server's prefix cache serves the other questions.
    return [{"role": "user", "content": f"{read.text}\n\n{question.text}\n{ask}"}]
