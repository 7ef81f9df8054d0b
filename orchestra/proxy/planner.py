"""Decides what each request is sent as, and keeps the accounts."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from weakref import WeakValueDictionary

import anyio
from anyio import to_thread

from orchestra.proxy.breakpoints import unmarked, with_mark_of
from orchestra.proxy.lookahead import Lookahead
from orchestra.proxy.pricing import CACHE_READ, Bill, CacheTerms
from orchestra.proxy.state import Checkpoint, State, Thread
from orchestra.proxy.usage import Reported
from orchestra.proxy.wire import MAX_REMEMBERED, ModelRequest, holds_result, message_digest
from orchestra_agents.compactor import BudgetError, Compaction
from orchestra_agents.compactor.targets import check_limits
from orchestra_agents.compactor.tokens import TokenCounter
from orchestra_engine.errors import InputError
from orchestra_engine.request import Message

TRIGGER = 50_000
ROOMS = (10_000, 8_000, 6_000)
"""With no target given: tokens beyond the system prompt and the person's words. The first that
pays is taken, since all that is kept has to be written to the cache again."""
DEADLINE_SECONDS = 10.0
"""Claude Code reports a stall after 20."""
_SPEAKERS = ("system", "developer", "user")
_LEAD_TOKENS = 25_000
"""How far short of the trigger preparing begins: about the most that one step brings."""
_AGAIN = 0.6
"""The share of the trigger above which a thread that has been compacted may be so again."""
_WORTHWHILE = 0.6
"""A compaction that leaves more than this share would soon be followed by another."""


@dataclass(frozen=True)
class Policy:
    trigger: int = TRIGGER
    target: int | None = None
    is_ceiling: bool = False
    """Compact at the trigger, whether or not that pays."""
    deadline: float = DEADLINE_SECONDS

    @classmethod
    def of(cls, trigger: int | None, target: int | None) -> Policy:
        if trigger is None:
            return cls(max(TRIGGER, 2 * (target or 0)), target)
        target = trigger * 2 // 5 if target is None else target
        check_limits(trigger, target)
        return cls(trigger, target, is_ceiling=True)


@dataclass
class Plan:
    """One request on its way. Sizes are in our tokens."""

    request: ModelRequest
    thread: Thread
    checkpoint: Checkpoint | None
    terms: CacheTerms
    at: float
    system: int
    tools: int
    sizes: list[int] = field(repr=False)
    compaction: Compaction | None = None
    """If one was made for this request."""
    failure: str | None = None
    """Why one that was due was not made. It quotes nothing of the conversation."""

    @property
    def view(self) -> list[Message]:
        given, made = self.request.messages, self.checkpoint
        if made is None:
            return given
        compacted = with_mark_of(given[made.start : made.stop], made.messages)
        return [*given[: made.start], *compacted, *given[made.stop :]]

    @property
    def omitted(self) -> int:
        made = self.checkpoint
        return sum(self.sizes[made.start : made.stop]) - made.tokens if made else 0

    @property
    def size(self) -> int:
        return self.system + sum(self.sizes) - self.omitted

    @property
    def opening(self) -> int:
        """What stays in the cache. Where that takes marks, none is after the system prompt."""
        return self._leading(("system", "developer") if self.terms.write > 1 else _SPEAKERS)

    @property
    def spoken(self) -> int:
        """About what no compaction drops: the system prompt and the person's words."""
        spoken, has_results = self.system, False
        for message, size in zip(self.request.messages, self.sizes, strict=True):
            is_result = holds_result(message)
            has_results |= is_result
            spoken += size if message.get("role") in _SPEAKERS and not is_result else 0
        # An agent that has no tools gets its results as the user's messages.
        return spoken if has_results else self._leading(_SPEAKERS)

    @property
    def is_warm(self) -> bool:
        return self.thread.account.is_warm(self.request.setup, self.terms, self.at)

    def _leading(self, roles: tuple[str, ...]) -> int:
        leading = takewhile(lambda message: message.get("role") in roles, self.request.messages)
        return self.system + sum(self.sizes[: len(list(leading))])


class Planner:
    def __init__(
        self,
        state: State,
        policy: Policy,
        lookahead: Lookahead,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.state, self.policy, self.lookahead, self.clock = state, policy, lookahead, clock
        self._counter: TokenCounter = lookahead.counter
        self.readers = anyio.CapacityLimiter(4)
        """Counting a history that is seen for the first time takes much memory."""
        self._sizes: dict[bytes, int] = {}
        self._locks: WeakValueDictionary[bytes, anyio.Lock] = WeakValueDictionary()

    def read(self, request: ModelRequest) -> Plan:
        """The request under its thread's standing view. It blocks, so call it in a worker."""
        thread, checkpoint = self.state.find(request)
        pairs = zip(request.digests, request.messages, strict=True)
        return Plan(
            request,
            thread,
            checkpoint,
            CacheTerms.of(request),
            self.clock(),
            system=self._counter.system(request.body, request.dialect),
            tools=self._counter.text(request.tools),
            sizes=[self._size(request, digest, message) for digest, message in pairs],
        )

    def is_due(self, plan: Plan) -> bool:
        if plan.size <= plan.thread.hold or plan.request.asks_provider_to_compact:
            return False
        if plan.size > self._trigger(plan):
            return any(self._pays(plan, target) for target in self._targets(plan))
        if plan.checkpoint is None or plan.size <= _AGAIN * self._trigger(plan):
            return False
        thread, target = plan.thread, self._targets(plan)[0]
        if not self._pays(plan, target):
            return False
        if thread.account.has_expired(plan.terms, plan.at):
            return plan.size > 1.5 * target
        # Compacting costs least when reading the growth has cost as much as rewriting the rest.
        requests = thread.account.answers - thread.compacted_at
        reading = CACHE_READ * requests * (plan.size - target) / 2
        rewriting = (plan.terms.write - CACHE_READ) * (target - plan.opening)
        return not self.policy.is_ceiling and reading >= rewriting

    async def compact(self, plan: Plan) -> Plan:
        """If it fails or is late, the request goes as it would have gone without it."""
        # A request and its retry, or its count of tokens, must not get two different views.
        async with self._locks.setdefault(plan.request.prefixes[-1], anyio.Lock()):
            plan = await to_thread.run_sync(self.read, plan.request)
            if self.is_due(plan):
                plan = await self._attempt(plan)
            self.note(plan)
        return plan

    def note(self, plan: Plan) -> None:
        """Before the request goes, so that what the provider has seen outlives a crash."""
        self.state.note(plan.request, plan.thread)

    def look_ahead(self, plan: Plan) -> None:
        if plan.size + _LEAD_TOKENS > max(self._trigger(plan), plan.thread.hold):
            target = self._target(plan)
            if target < (1 if self.policy.is_ceiling else _WORTHWHILE) * plan.size:
                body = plan.request.with_messages(plan.view)
                self.lookahead.want(plan.thread, body, plan.size, target)

    def abandon(self, plan: Plan) -> Plan:
        """The provider refused the view and took the original. Each time, wait twice as long."""
        plan = replace(plan, checkpoint=None, compaction=None)
        rejections = plan.thread.rejections + 1
        plan.thread = replace(plan.thread, checkpoint=None, rejections=rejections)
        plan = self._held(plan, 2.0 ** min(rejections - 2, 10))
        self.note(plan)
        return plan

    def settle(self, plan: Plan, usage: Reported | None) -> Bill:
        """Where the provider reported nothing, our own count and a working cache are assumed."""
        account, counted = plan.thread.account, plan.size + plan.tools
        if usage is None:
            tokens = round(account.scale * counted)
            cached = min(tokens, account.tokens) if plan.is_warm and not plan.compaction else 0
            usage = Reported(tokens, cached, tokens - cached)
        else:
            account = account.corrected(counted, usage.prompt or usage.input)
        bill = account.bill(usage, plan.omitted, plan.terms, plan.is_warm)
        account = account.after(bill, usage, plan.request.setup, plan.at)
        plan.thread = replace(plan.thread, account=account)
        self.note(plan)
        return bill

    async def _attempt(self, plan: Plan) -> Plan:
        target = self._target(plan)
        most = self._trigger(plan) if self.policy.is_ceiling else plan.size
        try:
            with anyio.fail_after(self.policy.deadline):
                body = plan.request.with_messages(plan.view)
                patience = 0.7 * self.policy.deadline
                id, result = await self.lookahead.compact(plan.thread, body, most, target, patience)
            if not (
                result.tokens_after < result.tokens_before and self._pays(plan, result.tokens_after)
            ):
                return self._held(plan, 0.15)
            checkpoint = await to_thread.run_sync(self._keep, plan, id, result)
        except TimeoutError:
            return replace(plan, failure="Compaction was late.")
        except BudgetError as error:
            failure = f"What must be kept is {error.minimum:,} tokens, which is over the trigger."
            return self._held(replace(plan, failure=failure), 0.25)
        except Exception as error:
            failure = f"Compaction raised {type(error).__name__}."
            return self._held(replace(plan, failure=failure), 0.25)
        thread = replace(
            plan.thread, checkpoint=id, hold=0, compacted_at=plan.thread.account.answers
        )
        return replace(plan, thread=thread, checkpoint=checkpoint, compaction=result)

    def _keep(self, plan: Plan, id: str, result: Compaction) -> Checkpoint:
        """Only what changed is stored. The messages around it are the client's, with its marks."""
        request, given = plan.request, plan.request.digests
        compacted = ModelRequest(request.dialect, request.with_messages(result.messages))
        messages = result.messages
        if _ending(compacted) == _ending(request):  # the compactor may have joined its messages
            messages = messages[: compacted.stem] + request.messages[request.stem :]
        made = [message_digest(message) for message in messages]
        start = _common(given, made)
        end = _common(given[start:][::-1], made[start:][::-1])
        changed = range(start, len(made) - end)
        stop = len(given) - end
        checkpoint = Checkpoint(
            id,
            start,
            stop,
            request.prefixes[stop].hex(),
            unmarked([messages[index] for index in changed]),
            sum(self._size(request, made[index], messages[index]) for index in changed),
        )
        self.state.add(checkpoint, result.omitted, plan.thread.checkpoint)
        return checkpoint

    def _trigger(self, plan: Plan) -> int:
        return round(self.policy.trigger / plan.thread.account.scale)

    def _targets(self, plan: Plan) -> list[int]:
        """The largest first."""
        if self.policy.target is not None:
            return [max(1, round(self.policy.target / plan.thread.account.scale))]
        spoken = plan.spoken
        return [spoken + room for room in ROOMS]

    def _target(self, plan: Plan) -> int:
        """The largest that pays, or failing that the largest."""
        targets = self._targets(plan)
        return next((target for target in targets if self._pays(plan, target)), targets[0])

    def _pays(self, plan: Plan, after: int) -> bool:
        if self.policy.is_ceiling:
            return True
        if after > _WORTHWHILE * plan.size:
            return False
        account = plan.thread.account
        sizes = (account.scale * (plan.tools + size) for size in (plan.size, after, plan.opening))
        return not plan.is_warm or account.pays(plan.terms, *sizes)

    def _held(self, plan: Plan, share: float) -> Plan:
        """No more attempts until it has grown by this share of the trigger."""
        hold = plan.size + round(share * self._trigger(plan))
        return replace(plan, thread=replace(plan.thread, hold=hold))

    def _size(self, request: ModelRequest, digest: bytes, message: Message) -> int:
        if (size := self._sizes.get(digest)) is None:
            try:
                size = self._counter.messages([message], request.dialect)
            except InputError:  # a shape that we do not know must not cost a thread its view
                size = len(str(message)) // 4
            if len(self._sizes) >= MAX_REMEMBERED:
                self._sizes = {}
            self._sizes[digest] = size
        return size


def _ending(request: ModelRequest) -> list[bytes]:
    """What follows the model's latest message. Clients put passing reminders there."""
    ending = request.messages[request.stem :]
    return [message_digest(p) for message in ending for p in request.dialect.split(message, [])]


def _common(first: list[bytes], second: list[bytes]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
