"""A transcript beside its compaction, turn by turn, for the playground."""

from __future__ import annotations

import json
from difflib import SequenceMatcher
from typing import Any

from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.coding.transcripts.turns import Turn
from orchestra_agents.compactor import CompactorOutput

MOST_CHARACTERS = 6000


def side_by_side(data: bytes, result: CompactorOutput) -> dict[str, Any]:
    """Each row has the turns of either side that answer to each other."""
    before, after = load_transcript(data).turns, load_transcript(result.request).turns
    matcher = SequenceMatcher(None, [*map(_identity, before)], [*map(_identity, after)], False)
    rows = []
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        old = [_card(turn, result) for turn in before[old_start:old_end]]
        new = [_card(turn) for turn in after[new_start:new_end]]
        if change != "equal":
            rows.append({"before": old, "after": new})
            continue
        for first, second in zip(old, new, strict=True):
            rows.append({"before": [first], "after": [second | {"number": first["number"]}]})
    return {
        "tokens_before": result.tokens_before,
        "tokens_after": result.tokens_after,
        "warnings": result.warnings,
        "rows": rows,
        # As text, since a browser would round long numbers.
        "result": json.dumps(result.request, indent=2),
    }


def _identity(turn: Turn) -> tuple[str, ...]:
    return (turn.role, *([call.id for call in turn.calls if call.source] or [turn.said]))


def _card(turn: Turn, result: CompactorOutput | None = None) -> dict[str, Any]:
    parts = [turn.said]
    for call in turn.calls:
        parts += [f"{call.name}({call.source})" if call.source else "", call.output]
    text = "\n".join(filter(None, parts))
    number = turn.number if result and turn.role == "agent" else None
    return {
        "role": turn.role,
        "number": number,
        "fate": result.fates.get(number, "kept") if result and number else None,
        "text": text[:MOST_CHARACTERS],
        "more": max(len(text) - MOST_CHARACTERS, 0),
    }
