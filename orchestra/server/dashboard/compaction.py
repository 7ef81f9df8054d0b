"""Converts transcripts to cards for display, and aligns a transcript with its compaction."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from orchestra_agents.coding.compaction.header.text import parse_header
from orchestra_agents.coding.compaction.read.history import Gap, read_history
from orchestra_agents.coding.transcripts import Transcript, Turn, load_transcript
from orchestra_agents.compactor import CompactorOutput

Card = dict[str, Any]
"""One entry of a transcript, as the dashboard shows it.

Its `role` is `system`, `person`, `summary`, `agent` (with its `number`), or `gap` (with the `first`
and `last` of the steps that are gone).
"""


def cards_of(transcript: Transcript) -> list[Card]:
    """Converts a transcript to cards. Steps keep the numbers they had before any compaction."""
    history = read_history(transcript)
    cards = [_card(entry) for entry in history.entries]
    for card in cards:
        if card.get("number") in history.shortened:
            card["fate"] = "cut"
    lead = next((text.value for step in transcript.steps[:1] for text in step.texts), "")
    if header := parse_header(lead):
        at = next((i for i, c in enumerate(cards) if c["role"] in ("agent", "gap")), len(cards))
        cards.insert(at, {"role": "summary", "text": lead.removesuffix(header[1]).strip()})
    return cards


def side_by_side(data: bytes, result: CompactorOutput) -> dict[str, Any]:
    """Rows of cards, each pairing part of the transcript with what the compaction made of it."""
    before = cards_of(load_transcript(data))
    after = cards_of(load_transcript(result.request))
    kept_texts = {card["number"]: card["text"] for card in after if card["role"] == "agent"}
    for card in before:
        if card["role"] == "agent":
            number = card["number"]
            # A step that was cut down to its marker has lost as much as one that was dropped.
            is_gone = kept_texts.get(number, "").strip() == f"[... recall {number}]"
            card["fate"] = "dropped" if is_gone else result.fates.get(number, "kept")
    fates = {card["number"]: card["fate"] for card in before if card["role"] == "agent"}
    for card in after:
        if card["role"] == "agent":
            card["fate"] = fates.get(card["number"])
    return {
        "tokens_before": result.tokens_before,
        "tokens_after": result.tokens_after,
        "warnings": result.warnings,
        "rows": _aligned(before, after),
        # As text, since a browser would round long numbers.
        "result": json.dumps(result.request, indent=2),
    }


def _aligned(before: list[Card], after: list[Card]) -> list[dict[str, list[Card]]]:
    """Pairs steps by their numbers, and a gap with the steps that it replaces."""
    gaps = [card["first"] for card in after if card["role"] == "gap"]
    starts = sorted({0, *gaps, *(card["number"] for card in after if card["role"] == "agent")})
    rows: dict[tuple[int, int], dict[str, list[Card]]] = defaultdict(
        lambda: {"before": [], "after": []}
    )
    for side, cards in (("before", before), ("after", after)):
        for (number, rank), card in zip(_places(cards), cards, strict=True):
            row = number if rank else starts[bisect_right(starts, number) - 1]
            rows[row, rank][side].append(card)
    return [rows[place] for place in sorted(rows)]


def _places(cards: list[Card]) -> Iterator[tuple[int, int]]:
    """Yields a sort key for each card: the latest step's number, and the cards since that step."""
    number = rank = 0
    for card in cards:
        if card["role"] in ("agent", "gap"):
            number, rank = card.get("number") or card["last"], 0
        else:
            rank += 1
        yield number, rank


def _card(entry: Turn | Gap) -> Card:
    if isinstance(entry, Gap):
        return {"role": "gap", "first": entry.first, "last": entry.last}
    parts = [text.value for text in entry.texts if text.kind in ("reasoning", "said")]
    for call in entry.calls:
        parts += [f"{call.name}({call.source})" if call.source else "", call.output]
    owned = {text for call in entry.calls for text in call.results}
    parts += [text.value for text in entry.texts if text.kind == "result" and text not in owned]
    card: Card = {"role": entry.role, "text": "\n".join(filter(None, parts))}
    return card | {"number": entry.number} if entry.role == "agent" else card
