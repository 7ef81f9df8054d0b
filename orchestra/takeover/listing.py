"""What `orchestra chores` shows of a chore."""

from __future__ import annotations

from collections.abc import Mapping

from pydantic import BaseModel

from orchestra.takeover.store import Chore, ChoreStore, Stage

_DRIFTED = "Its inputs have drifted. It will answer again when they return, or once it is retaught."


class ChoreSummary(BaseModel):
    id: str
    stage: Stage
    paused: bool
    model: str
    instructions: str
    calls: int
    recorded: int
    answered: int
    share_answered: float
    audited: int
    disagreement: float | None
    """The share of audited sure answers that differed from the provider's."""
    error_rate: float | None
    dollars_saved: float | None
    """Local answers, at the mean list price of forwarded calls. None if that price is unknown."""
    seconds_saved: float
    note: str | None


def savings(part: Mapping[str, float], total: Mapping[str, float]) -> tuple[float | None, float]:
    """Estimates the dollars and seconds that were saved in a `part` of a chore's totals.

    Each local answer is valued at the mean price and time of the forwarded calls in `total`.
    """
    answered = part["answered"]
    dollars = answered * total["dollars"] / total["priced"] if total["priced"] else None
    usual_seconds = total["forwarded_seconds"] / max(total["forwarded"], 1)
    return dollars, answered * usual_seconds - part["local_seconds"]


def summarize(store: ChoreStore, chore: Chore) -> ChoreSummary:
    total, template = store.totals(chore.id), chore.template
    answered, calls = total["answered"], total["answered"] + total["forwarded"]
    dollars_saved, seconds_saved = savings(total, total)
    frame = f"{template.prefix}\N{HORIZONTAL ELLIPSIS}{template.suffix}" if len(template) else ""
    return ChoreSummary(
        id=chore.id,
        stage=chore.stage,
        paused=chore.is_paused,
        model=chore.prompt.model,
        instructions=f"{chore.prompt.instructions}\n{frame}".strip(),
        calls=calls,
        recorded=len(store.row_ids(chore.id)),
        answered=answered,
        share_answered=answered / max(calls, 1),
        audited=total["audited"],
        disagreement=total["differed"] / total["audited"] if total["audited"] else None,
        error_rate=chore.error_rate if chore.generation else None,
        dollars_saved=dollars_saved,
        seconds_saved=seconds_saved,
        note=_DRIFTED if chore.has_drifted and chore.generation else chore.note,
    )
