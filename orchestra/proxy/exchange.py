"""Handles one proxied request: plans its compaction, accounts for its cost, and traces it.

No error in this module may stop the request from being relayed.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

import anyio
import httpx
from anyio import to_thread
from opentelemetry.trace import Span

from orchestra.http.bodies import write_body
from orchestra.http.relay import IncomingRequest, RelayedRequest
from orchestra.http.usage import read_usage
from orchestra.proxy.totals import Totals
from orchestra.proxy.wire import is_model_route, only_counts, read_request
from orchestra.tracing.conventions import COMPACTED
from orchestra.tracing.recorder import StepRecorder
from orchestra.tracing.schema import storable
from orchestra.tracing.step import Status, Step
from orchestra.tracing.telemetry import Telemetry
from orchestra_agents.coding.session import FolderStore, RequestPlan, Session
from orchestra_agents.coding.session.lookahead import PendingCompaction
from orchestra_engine.completion import Usage

_CONVERSATION_HEADERS = ("x-claude-code-session-id", "session-id", "session_id", "x-session-id")
_NEARLY_FULL = 0.8
_TOO_LONG_TO_LEAVE = (
    "A conversation may now fit its model only when compacted. Resume it through the proxy, or "
    "run the client's /compact there before you leave."
)


@dataclass
class Shared:
    """What all of a proxy's requests use."""

    session: Session
    state: FolderStore
    telemetry: Telemetry
    totals: Totals
    write_notes: Callable[[PendingCompaction], None]
    readers: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(4))
    """Limits concurrent parsing, since counting a new history's tokens takes much memory."""


class CompactingRequest(RelayedRequest):
    """A relayed request whose conversation is compacted when that is due.

    Its trace is a run named `proxy`, whose attributes the dashboard's Savings page reads.
    """

    def __init__(self, shared: Shared, request: IncomingRequest) -> None:
        super().__init__(request)
        self.plan: RequestPlan | None = None
        self._shared, self._session, self._totals = shared, shared.session, shared.totals
        self._response: httpx.Response | None = None
        self._was_rejected, self._only_counts = False, only_counts(request.path)
        self._recorder = StepRecorder(shared.telemetry)
        self._root, self._span = self._recorder.start_root("proxy", None)
        self._call: tuple[Step, Span | None] | None = None

    async def prepare(self) -> bytes | None:
        self._root.attributes["http.request.method"] = self.request.method
        if self.request.method != "POST" or not is_model_route(self.request.path):
            return None
        with self._failing_open("The request was passed on unread"):
            plan, is_due = await to_thread.run_sync(self._read, limiter=self._shared.readers)
            if plan is None:
                return None
            if is_due:
                plan = await self._compact(plan)
            compacted = write_body(plan.request.document(plan.view)) if plan.checkpoint else None
            self.plan, self.keeps_reply = plan, True
            self._start_call(plan)
            return compacted
        return None

    def rejected(self, status: int) -> None:
        self._was_rejected = self._root.attributes["was_rejected"] = True
        self._event(f"The provider rejected a compacted request ({status}), so the original went.")
        self._finish_call("error", f"HTTP {status}")
        if self.plan is not None:
            self._start_call(self.plan)

    def answered(self, response: httpx.Response) -> None:
        self._response = response
        self._root.attributes["http.response.status_code"] = response.status_code
        if self.plan is not None and response.is_success:
            with self._failing_open("A thread's state was not kept"):
                if self._was_rejected:
                    self.plan = self._session.abandon(self.plan)
                if draft := self._session.look_ahead(self.plan):
                    self._shared.write_notes(draft)

    def failed(self, error: Exception) -> None:
        self._root.error = type(error).__name__

    def finish(self) -> None:
        root, response = self._root, self._response
        with self._failing_open("A request's usage was not read"):
            if self.plan is not None:
                self._settle(self.plan)
        if response is not None and response.is_error:
            root.error = f"HTTP {response.status_code}"
        status: Status = "error" if root.error else "ok" if self.is_complete else "cancelled"
        self._finish_call(status, root.error)
        self._recorder.finish(root, self._span, status)

    def _read(self) -> tuple[RequestPlan | None, bool]:
        given = self.request
        request = read_request(given.path, given.headers.get("content-encoding", ""), given.body)
        if request is None:
            return None, False
        named = (given.headers.get(name) for name in _CONVERSATION_HEADERS)
        plan = self._session.read(request, next(filter(None, named), "")[:100])
        if not (is_due := self._session.policy.is_due(plan)):
            with self._failing_open("A thread's state was not kept"):
                self._session.note(plan)
        return plan, is_due

    async def _compact(self, plan: RequestPlan) -> RequestPlan:
        step, span = self._recorder.start("code", "compact", {}, self._root, self._span)
        status: Status = "cancelled"
        try:
            before = plan
            plan = await to_thread.run_sync(self._session.compact, plan, abandon_on_cancel=True)
            status = "error" if plan.failure and not plan.compaction else "ok"
        finally:
            if plan.failure:
                self._event(plan.failure + " The request went without it." * (status != "ok"))
            if plan.compaction is not None:
                with self._failing_open("A compaction was not traced"):
                    step.attributes |= self._compaction_attributes(before, plan)
            self._recorder.finish(step, span, status)
        return plan

    def _compaction_attributes(self, before: RequestPlan, after: RequestPlan) -> dict[str, Any]:
        """Returns the trace attributes that describe a compaction.

        They hold only numbers and names. The text stays in the state folder, where it expires.
        """
        assert after.compaction is not None and after.checkpoint is not None
        result, scale = after.compaction, after.thread.account.scale
        folder = self._shared.state.omitted / after.checkpoint.folder
        archived = set(os.listdir(folder))

        def fate_of(step: int) -> str:
            """Returns what happened to a step, counting what earlier compactions removed too."""
            fate = result.fates.get(step, "dropped")
            return "cut" if fate == "kept" and f"{step}.txt" in archived else fate

        numbers = range(1, max(result.fates, default=0) + 1)
        spans = [(fate, list(steps)) for fate, steps in groupby(numbers, fate_of)]
        return {
            "tokens_before": round(scale * before.size),
            "tokens_after": round(scale * after.size),
            "cache_was_warm": before.is_warm,
            "steps": " ".join(f"{fate}:{steps[0]}-{steps[-1]}" for fate, steps in spans),
            "files": len(result.ledger.files),
            "notes": len(result.notes),
            "folder": str(folder),
            "checkpoint": after.checkpoint.id,
        }

    def _settle(self, plan: RequestPlan) -> None:
        facts, response = self._root.attributes, self._response
        facts |= {"conversation": plan.conversation, "thread": plan.thread.id}
        facts["model"] = _model(plan)
        self._totals.conversations[plan.conversation] = None
        self._totals.compactions += plan.compaction is not None and not self._was_rejected
        if self._only_counts or response is None or not response.is_success:
            return
        usage = read_usage(bytes(self.reply), response.headers.get("content-encoding", ""))
        # Some clients hang up as soon as they have read the last event.
        self.is_complete |= self._root.error is None and usage is not None and usage.output > 1
        bill = self._session.settle(plan, usage)
        facts |= asdict(bill) | {"is_estimate": usage is None, "is_held_out": plan.is_held_out}
        window, scale = plan.terms.prices.window, plan.thread.account.scale
        if plan.checkpoint and window and scale * (plan.whole + plan.tools) > _NEARLY_FULL * window:
            self._totals.warn(_TOO_LONG_TO_LEAVE)
        self._totals.requests += 1
        self._totals.bill += bill
        if usage is not None and self._call is not None:
            is_priced = plan.terms.prices.is_known
            self._call[0].own_usage = Usage(
                input_tokens=usage.input,
                output_tokens=usage.output,
                cached_tokens=usage.cached,
                cache_write_tokens=usage.written,
                cost=bill.dollars if is_priced else 0.0,
                unpriced_calls=int(not is_priced),
            )
        if usage is not None and self._session.policy.holdout:
            self._shared.state.add_bill(plan.conversation, plan.is_held_out, bill.dollars)

    def _start_call(self, plan: RequestPlan) -> None:
        if not self._only_counts:
            facts = {COMPACTED: True} if plan.checkpoint and not self._was_rejected else {}
            self._call = self._recorder.start("chat", _model(plan), facts, self._root, self._span)

    def _finish_call(self, status: Status, error: str | None) -> None:
        call, self._call = self._call, None
        if call is not None:
            call[0].error = error
            self._recorder.finish(*call, status)

    def _event(self, text: str) -> None:
        facts = self._root.attributes
        facts["event"] = f"{facts.get('event', '')} {text}".strip()
        self._totals.warn(text)

    @contextmanager
    def _failing_open(self, outcome: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # only its type is shown: its message may quote the user
            self._event(f"{outcome} ({type(error).__name__}).")


def _model(plan: RequestPlan) -> str:
    return storable(plan.request.model[:100])
