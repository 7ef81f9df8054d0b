"""A seeded stream of made-up sub-agent requests, each one different, for benchmarks.load."""

from __future__ import annotations

import json
import random
from collections.abc import Callable
from typing import Any

THINGS = ["invoice", "parcel", "account", "ticket", "report", "backup", "booking", "contract"]
VERBS = ["find", "cancel", "update", "export", "approve", "archive"]
PEOPLE = ["The auditor", "A customer", "The night shift", "Our supplier", "The support team"]
EVENTS = ["rejected", "resent", "could not open", "asked about", "corrected", "paid for"]
REASONS = [
    "the address was out of date",
    "the total did not match the order",
    "a signature was missing",
    "the system was down for maintenance",
    "it had been filed twice",
]

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"{verb}_{thing}",
            "description": f"{verb.capitalize()} one {thing}, given its number.",
            "parameters": {
                "type": "object",
                "properties": {"number": {"type": "integer"}},
                "required": ["number"],
            },
        },
    }
    for verb in VERBS
    for thing in THINGS
]
ROUTES = [{"name": thing, "description": f"Anything about a {thing}."} for thing in THINGS]


def _subject(rng: random.Random) -> str:
    return f"{rng.choice(THINGS)} {rng.randrange(10_000, 100_000)}"


def _sentences(rng: random.Random, count: int) -> list[str]:
    return [
        f"{rng.choice(PEOPLE)} {rng.choice(EVENTS)} {_subject(rng)} because {rng.choice(REASONS)}."
        for _ in range(count)
    ]


def _task(rng: random.Random) -> str:
    return f"Please {rng.choice(VERBS)} {_subject(rng)}."


def _claim(rng: random.Random) -> dict[str, Any]:
    source = _sentences(rng, 5)
    claim = f"{source[2].partition(' because')[0]}, since {rng.choice(REASONS)}."
    return {"claim": claim, "source": " ".join(source)}


def _transcript(rng: random.Random) -> dict[str, Any]:
    messages: list[dict[str, Any]] = [{"role": "user", "content": _task(rng)}]
    for step in range(12):
        arguments = json.dumps({"command": f"cat notes/{_subject(rng).replace(' ', '_')}.txt"})
        function = {"name": "bash", "arguments": arguments}
        call = {"id": f"call_{step}", "type": "function", "function": function}
        output = "\n".join(_sentences(rng, 20))
        messages += [
            {"role": "assistant", "content": _sentences(rng, 1)[0], "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": output},
        ]
    return {"messages": messages, "budget": 2000}


# By kind of request: its share in twentieths, its agent, and its input.
KINDS: dict[str, tuple[int, str, Callable[[random.Random], dict[str, Any]]]] = {
    "router": (5, "router", lambda rng: {"task": _task(rng)}),
    "tool lookup": (4, "tool-lookup", lambda rng: {"query": _task(rng)}),
    "tool lookup with arguments": (
        2,
        "tool-lookup",
        lambda rng: {"query": _task(rng), "fill_arguments": True},
    ),
    "validator, schema": (
        2,
        "validator",
        lambda rng: {"value": rng.random(), "schema": {"type": "number"}},
    ),
    "validator, claim": (2, "validator", _claim),
    "summarizer": (
        4,
        "summarizer",
        lambda rng: {"text": " ".join(_sentences(rng, 8)), "max_words": 25},
    ),
    "compactor": (1, "compactor", _transcript),
}
_MIX = [kind for kind, (share, _, _) in KINDS.items() for _ in range(share)]
ROUND = len(_MIX)


def request(number: int, kind: str | None = None) -> tuple[str, dict[str, Any]]:
    """The agent and input of a numbered request. Every twenty in a row hold the whole mix."""
    round_, place = divmod(number, ROUND)
    _, agent, make = KINDS[kind or random.Random(round_).sample(_MIX, ROUND)[place]]
    return agent, make(random.Random(f"{kind} {number}"))
