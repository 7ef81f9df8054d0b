"""Turns the spans that other processes export over OTLP back into stored runs."""

from __future__ import annotations

import math
import threading
from typing import Any, get_args

from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from orchestra.tracing import conventions
from orchestra.tracing.critical_path import MODEL_PHASES
from orchestra.tracing.step import Kind, Status, Step
from orchestra.tracing.store import TraceStore
from orchestra_engine.completion import Timings, Usage
from orchestra_engine.errors import InputError

_MAX_WAITING = 200_000
_MAX_AMOUNT = 2**40


class SpanReceiver:
    """Assembles received spans into runs, and stores them.

    A run is stored when its root span arrives, which is last. Other libraries' spans are skipped.

    `receive` blocks, and may be called from several threads.
    """

    def __init__(self, store: TraceStore) -> None:
        self._store = store
        self._lock = threading.Lock()
        # Finished subtrees by their parent's trace and span id, oldest first.
        self._waiting: dict[tuple[str, str | None], dict[str, Step]] = {}
        self._num_waiting = 0

    def receive(self, body: bytes) -> None:
        """Takes in one OTLP/HTTP trace export, as uncompressed protobuf."""
        try:
            request = ExportTraceServiceRequest.FromString(body)
        except DecodeError as error:
            raise InputError("The body is not OTLP spans. Export them as http/protobuf.") from error
        steps = [
            _step(span)
            for resource in request.resource_spans
            for scope in resource.scope_spans
            if scope.scope.name == conventions.SCOPE
            for span in scope.spans
        ]
        with self._lock:
            roots = self._assemble(sorted(steps, key=lambda step: step.end_ns))
            # An exporter that missed our answer sends the same spans again.
            self._store.add(*(root for root in roots if not self._store.has_ended(root.span_id)))

    def _assemble(self, steps: list[Step]) -> list[Step]:
        roots = {}
        for step in steps:
            children = self._waiting.pop((step.trace_id, step.span_id), {})
            step.children = sorted(children.values(), key=lambda child: child.start_ns)
            if step.attributes.pop("root", False):
                roots[step.span_id] = step
                self._num_waiting -= _size(step) - 1
                continue
            siblings = self._waiting.setdefault((step.trace_id, step.parent_id), {})
            self._num_waiting += 1
            if siblings.setdefault(step.span_id, step) is not step:
                self._num_waiting -= _size(step)
        while self._num_waiting > _MAX_WAITING:  # left by processes that were killed
            oldest = self._waiting.pop(next(iter(self._waiting)))
            self._num_waiting -= sum(map(_size, oldest.values()))
        return list(roots.values())


def _size(step: Step) -> int:
    return sum(1 for _ in step)


def _step(span: Span) -> Step:
    attributes = {pair.key: _value(pair.value) for pair in span.attributes}
    kind = attributes.pop(conventions.KIND, None)
    status = attributes.pop(conventions.STATUS, "ok")
    start_ns, end_ns = span.start_time_unix_nano, span.end_time_unix_nano
    has_ids = len(span.trace_id) == 16 and len(span.span_id) == 8
    is_known = kind in get_args(Kind) and status in get_args(Status)
    if not (has_ids and is_known and start_ns <= end_ns < 2**62):
        raise InputError(f"The span {span.name[:80]!r} is malformed. Send Orchestra's own spans.")
    error = attributes.pop("error.type", None)
    step = Step(
        kind,
        span.name if kind == "code" else span.name.partition(" ")[2],
        start_ns,
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex() or None,
        duration_ns=end_ns - start_ns,
        status=status,
        error=None if error is None else str(error),
    )
    usage = _take(attributes, conventions.USAGE_NAMES)
    timings = _take(attributes, conventions.TIMING_NAMES)
    if usage:
        step.own_usage = Usage(**{k: v if k == "cost" else int(v) for k, v in usage.items()})
    if kind in ("chat", "read") and (usage or timings.keys() & MODEL_PHASES):
        step.timings = Timings(**timings)
    step.attributes = {name.removeprefix("orchestra."): v for name, v in attributes.items()}
    return step


def _take(attributes: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    amounts = {field: attributes.pop(name, math.nan) for field, name in names.items()}
    return {
        field: amount
        for field, amount in amounts.items()
        if isinstance(amount, int | float) and 0 <= amount < _MAX_AMOUNT
    }


def _value(value: AnyValue) -> Any:
    match field := value.WhichOneof("value"):
        case "string_value" | "bool_value" | "int_value" | "double_value":
            return getattr(value, field)
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case _:
            return None
