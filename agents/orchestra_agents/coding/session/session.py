"""Decides which messages are sent for each request, and tracks the cost."""

from __future__ import annotations

import errno
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from weakref import WeakValueDictionary

from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.compaction.types import BudgetError, CompactorOutput
from orchestra_agents.coding.session.account import Bill, ReportedUsage, SentRequest
from orchestra_agents.coding.session.breakpoints import unmarked
from orchestra_agents.coding.session.holdout import is_held_out
from orchestra_agents.coding.session.lookahead import Lookahead, PendingCompaction
from orchestra_agents.coding.session.plan import RequestPlan
from orchestra_agents.coding.session.policy import Policy
from orchestra_agents.coding.session.prices import CacheTerms, PriceList
from orchestra_agents.coding.session.request import MAX_REMEMBERED, ModelRequest
from orchestra_agents.coding.session.returns import is_return
from orchestra_agents.coding.session.store import Store, StoredCompaction, new_id
from orchestra_agents.coding.transcripts.dialects.base import ShapeError
from orchestra_agents.coding.transcripts.text_mode import UserTurns
from orchestra_engine.errors import InputError
from orchestra_engine.hub import BUDGET_TOKENIZER

MAX_TOKENS = 1_200_000
"""The largest request that is compacted under a deadline.

A longer one fits no model's window, and would take gigabytes to compact.
"""
_COUNTED_CHARACTERS = 1_000_000
_COUNTING_SHARE = 0.4
"""The share of a deadline that counting may take. After that, messages' sizes are estimated."""
_NOTES_AT = 0.4
"""A model is asked for notes once the thread is this far towards its trigger."""


class Session:
    """Compacts any number of conversations, and is thread-safe.

    For each request, call `fit`. Or call its parts: `read`, then `compact` if that is due or else
    `note`, then `look_ahead`. Send `plan.view`, and pass the reply's usage to `settle` if cost
    matters. A failed compaction is reported in `plan.failure`, or raised if `is_strict`.
    """

    def __init__(
        self,
        store: Store,
        policy: Policy,
        prices: PriceList | None = None,
        *,
        tokenizer: str = BUDGET_TOKENIZER,
        user_turns: UserTurns = "auto",
        keep_thinking: bool = False,
        is_strict: bool = False,
        is_eager: bool = True,
    ) -> None:
        self.store, self.policy, self.prices = store, policy, prices or PriceList()
        self.clock: Callable[[], float] = time.time
        self._tokenizer, self._is_strict = tokenizer, is_strict
        self._options = (store.recall_hint, user_turns, keep_thinking, is_eager)
        self._sizes: dict[bytes, int] = {}
        self._lock = threading.RLock()
        self._locks: WeakValueDictionary[bytes, threading.Lock] = WeakValueDictionary()
        self._lookahead: Lookahead | None = None

    @cached_property
    def counter(self) -> TokenCounter:
        """The token counter. It is loaded on first use, which may download the tokenizer."""
        return TokenCounter(self._tokenizer)

    @property
    def lookahead(self) -> Lookahead:
        with self._lock:
            self._lookahead = self._lookahead or Lookahead(self.counter, *self._options)
            return self._lookahead

    def fit(self, request: ModelRequest) -> tuple[RequestPlan, PendingCompaction | None]:
        """Plans a request. Also returns the result of `look_ahead`."""
        plan = self.read(request)
        if self.policy.is_due(plan):
            plan = self.compact(plan)
        else:
            self.note(plan)
        return plan, self.look_ahead(plan)

    def read(self, request: ModelRequest, conversation: str = "") -> RequestPlan:
        """Finds the request's thread, and applies that thread's current compaction to it."""
        at, deadline = self.clock(), self.policy.deadline
        thread, checkpoint = self.store.find(request)
        conversation = conversation or thread.id
        exact_until = at + _COUNTING_SHARE * deadline if deadline else math.inf
        return RequestPlan(
            request,
            thread,
            checkpoint,
            at,
            system=self.counter.system(request.body, request.dialect),
            tools=sum(map(self.counter.text, (request.tools, *request.added_tools))),
            sizes=[self._size(request, i, exact_until) for i in range(len(request.messages))],
            find_terms=partial(CacheTerms.of, price_list=self.prices),
            conversation=conversation,
            is_held_out=not checkpoint and is_held_out(conversation, self.policy.holdout),
        )

    def note(self, plan: RequestPlan) -> None:
        """Records the request before it is sent, so that what the provider saw survives a crash."""
        self.store.note(plan.request, plan.thread)

    def compact(self, plan: RequestPlan) -> RequestPlan:
        """Compacts the request. If that fails or is late, the request is sent as it was."""
        # A request, its retry and a request to count its tokens must all get the same messages.
        with self._lock:
            lock = self._locks.setdefault(plan.request.prefixes[-1], threading.Lock())
        with lock:
            thread, checkpoint = self.store.find(plan.request)
            plan = replace(plan, thread=thread, checkpoint=checkpoint)
            if self.policy.is_due(plan):
                plan = self._attempt(plan)
            self.note(plan)
        return plan

    def look_ahead(self, plan: RequestPlan) -> PendingCompaction | None:
        """Starts preparing the next compaction if it is near, without waiting.

        Returns the pending compaction only once, when it is time to call `lookahead.write_notes`,
        and otherwise None.
        """
        progress_to_trigger = self.policy.progress_to_trigger(plan)
        if progress_to_trigger <= 0 or self._is_too_long(plan):
            return None
        draft = self.lookahead.request_preparation(plan, self.policy.target_of(plan))
        if progress_to_trigger < _NOTES_AT or draft.has_asked_for_notes or draft.read is None:
            return None
        draft.has_asked_for_notes = True
        return draft

    def abandon(self, plan: RequestPlan) -> RequestPlan:
        """Drops a compaction that the provider refused.

        The wait before the next try doubles each time.
        """
        rejections = plan.thread.rejections + 1
        thread = replace(plan.thread, checkpoint=None, latest=new_id(), rejections=rejections)
        plan = replace(plan, thread=thread, checkpoint=None, compaction=None)
        plan = self._held(plan, 2.0 ** min(rejections - 2, 10))
        self.note(plan)
        return plan

    def settle(self, plan: RequestPlan, usage: ReportedUsage | None) -> Bill:
        """Adds a reply's usage to the thread's account, and returns the request's bill.

        Without reported usage, our own count and a working cache are assumed.
        """
        account, counted = plan.thread.account, plan.size + plan.tools
        if usage is None:
            tokens = round(account.scale * counted)
            cached = min(tokens, account.tokens) if plan.is_warm and not plan.compaction else 0
            usage = ReportedUsage(tokens, cached, tokens - cached)
        else:
            account = account.corrected(counted, usage.prompt or usage.input)
        view, setup = plan.thread.checkpoint, plan.request.setup
        sent = SentRequest(plan.at, setup, view, plan.whole, plan.omitted, is_return(plan))
        account, bill = account.settled(sent, usage, plan.terms)
        plan.thread = replace(plan.thread, account=account)
        self.note(plan)
        return bill

    def _attempt(self, plan: RequestPlan) -> RequestPlan:
        policy = self.policy
        if self._is_too_long(plan):
            return replace(plan, failure=f"A history is over the limit of {MAX_TOKENS:,} tokens.")
        most = policy.trigger_of(plan) if policy.is_ceiling else plan.size
        left = policy.deadline and policy.deadline - (self.clock() - plan.at)
        try:
            result = self.lookahead.compact(plan, most, policy.target_of(plan), left)
            is_shorter = result.tokens_after < result.tokens_before
            if not (is_shorter and policy.pays(plan, result.tokens_after)):
                return self._held(plan, 0.15)
            return self._compacted(plan, result)
        except Exception as error:
            if self._is_strict:
                raise
            return self._failed(plan, error)

    def _failed(self, plan: RequestPlan, error: Exception) -> RequestPlan:
        if isinstance(error, TimeoutError):
            return replace(plan, failure="Compaction was late.")
        if isinstance(error, BudgetError):  # the model may well take more than the trigger
            failure = (
                f"What must be kept is {error.minimum:,} tokens, which is over the trigger. "
                "Raise the trigger, or shorten the user's messages."
            )
            thread = replace(plan.thread, allowance=error.minimum)
            plan = replace(plan, thread=thread, failure=failure)
            return self._attempt(plan) if self.policy.is_due(plan) else plan
        is_full = getattr(error, "errno", None) == errno.ENOSPC
        cause = "found the disk full" if is_full else f"raised {type(error).__name__}"
        if isinstance(error, ShapeError):
            cause = f"could not read the history: {error.reason}"
        return self._held(replace(plan, failure=f"Compaction {cause}."), 0.25)

    def _compacted(self, plan: RequestPlan, result: CompactorOutput) -> RequestPlan:
        """Stores a compaction, and returns the plan with it applied.

        Only the changed messages are stored. Those around them stay the client's own, with its
        `cache_control` marks.
        """
        request, earlier = plan.request, plan.checkpoint
        made = request.with_messages(result.messages)
        if _ending(made) == _ending(request):  # the compactor may have joined its messages
            made = made.with_messages(made.messages[: made.stem] + request.messages[request.stem :])
        start = _common(request.digests, made.digests)
        end = _common(request.digests[start:][::-1], made.digests[start:][::-1])
        stop, changed = len(request.messages) - end, range(start, len(made.messages) - end)
        checkpoint = StoredCompaction(
            new_id(),
            start,
            stop,
            request.prefixes[stop].hex(),
            unmarked([made.messages[index] for index in changed]),
            tokens=sum(self._size(made, index, math.inf) for index in changed),
            through=len(request.messages),
            last_omitted=max([*result.omitted, earlier.last_omitted if earlier else 0]),
        )
        checkpoint = self.store.add(checkpoint, result.omitted, request, earlier)
        thread = replace(
            plan.thread,
            checkpoint=checkpoint.id,
            latest=checkpoint.id,
            compactions=plan.thread.compactions + 1,
            compacted_at=plan.thread.account.answers,
            hold=0,
        )
        return replace(plan, thread=thread, checkpoint=checkpoint, compaction=result)

    def _is_too_long(self, plan: RequestPlan) -> bool:
        return self.policy.deadline is not None and plan.size > MAX_TOKENS

    def _held(self, plan: RequestPlan, share: float) -> RequestPlan:
        """Puts off further attempts until the thread has grown by this share of the trigger."""
        hold = plan.size + round(share * self.policy.trigger_of(plan))
        return replace(plan, thread=replace(plan.thread, hold=hold))

    def _size(self, request: ModelRequest, index: int, exact_until: float) -> int:
        digest, message = request.digests[index], request.messages[index]
        if (size := self._sizes.get(digest)) is not None:
            return size
        is_late = self.clock() > exact_until
        most = math.inf if exact_until == math.inf else 0 if is_late else _COUNTED_CHARACTERS
        try:
            size = self.counter.messages([message], request.dialect, estimates_over=most)
        except InputError as error:  # an unknown message shape must not lose the compaction
            if self._is_strict:
                raise InputError(f"Message {index + 1} {error}.") from None
            size = len(str(message)) // 4
        if len(self._sizes) >= MAX_REMEMBERED:
            self._sizes = {}
        if not is_late:
            self._sizes[digest] = size
        return size


def _ending(request: ModelRequest) -> list[bytes]:
    """Returns the digests of what follows the model's latest message.

    Clients put temporary reminders there.
    """
    ending = request.messages[request.stem :]
    pieces = [piece for message in ending for piece in request.dialect.split(message, [])]
    return request.with_messages(pieces).digests


def _common(first: list[bytes], second: list[bytes]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
