"""Puts a selection together as messages: the header, the kept steps, and a marker for each gap."""

from __future__ import annotations

from collections.abc import Sequence

from orchestra_agents.compactor.history import Gap, History
from orchestra_agents.compactor.passages import GAP, excerpt
from orchestra_agents.compactor.selection import Selection
from orchestra_agents.transcripts import Turn
from orchestra_engine.request import Message


def assemble(
    history: History, selection: Selection, header: str, keeps_thinking: bool
) -> list[Message]:
    """The pieces of the compacted conversation. `keeps_thinking` is for the latest step."""
    dialect, steps = history.transcript.dialect, history.steps
    pieces: list[Message] = []
    lead, gap = [header], None
    lost_reasoning = False
    has_begun = False
    for entry in history.entries:
        is_step = isinstance(entry, Turn) and entry.role == "agent"
        has_begun |= is_step or isinstance(entry, Gap)
        kept = []
        if isinstance(entry, Turn) and not is_step:
            kept, lost_reasoning = entry.messages, False
        elif isinstance(entry, Turn) and entry in selection.steps:
            kept = shortened(entry, selection)
            if not (entry is steps[-1] and keeps_thinking):
                kept = dialect.unbound(kept)
            if lost_reasoning:
                kept = _without_server_ids(kept)
        if is_step and isinstance(entry, Turn) and _has_reasoning(entry.messages):
            lost_reasoning = not kept
        if not kept:
            lost = entry if isinstance(entry, Gap) else Gap(entry.number, entry.number)
            gap = Gap((gap or lost).first, lost.last)
            continue
        if has_begun and (lead or gap):
            text = "\n\n".join([*lead, str(gap)] if gap else lead)
            # The latest step stays as it was; so its thinking, if kept, still opens the message.
            is_free = is_step and dialect.role(kept[0]) == "assistant"
            if is_free and (entry is not steps[-1] or dialect.unbound(kept) != kept):
                kept = dialect.with_lead(kept, text)
            else:
                pieces.append({"role": "assistant", "content": text})
            lead, gap = [], None
        pieces += kept
    if gap:
        pieces.append({"role": "assistant", "content": "\n\n".join([*lead, str(gap)])})
    return pieces


def shortened(step: Turn, selection: Selection) -> list[Message]:
    passages = selection.passages[step]
    edits = {passage.text: excerpt(passage, selection.lines[passage]) for passage in passages}
    cut = [p for p in passages if edits[p.text] != p.text.value and GAP.search(edits[p.text])]
    if cut:
        named = next((passage for passage in cut if passage.text.kind == "result"), cut[0])
        edits[named.text] = excerpt(named, selection.lines[named], recall=step.number)
    return step.rewritten(edits)


def _has_reasoning(pieces: Sequence[Message]) -> bool:
    return any(piece.get("type") == "reasoning" for piece in pieces)


def _without_server_ids(pieces: Sequence[Message]) -> list[Message]:
    """The Responses API refuses an item's id once the reasoning that it came after is gone."""
    own = next((i for i, piece in enumerate(pieces) if _has_reasoning([piece])), len(pieces))
    return [
        {key: value for key, value in piece.items() if key != "id"}
        if index < own and ("call_id" in piece or "role" in piece)
        else piece
        for index, piece in enumerate(pieces)
    ]
