"""Decides when a thread is compacted, and to what size.

`python -m benchmarks.proxy.cost` tunes the policy.
"""

from __future__ import annotations

from dataclasses import dataclass

from orchestra_agents.coding.session.plan import RequestPlan
from orchestra_engine.errors import InputError

TRIGGER = 50_000
EXTRA_TOKENS = (8_000, 6_000, 4_000)
"""Default targets, as tokens beyond the system prompt and the person's words.

The first that pays is used, since everything kept has to be written to the cache again.
"""
MAX_LOSS = 0.02
"""The share of a thread's cost that a compaction may lose, should the thread end right after."""
_MARGIN = 1.1
"""A safety factor, since the provider may count a compacted history higher than we expect."""
_LEAD_TOKENS = 25_000
"""Preparation begins this far below the trigger, which is about the most that one step adds."""
_LEAD_SHARE = 0.7
"""Caps `_LEAD_TOKENS` at this share of the distance between the target and the trigger."""
_RECOMPACT_SHARE = 0.6
"""A thread that was compacted before may be compacted again above this share of the trigger."""
_MAX_KEPT_SHARE = 0.6
"""A compaction that leaves more than this share would soon be followed by another."""
_USUAL_RETURNS, _ROOM_PER_RETURN, _MAX_ROOM = 1, 0.25, 3.0
"""How the target grows when the agent often re-reads dropped text.

Each re-read per compaction beyond `_USUAL_RETURNS` adds `_ROOM_PER_RETURN` to the multiplier of
`EXTRA_TOKENS`, up to `_MAX_ROOM`.
"""


@dataclass(frozen=True)
class Policy:
    trigger: int = TRIGGER
    target: int | None = None
    is_ceiling: bool = False
    """Compact at the trigger, whether or not that pays."""
    deadline: float | None = None
    """The seconds that a request waits for a compaction before it is sent without it."""
    holdout: float = 0.0
    """The share of conversations that are never compacted."""

    def __post_init__(self) -> None:
        if not 0 <= self.holdout <= 1:
            raise InputError(
                f"The holdout is {self.holdout}. Give a share from 0 to 1, such as 0.2."
            )

    @classmethod
    def of(cls, trigger: int | None, target: int | None) -> Policy:
        """Builds a policy that always compacts above `trigger`.

        Without a `trigger`, the policy compacts only when that saves money.
        """
        if trigger is None:
            return cls(max(TRIGGER, 2 * (target or 0)), target)
        target = trigger * 2 // 5 if target is None and isinstance(trigger, int) else target
        if not (isinstance(trigger, int) and isinstance(target, int) and 0 < target < trigger):
            raise InputError(
                f"The target is {target!r} and the trigger {trigger!r}. Give whole numbers of "
                "tokens, with the target above 0 and below the trigger."
            )
        return cls(trigger, target, is_ceiling=True)

    def is_due(self, plan: RequestPlan) -> bool:
        thread, size, trigger = plan.thread, plan.size, self.trigger_of(plan)
        if plan.is_held_out or size <= thread.hold or plan.request.asks_provider_to_compact:
            return False
        if size > trigger:
            return any(self.pays(plan, target) for target in self._targets(plan))
        if (
            plan.checkpoint is None
            or size <= _RECOMPACT_SHARE * trigger
            or not thread.account.answers
        ):
            return False
        target, terms = self._targets(plan)[0], plan.terms
        if not self.pays(plan, target):
            return False
        if thread.account.has_expired(terms, plan.at):
            return size > 1.5 * target
        # Compacting costs least when reading the growth has cost as much as rewriting the rest.
        requests = thread.account.answers - thread.compacted_at
        reading = terms.read * requests * (size - target) / 2
        rewriting = (terms.write - terms.read) * (target - plan.opening)
        return not self.is_ceiling and reading >= rewriting

    def progress_to_trigger(self, plan: RequestPlan) -> float:
        """Returns how close the thread is to its next compaction.

        The value is above 0 once that compaction is worth preparing, and 1 at the trigger.
        """
        trigger = max(self.trigger_of(plan), plan.thread.hold)
        if plan.is_held_out or plan.size + _LEAD_TOKENS <= trigger:
            return 0.0
        target = self.target_of(plan)
        if target >= min(trigger, (1 if self.is_ceiling else _MAX_KEPT_SHARE) * plan.size):
            return 0.0 if target >= _MAX_KEPT_SHARE * plan.size else 1.0
        return 1 - (trigger - plan.size) / min(_LEAD_TOKENS, _LEAD_SHARE * (trigger - target))

    def trigger_of(self, plan: RequestPlan) -> int:
        """Converts the trigger from the provider's tokens to ours, the unit of all sizes here."""
        return round(self.trigger / plan.thread.account.scale) + plan.thread.allowance

    def target_of(self, plan: RequestPlan) -> int:
        """Returns the largest target that pays for itself, or the largest of all if none does."""
        targets = self._targets(plan)
        return next((target for target in targets if self.pays(plan, target)), targets[0])

    def pays(self, plan: RequestPlan, after: int) -> bool:
        """Whether compacting to `after` tokens is worth breaking the cache.

        Nobody knows how long a thread will go on. So this request's extra cost must be covered by
        what the thread has already saved, net of its re-reads, plus the small loss that `MAX_LOSS`
        allows.
        """
        if self.is_ceiling:
            return True
        if after > _MAX_KEPT_SHARE * plan.size:
            return False
        account, terms = plan.thread.account, plan.terms
        before, rest, opening = (
            account.scale * (plan.tools + size) for size in (plan.size, after, plan.opening)
        )
        extra_cost = terms.price(_MARGIN * rest, opening) - terms.price(before, account.tokens)
        return not plan.is_warm or extra_cost <= (1 + MAX_LOSS) * account.plain_cost - account.cost

    def _targets(self, plan: RequestPlan) -> list[int]:
        """Returns the possible targets, largest first.

        A thread that often re-reads dropped text keeps more.
        """
        thread = plan.thread
        if self.target is not None:
            return [max(1, round(self.target / thread.account.scale))]
        excess = max(0, thread.account.returns / max(thread.compactions, 1) - _USUAL_RETURNS)
        scale = min(1 + _ROOM_PER_RETURN * excess, _MAX_ROOM)
        return [plan.undroppable_tokens + round(scale * room) for room in EXTRA_TOKENS]
