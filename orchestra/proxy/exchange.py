"""One request from start to end: planned, settled and traced. No fault in here may stop it."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

import httpx
from anyio import to_thread
from opentelemetry.trace import Span

from orchestra.proxy.planner import Plan, Planner
from orchestra.proxy.pricing import Bill
from orchestra.proxy.usage import read_usage
from orchestra.proxy.wire import is_model_route, read_request, write_body
from orchestra.tracing.conventions import COMPACTED
from orchestra.tracing.recorder import Recorder
from orchestra.tracing.schema import storable
from orchestra.tracing.step import Status, Step
from orchestra.tracing.telemetry import Telemetry
from orchestra_engine.completion import Usage

logger = logging.getLogger(__name__)

_CONVERSATION_HEADERS = ("x-claude-code-session-id", "session-id", "session_id", "x-session-id")


@dataclass
class Totals:
    requests: int = 0
    compactions: int = 0
    bill: Bill = field(default_factory=Bill)
    events: Counter[str] = field(default_factory=Counter)


class Exchange:
    """Its trace is a run named `proxy`, whose attributes the dashboard's Savings page reads."""

    def __init__(
        self, planner: Planner, telemetry: Telemetry, totals: Totals, headers: httpx.Headers
    ) -> None:
        self.plan: Plan | None = None
        self.reply = bytearray()
        self.is_complete = False
        self._planner, self._totals, self._headers = planner, totals, headers
        self._response: httpx.Response | None = None
        self._was_rejected = False
        self._recorder = Recorder(telemetry)
        self._root, self._span = self._recorder.start_root("proxy", None)
        self._call: tuple[Step, Span | None] | None = None

    async def rewrite(self, method: str, path: str, body: bytes) -> bytes | None:
        """What to send in place of the body, if anything."""
        self._root.attributes["http.request.method"] = method
        if method != "POST" or not is_model_route(path):
            return None
        with self._failing_open("The request was passed on unread"):
            plan, is_due = await to_thread.run_sync(
                self._read, path, body, limiter=self._planner.readers
            )
            if plan is None:
                return None
            if is_due:
                plan = await self._compact(plan)
            view = plan.request.with_messages(plan.view)
            compacted = write_body(view) if plan.checkpoint else None
            self.plan = plan
            self._start_call(plan)
            return compacted
        return None

    def rejected(self, status: int) -> None:
        self._was_rejected = True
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
                    self.plan = self._planner.abandon(self.plan)
                self._planner.look_ahead(self.plan)

    def failed(self, error: Exception) -> None:
        self._root.error = type(error).__name__

    def finish(self) -> None:
        root, response = self._root, self._response
        if root.status != "running":
            return
        with self._failing_open("A request's usage was not read"):
            if self.plan is not None:
                self._settle(self.plan)
        if response is not None and response.is_error:
            root.error = f"HTTP {response.status_code}"
        status: Status = "error" if root.error else "ok" if self.is_complete else "cancelled"
        self._finish_call(status, root.error)
        self._recorder.finish(root, self._span, status)

    def _read(self, path: str, body: bytes) -> tuple[Plan | None, bool]:
        request = read_request(path, self._headers.get("content-encoding", ""), body)
        if request is None:
            return None, False
        plan = self._planner.read(request)
        if not (is_due := self._planner.is_due(plan)):
            with self._failing_open("A thread's state was not kept"):
                self._planner.note(plan)
        return plan, is_due

    async def _compact(self, plan: Plan) -> Plan:
        step, span = self._recorder.start("code", "compact", {}, self._root, self._span)
        status: Status = "cancelled"
        try:
            before, plan = plan, await self._planner.compact(plan)
            status = "error" if plan.failure else "ok"
        finally:
            if plan.failure:
                self._event(f"{plan.failure} The request went without it.")
            if plan.compaction is not None:
                self._totals.compactions += 1
                with self._failing_open("A compaction was not traced"):
                    step.attributes |= self._kept(before, plan)
            self._recorder.finish(step, span, status)
        return plan

    def _kept(self, before: Plan, after: Plan) -> dict[str, Any]:
        """Numbers and names only. The text is in the state folder, which expires."""
        assert after.compaction is not None and after.checkpoint is not None
        result, scale = after.compaction, after.thread.account.scale
        folder = self._planner.state.omitted / after.checkpoint.id
        archived = set(os.listdir(folder))

        def fate_of(step: int) -> str:
            """Earlier compactions' losses count too."""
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
        }

    def _settle(self, plan: Plan) -> None:
        named = (self._headers.get(name) for name in _CONVERSATION_HEADERS)
        conversation = next(filter(None, named), "")[:100]
        facts = self._root.attributes
        facts |= {"conversation": conversation or plan.thread.id, "thread": plan.thread.id}
        facts["model"] = _model(plan)
        response = self._response
        if plan.request.only_counts or response is None or not response.is_success:
            return
        usage = read_usage(bytes(self.reply), response.headers.get("content-encoding", ""))
        # Some clients hang up as soon as they have read the last event.
        self.is_complete |= usage is not None and usage.output > 1
        bill = self._planner.settle(plan, usage)
        facts |= asdict(bill) | {"is_estimate": usage is None}
        self._totals.requests += 1
        self._totals.bill += bill
        if usage is not None and self._call is not None:
            self._call[0].own_usage = Usage(
                input_tokens=usage.input, output_tokens=usage.output, cached_tokens=usage.cached
            )

    def _start_call(self, plan: Plan) -> None:
        if not plan.request.only_counts:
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
        self._totals.events[text] += 1
        logger.warning("%s", text)

    @contextmanager
    def _failing_open(self, outcome: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # only its type is shown: its message may quote the user
            self._event(f"{outcome} ({type(error).__name__}).")


def _model(plan: Plan) -> str:
    return storable(str(plan.request.body.get("model"))[:100])
