"""The metrics of the GenAI conventions v0.1.0, and our own, from finished steps."""

from __future__ import annotations

from typing import Any

from opentelemetry.metrics import Histogram, Meter

from orchestra.tracing.conventions import FIRST_CHUNK, identify
from orchestra.tracing.critical_path import reported_phases
from orchestra.tracing.step import Step
from orchestra_engine.completion import Usage

# The conventions' buckets double from 0.01 s. Ours go lower as well, for sub-agents of plain code.
_SECONDS = [0.01 * 2.0**power for power in range(-4, 17)]
_CALLS = [2.0**power for power in range(8)]
_BUCKETS = {"s": _SECONDS, "{token}": [4.0**power for power in range(14)]}
_INFERENCE = "gen_ai.client.inference"
_TOKEN_COUNTERS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_write.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
}


class Metrics:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str = "s") -> Histogram:
            buckets = _BUCKETS.get(unit, _CALLS)
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

        inference = histogram(f"{_INFERENCE}.duration")
        self._durations = {
            "agent": histogram("gen_ai.invoke_agent.duration"),
            "tool": histogram("gen_ai.execute_tool.duration"),
            "chat": inference,
            "read": inference,
            "embed": histogram("gen_ai.client.embeddings.duration"),
        }
        self._first_chunk = histogram(f"{_INFERENCE}.time_to_first_chunk")
        self._next_chunk = histogram(f"{_INFERENCE}.time_per_output_chunk")
        self._model_calls = histogram("gen_ai.invoke_agent.inference_calls", "{inference_call}")
        self._tool_calls = histogram("gen_ai.invoke_agent.tool_calls", "{tool_call}")
        self._input_tokens = histogram(f"{_INFERENCE}.operation.input_tokens", "{token}")
        self._output_tokens = histogram(f"{_INFERENCE}.operation.output_tokens", "{token}")
        self._tokens = {
            field: meter.create_counter(f"{_INFERENCE}.usage.{name}", "{token}")
            for field, name in _TOKEN_COUNTERS.items()
        }
        self._phases = histogram("orchestra.phase.duration")
        self._passes = meter.create_counter("orchestra.passes", "{pass}")
        self._cost = meter.create_counter("orchestra.cost", "{USD}")

    def record(self, step: Step) -> None:
        if step.kind in ("load", "fallback"):
            self._phases.record(step.duration, {"orchestra.phase": step.kind})
        if step.kind not in self._durations:
            return
        _, attributes = identify(step)
        if step.error is not None:
            attributes["error.type"] = step.error
        self._durations[step.kind].record(step.duration, attributes)
        if step.kind == "agent" and (kinds := _own_calls(step)):
            self._model_calls.record(kinds.count("chat") + kinds.count("read"), attributes)
            self._tool_calls.record(kinds.count("tool"), attributes)
        if FIRST_CHUNK in step.attributes:
            self._first_chunk.record(step.attributes[FIRST_CHUNK], attributes)
        if step.own_usage is not None:
            self._record_usage(step.own_usage, attributes)
        for phase, seconds in reported_phases(step).items():
            self._phases.record(seconds, {**attributes, "orchestra.phase": phase})

    def record_chunk(self, step: Step, seconds: float) -> None:
        _, attributes = identify(step)
        self._next_chunk.record(seconds, attributes)

    def _record_usage(self, usage: Usage, attributes: dict[str, Any]) -> None:
        self._input_tokens.record(usage.input_tokens, attributes)
        self._output_tokens.record(usage.output_tokens, attributes)
        for field, counter in self._tokens.items():
            if count := getattr(usage, field):
                counter.add(count, {**attributes, "gen_ai.token.modality": "text"})
        if usage.passes:
            self._passes.add(usage.passes, attributes)
        if usage.cost:
            self._cost.add(usage.cost, attributes)


def _own_calls(agent: Step) -> list[str]:
    """The kind of each call to a model or tool, without those that its sub-agents made."""
    kinds: list[str] = []
    pending = list(agent.children)
    while pending:
        step = pending.pop()
        if step.kind in ("chat", "read", "tool"):
            kinds.append(step.kind)
        if step.kind != "agent":
            pending.extend(step.children)
    return kinds
