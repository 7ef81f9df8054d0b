"""A run in progress, and each of its steps while that step is open."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from types import TracebackType
from typing import Any, Self

import anyio
from opentelemetry import context as otel_context
from opentelemetry import trace

from orchestra.runtime.journal import CallPath, Journal, is_suspension
from orchestra.runtime.limits import Limits, UsageMeter
from orchestra.runtime.resources import Resources
from orchestra.tracing.recorder import StepRecorder, traceparent
from orchestra.tracing.step import Kind, Status, Step
from orchestra_engine.errors import InputError
from orchestra_engine.request import Message

Emit = Callable[[str], Awaitable[None]]
Listener = Callable[[dict[str, Any]], Awaitable[None]]

_YIELD_SECONDS = 0.002
_TIMER_SLACK_SECONDS = 0.002  # an event loop may fire a timer a little early

current_frame: ContextVar[Frame | None] = ContextVar("orchestra_frame", default=None)


class RunState:
    def __init__(self, resources: Resources, recorder: StepRecorder, limits: Limits) -> None:
        self.resources = resources
        self.recorder = recorder
        self.meter = UsageMeter(limits)
        self.journal = Journal()
        self.session: str | None = None
        self.deps: Any = None
        self.listener: Listener | None = None
        self.remembered: list[list[Message]] = []
        """The tool calls and results that its session should keep."""
        self._next_yield = monotonic() + _YIELD_SECONDS
        # anyio's own function would look for the running backend anew at every step.
        self._check_cancelled = anyio.lowlevel.current_token().backend_class.checkpoint_if_cancelled

    def root(self, name: str, parent: str | None) -> Frame:
        if parent is None and (outer := current_frame.get()) and outer.span is None:
            parent = outer.traceparent  # a run within a run, with no provider to link them
        return self.frame_of(*self.recorder.start_root(name, parent))

    def frame_of(self, root: Step, span: trace.Span | None) -> Frame:
        call_path = CallPath(None, root.name, 1, self.journal.current_task(), None)
        return Frame(self, root, span, monotonic() + scope_remaining(), False, call_path)

    async def notify(self, event: dict[str, Any]) -> None:
        if self.listener is not None:
            await self.listener(event)

    def checkpoint(self) -> Awaitable[None]:
        """Checks for cancellation, and now and then yields to the event loop.

        Steps that never wait must still let timers fire and other tasks run.

        A turn of the event loop costs more than the rest of a step, so it is taken only so often.
        """
        now = monotonic()
        if now < self._next_yield:
            return self._check_cancelled()
        self._next_yield = now + _YIELD_SECONDS
        return anyio.lowlevel.checkpoint()


class Frame:
    """An open step, with its span, deadline and call path.

    Entering it makes it the parent of new steps, and of the application's own spans.
    """

    __slots__ = ("_otel_token", "_token", "call_path", "deadline", "is_deep", "run", "span", "step")

    def __init__(
        self,
        run: RunState,
        step: Step,
        span: trace.Span | None,
        deadline: float,
        is_deep: bool,
        call_path: CallPath,
    ) -> None:
        self.run = run
        self.step = step
        self.span = span
        self.deadline = deadline  # on the clock of time.monotonic
        self.is_deep = is_deep
        self.call_path = call_path

    def tier(self, asked: str) -> str:
        return "deep" if self.is_deep else asked

    def open(
        self, kind: Kind, name: str, attributes: dict[str, Any], call_path: CallPath | None = None
    ) -> Frame:
        step, span = self.run.recorder.start(kind, name, attributes, self.step, self.span)
        return Frame(self.run, step, span, self.deadline, self.is_deep, call_path or self.call_path)

    def open_tool(
        self, name: str, call_id: str | None, agent: str, call_path: CallPath | None = None
    ) -> Frame:
        attributes = {"gen_ai.tool.type": "function", "gen_ai.agent.name": agent}
        if call_id:
            attributes["gen_ai.tool.call.id"] = call_id
        return self.open("tool", name, attributes, call_path)

    def copy(self) -> Frame:
        """Returns a copy of this frame, for a call with its own deadline, tier or call path."""
        return Frame(self.run, self.step, self.span, self.deadline, self.is_deep, self.call_path)

    def close(self, error: BaseException | None) -> None:
        status: Status = "ok"
        if isinstance(error, Exception):
            status = "timeout" if isinstance(error, TimeoutError) else "error"
            if error is self.run.journal.fault:  # the run is kept, and can be recovered
                status = "interrupted"
            self.step.error = type(error).__name__
            self.run.recorder.capture(self.step, error=error)
        elif error is not None:
            is_late = monotonic() + _TIMER_SLACK_SECONDS >= self.deadline
            status = "timeout" if is_late else "cancelled"
            if is_suspension(error):
                status = "waiting" if self.run.journal.fault is None else "interrupted"
        self.run.recorder.finish(self.step, self.span, status)

    @property
    def traceparent(self) -> str:
        return traceparent(self.step, self.span)

    @contextmanager
    def time_limit(self, timeout: float | None) -> Iterator[None]:
        seconds = checked_timeout(timeout)
        self.deadline = min(self.deadline, monotonic() + seconds)
        with anyio.move_on_after(seconds) as scope:
            yield
        if scope.cancelled_caught:
            raise timed_out(self.step.name, seconds)

    def __enter__(self) -> Self:
        self._token = current_frame.set(self)
        if self.span is not None:
            self._otel_token = otel_context.attach(trace.set_span_in_context(self.span))
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(error)
        if self.span is not None:
            otel_context.detach(self._otel_token)
        current_frame.reset(self._token)


def checked_timeout(timeout: float | None) -> float:
    if timeout is not None and not timeout >= 0:
        raise InputError(f"timeout is {timeout}. Give 0 or more seconds, or None.")
    return math.inf if timeout is None else timeout


def timed_out(name: str, seconds: float) -> TimeoutError:
    return TimeoutError(f"{name} did not finish within {seconds:g} s. Allow it more time.")


def scope_remaining() -> float:
    """Seconds left in the enclosing cancel scopes, whoever opened them."""
    try:
        deadline = anyio.current_effective_deadline()
    except RuntimeError:  # a worker thread has no scopes
        return math.inf
    return deadline - anyio.current_time()
