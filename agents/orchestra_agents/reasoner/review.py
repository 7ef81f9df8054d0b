"""Checks a lead agent's answer against what it was told and what its tools returned."""

from __future__ import annotations

from collections.abc import Sequence

import anyio.to_thread

from orchestra_agents.coding.activity import read_events
from orchestra_agents.coding.transcripts import Transcript, load_transcript
from orchestra_agents.context import Context
from orchestra_agents.declared.escalation import grounded
from orchestra_agents.reasoner.finding import FIND_TOOLS
from orchestra_agents.reasoner.loop import RECALL
from orchestra_agents.validator import Validation, Validator, ValidatorInput
from orchestra_agents.validator.types import MAX_CLAIM_CHARACTERS, MAX_SOURCE_CHARACTERS
from orchestra_engine.request import Message


async def supported(ctx: Context, messages: Sequence[Message], value: object) -> Validation:
    """Checks an answer against the conversation's tool calls.

    Claims of edits and test runs are checked against the calls, and everything else against their
    results.
    """
    transcript, has_worked = await anyio.to_thread.run_sync(_read, messages)
    if not any(step.calls for step in transcript.steps):
        return _unchecked("No tool was called, so there is nothing to check the answer against.")
    if isinstance(value, str) and len(value) > MAX_CLAIM_CHARACTERS:
        return _unchecked(f"The answer is over the limit of {MAX_CLAIM_CHARACTERS:,} characters.")
    if has_worked and isinstance(value, str):
        return await ctx.run(Validator(), ValidatorInput(claim=value, transcript=list(messages)))
    # The model's own words are no evidence, and `recall` may return just those.
    told = [turn.said for turn in transcript.turns if turn.role != "agent"]
    results = [
        call.output
        for step in transcript.steps
        for call in step.calls
        if call.name not in (FIND_TOOLS, RECALL)
    ]
    source = "\n\n".join([*told, *results])[-MAX_SOURCE_CHARACTERS:]
    return await grounded(ctx, source, value, author="deep" if ctx.has_model("deep") else "fast")


def _read(messages: Sequence[Message]) -> tuple[Transcript, bool]:
    transcript = load_transcript(list(messages))
    events = read_events(transcript.turns)
    return transcript, any(event.changes or event.reports for event in events)


def _unchecked(why: str) -> Validation:
    return Validation(verdict="unknown", score=0.5, unchecked=[why])
