"""Builds one run's tree of steps, and mirrors each step as an OpenTelemetry span."""

from __future__ import annotations

import os
import random
from time import perf_counter_ns, time_ns
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context as OtelContext
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from orchestra.tracing import conventions
from orchestra.tracing.content import content_attributes
from orchestra.tracing.step import Kind, Status, Step
from orchestra.tracing.telemetry import Telemetry

# Not the global generator: two processes that both call random.seed(0) must not share ids.
_ids = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


class StepRecorder:
    root: Step

    def __init__(self, telemetry: Telemetry) -> None:
        self.captures_content = telemetry.captures_content
        self._telemetry = telemetry
        self._tracer = telemetry.tracer()
        self._metrics = telemetry.metrics()
        self._writer = telemetry.writer
        # Wall-clock times that still never run backwards within the run.
        self._epoch_ns = time_ns() - perf_counter_ns()

    def start_root(self, name: str, traceparent: str | None) -> tuple[Step, trace.Span | None]:
        """Opens the run's root step and its span.

        The parent is `traceparent` if that is valid, else the application's current span.
        """
        step, span = self._open_root(name, traceparent)
        if self._writer is not None:
            self._writer.add(step, step)
        return step, span

    def now_ns(self) -> int:
        return self._epoch_ns + perf_counter_ns()

    def _open_root(self, name: str, traceparent: str | None) -> tuple[Step, trace.Span | None]:
        context = None
        if traceparent is not None:
            context = TraceContextTextMapPropagator().extract({"traceparent": traceparent}) or None
        parent = trace.get_current_span(context).get_span_context()
        step = self.root = Step("agent", name, self._epoch_ns + perf_counter_ns())
        span = self._start_span(step, context)
        trace_id = (parent if span is None else span.get_span_context()).trace_id
        step.trace_id = f"{trace_id or _ids.getrandbits(128):032x}"
        if parent.is_valid:
            step.parent_id = f"{parent.span_id:016x}"
        return step, span

    def start(
        self,
        kind: Kind,
        name: str,
        attributes: dict[str, Any],
        parent: Step,
        parent_span: trace.Span | None,
    ) -> tuple[Step, trace.Span | None]:
        now = self._epoch_ns + perf_counter_ns()
        step = Step(kind, name, now, attributes, parent.trace_id, "", parent.span_id)
        parent.children.append(step)
        context = None if parent_span is None else trace.set_span_in_context(parent_span)
        return step, self._start_span(step, context)

    def capture(self, step: Step, **content: object) -> None:
        if self.captures_content:
            step.attributes.update(content_attributes(step.kind, content))

    def elapsed(self, step: Step) -> float:
        return (self._epoch_ns + perf_counter_ns() - step.start_ns) / 1e9

    def time_chunk(self, step: Step, previous: float) -> float:
        """Records the time since a stream's `previous` chunk, and returns the time of this one."""
        now = self.elapsed(step)
        if self._metrics is not None:
            self._metrics.record_chunk(step, now - previous)
        return now

    def finish(self, step: Step, span: trace.Span | None, status: Status) -> None:
        end_ns = self._epoch_ns + perf_counter_ns()
        step.duration_ns = end_ns - step.start_ns
        step.status = status
        if span is not None:
            span.set_attributes(conventions.final_attributes(step, step is self.root))
            if step.error is not None:
                span.set_status(trace.StatusCode.ERROR)
            span.end(end_ns)
        if self._metrics is not None:
            self._metrics.record(step)
        if self._writer is not None:
            self._writer.add(self.root, step)
        if self._telemetry.watchers:
            self._telemetry.notify_watchers(step)

    def _start_span(self, step: Step, context: OtelContext | None) -> trace.Span | None:
        if self._tracer is None:
            step.span_id = f"{_ids.getrandbits(64):016x}"
            return None
        name, attributes = conventions.identify(step)
        is_remote = "server.address" in step.attributes
        kind = trace.SpanKind.CLIENT if is_remote else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(name, context, kind, attributes, start_time=step.start_ns)
        # A tracer that is switched off hands back the parent's id, or none.
        span_id = span.get_span_context().span_id if span.is_recording() else _ids.getrandbits(64)
        step.span_id = f"{span_id:016x}"
        return span


def traceparent(step: Step, span: trace.Span | None) -> str:
    flags = 1 if span is None else span.get_span_context().trace_flags
    return f"00-{step.trace_id}-{step.span_id}-{flags:02x}"
