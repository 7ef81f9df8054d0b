"""Compacts a live conversation to its target, with the slow part prepared ahead of time."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestra_agents.coding.compaction.header.entries import Note
from orchestra_agents.coding.compaction.header.text import RECALL_HINT
from orchestra_agents.coding.compaction.pipeline import (
    CompactionPipeline,
    all_pieces,
    transcript_tokens,
)
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.compaction.types import BudgetError, CompactorOutput
from orchestra_agents.coding.session.request import ModelRequest
from orchestra_agents.coding.transcripts import Transcript, Turn, load_transcript
from orchestra_agents.coding.transcripts.grouping import step_of

_PREPARED_SHARES = (0.75, 0.35)
"""The sizes that are prepared, as shares of the room under the target.

The step that crosses the trigger must fit beside one of them.
"""


@dataclass
class PreparedCompaction:
    """Compactions of a conversation so far, which leave room for the steps that are to come."""

    source: list[bytes]
    """The digests of the message pieces that were compacted."""
    results: list[tuple[CompactorOutput, list[Turn]]]
    """The compactions, largest first, each with its messages parsed into turns."""
    notes: Sequence[Note]


def prepare(
    transcript: Transcript,
    target: int,
    counter: TokenCounter,
    *,
    notes: Sequence[Note] = (),
    recall_hint: str = RECALL_HINT,
) -> PreparedCompaction:
    """Does the slow part of `compact_to_target` ahead of time.

    `transcript` can be any earlier request of the same conversation.
    """
    work = CompactionPipeline(transcript, counter, recall_hint=recall_hint, is_final=False)
    is_open = not work.steps or work.steps[-1].is_pending
    room = 0 if is_open else target - work.minimum
    budgets = [work.minimum + int(share * room) for share in _PREPARED_SHARES if room > 0]
    results = [work.run(budget, notes) for budget in budgets if budget < work.tokens_before]
    source = _digests(transcript)
    return PreparedCompaction(
        source, [(result, _turns(result, transcript)) for result in results], notes
    )


def reused(result: CompactorOutput, transcript: Transcript) -> PreparedCompaction:
    """Turns a compaction that came too late for its request into a prepared one for the next."""
    return PreparedCompaction(_digests(transcript), [(result, _turns(result, transcript))], ())


def compact_to_target(
    transcript: Transcript,
    trigger: int,
    target: int,
    counter: TokenCounter,
    *,
    keep_thinking: bool = False,
    recall_hint: str = RECALL_HINT,
    prepared: PreparedCompaction | None = None,
) -> CompactorOutput:
    """Compacts to `target`, and raises only if what must be kept is over the `trigger` itself.

    What was `prepared` is used if the transcript continues it with whole turns.
    """
    size, first = transcript_tokens(transcript, counter), None
    newer = _newer_turns(transcript, prepared.source) if prepared else None
    if prepared and newer:
        whole = transcript
        for first, turns in prepared.results:
            transcript = _joined(whole, turns, newer, keep_thinking)
            if transcript_tokens(transcript, counter) <= target:
                added = sum(turn.role == "agent" for turn in newer)
                return _extended(first, transcript, added, size, counter)
    work = CompactionPipeline(transcript, counter, keep_thinking, recall_hint)
    if work.minimum > trigger:
        raise BudgetError(trigger, work.minimum)
    budget = target if work.minimum <= target else work.minimum + (trigger - work.minimum) // 3
    result = work.run(budget, prepared.notes if prepared and newer is not None else ())
    if budget > target:
        result.warnings.append(f"What must be kept is over the target, so {budget} was the budget.")
    if first:
        lost = {step: fate for step, fate in result.fates.items() if fate != "kept"}
        result.fates = result.fates | first.fates | lost
        result.omitted |= first.omitted
        result.tokens_before, result.rung = size, first.rung
    return result


def _digests(transcript: Transcript) -> list[bytes]:
    return ModelRequest(transcript.dialect, all_pieces(transcript)).digests


def _turns(result: CompactorOutput, source: Transcript) -> list[Turn]:
    """Parses a compaction's messages into turns.

    `source` already settled which user messages the person wrote, so that is not guessed again.
    """
    is_text_mode = any(not call.source for step in source.steps for call in step.calls)
    request = source.document(result.messages)
    turns = load_transcript(request, reads_logs=False).turns
    if is_text_mode or sum(t.role == "person" for t in turns) == _people(source):
        return turns
    return load_transcript(request, user_turns="person", reads_logs=False).turns


def _people(transcript: Transcript) -> int:
    return sum(turn.role == "person" for turn in transcript.turns)


def _newer_turns(transcript: Transcript, source: list[bytes]) -> list[Turn] | None:
    """Returns the turns that follow the pieces whose digests are `source`.

    Returns None unless the transcript begins with those pieces, and a turn ends where they do.
    """
    count, turns = 0, iter(transcript.turns)
    for turn in turns:
        if (count := count + len(turn.messages)) >= len(source):
            break
    is_known = count == len(source) and _digests(transcript)[:count] == source
    return list(turns) if is_known else None


def _joined(
    whole: Transcript, earlier: Sequence[Turn], newer: Sequence[Turn], keep_thinking: bool
) -> Transcript:
    dialect, turns = whole.dialect, list(earlier)
    latest = next((turn for turn in reversed(newer) if turn.role == "agent"), None)
    keeps = keep_thinking or (latest is not None and latest.is_pending)
    for turn in newer:
        is_bound = turn.role == "agent" and whole.binds_thinking and not (keeps and turn is latest)
        if is_bound and (pieces := dialect.without_signed_thinking(turn.messages)) != turn.messages:
            turn = step_of(pieces, dialect)
        turns += [turn] if turn.messages else []
    messages = dialect.join([piece for turn in turns for piece in turn.messages])
    joined = replace(whole, messages=messages, turns=turns)
    joined.binds_thinking = whole.binds_thinking
    return joined


def _extended(
    first: CompactorOutput, joined: Transcript, added: int, size: int, counter: TokenCounter
) -> CompactorOutput:
    numbers = range(max(first.fates) + 1, max(first.fates) + 1 + added)
    body = joined.body and {k: v for k, v in joined.body.items() if k != joined.dialect.key}
    facts = {
        "messages": copy.deepcopy(joined.messages),
        "body": copy.deepcopy(body),
        "tokens_before": size,
        "tokens_after": transcript_tokens(joined, counter),
        "fates": first.fates | dict.fromkeys(numbers, "kept"),
        "warnings": list(first.warnings),
    }
    return first.model_copy(update=facts)
