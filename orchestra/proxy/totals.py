"""The totals of one run of the proxy, and the summary that is printed when it ends."""

from __future__ import annotations

import logging
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestra.tracing.wording import one_line
from orchestra_agents.coding.session.account import Bill
from orchestra_agents.coding.session.holdout import MIN_CONVERSATIONS, billed_saving

logger = logging.getLogger(__name__)

_MAX_NAMED = 3


@dataclass
class Totals:
    requests: int = 0
    compactions: int = 0
    bill: Bill = field(default_factory=Bill)
    events: Counter[str] = field(default_factory=Counter)
    conversations: dict[str, None] = field(default_factory=dict)
    """The conversations' ids, in the order in which they began."""
    billed: tuple[Sequence[float], Sequence[float]] | None = None
    """With a holdout, the bills of the compacted and the held-out conversations, over all runs."""

    def warn(self, text: str) -> None:
        self.events[text] += 1
        if self.events[text] == 1:
            logger.warning("%s", text)


def summary(totals: Totals) -> list[str]:
    events = totals.events.items()
    lines = [text if count == 1 else f"{text} ({count} times)" for text, count in events]
    return [*lines, _estimate(totals), *([_measure(*totals.billed)] if totals.billed else [])]


def dashboard_hint(totals: Totals, state: Path | None) -> list[str]:
    """Returns a line that says where the dashboard shows the details, if there are any.

    `state` is the folder that the user named, if any.
    """
    if not totals.conversations:
        return []
    named = [one_line(id) for id in totals.conversations][-_MAX_NAMED:]
    earlier = len(totals.conversations) - len(named)
    which = f"conversation{'s' * (len(named) > 1)} {', '.join(named)}"
    option = f" --state {shlex.quote(str(state))}" if state else ""
    more = f" and {earlier:,} earlier" if earlier else ""
    return [f"`orchestra trace ui{option}` has the details under Savings: {which}{more}."]


def _estimate(totals: Totals) -> str:
    bill = totals.bill
    if not totals.requests:
        return "No request for a model was answered through the proxy; nothing was saved."
    sent = f"{_plural(totals.requests, 'request')}, {_plural(totals.compactions, 'compaction')}"
    if (bill.tokens, bill.cost) == (bill.plain_tokens, bill.plain_cost):
        return f"{sent}: {bill.tokens:,} tokens sent unchanged, none saved."
    if bill.unpriced:
        cost, plain = bill.cost, bill.plain_cost
        money = ". A model's prices are not known: give --input-price and --output-price"
    else:
        cost, plain = bill.dollars, bill.plain_dollars
        money = f": ${cost:,.2f} in place of ${plain:,.2f}"
    saved = 1 - cost / plain if plain else 0.0
    verdict = f"saved an estimated {saved:.0%}" if saved >= 0 else f"lost an estimated {-saved:.1%}"
    returns = f" and of {_plural(bill.returns, 'turn')} spent going back" if bill.returns else ""
    return (
        f"{sent}: {bill.tokens:,} tokens sent in place of {bill.plain_tokens:,}. "
        f"Net of the cache{returns}, that {verdict} of the cost{money}."
    )


def _measure(compacted: Sequence[float], held_out: Sequence[float]) -> str:
    groups = f"By billed usage, over {len(compacted)} conversations and {len(held_out)} held out"
    saving = billed_saving(compacted, held_out)
    if saving is None:
        return f"{groups}: too few to tell. It takes {MIN_CONVERSATIONS} of each."
    interval = f"95% interval {saving.low:.0%} to {saving.high:.0%}"
    return f"{groups}: a saving of {saving.share:.0%} ({interval})."


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
