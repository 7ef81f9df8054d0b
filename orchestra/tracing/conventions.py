"""Maps steps to the span names and attributes of the OpenTelemetry GenAI conventions, v0.1.0."""

from __future__ import annotations

from typing import Any

from orchestra.tracing.critical_path import MODEL_PHASES
from orchestra.tracing.step import Step
from orchestra_engine.request import JsonSchema, Request

USAGE_NAMES = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "pinned_tokens": "orchestra.usage.pinned_tokens",
    "passes": "orchestra.usage.passes",
    "cost": "orchestra.usage.cost",
    "unpriced_calls": "orchestra.usage.unpriced_calls",
}
TIMING_NAMES = {
    **{phase: f"orchestra.time.{phase}" for phase in MODEL_PHASES},
    "batch_size": "orchestra.batch_size",
}
SCOPE = "orchestra"
KIND = "orchestra.kind"
STATUS = "orchestra.status"
PROVIDER = "gen_ai.provider.name"
COMPACTED = "gen_ai.conversation.compacted"
SESSION = "gen_ai.conversation.id"
ATTEMPTS = "attempts"
FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"

# kind: the operation, and the attribute that holds the step's name
_OPERATIONS = {
    "agent": ("invoke_agent", "gen_ai.agent.name"),
    "chat": ("chat", "gen_ai.request.model"),
    "read": ("read", "gen_ai.request.model"),
    "embed": ("embeddings", "gen_ai.request.model"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
}


def identify(step: Step) -> tuple[str, dict[str, Any]]:
    """The span's name, and the attributes that samplers and metrics go by."""
    if step.kind not in _OPERATIONS:
        return step.label, {}
    operation, name_attribute = _OPERATIONS[step.kind]
    operation = step.attributes.get("gen_ai.operation.name", operation)
    attributes = {"gen_ai.operation.name": operation, name_attribute: step.name}
    if PROVIDER in step.attributes:
        attributes[PROVIDER] = step.attributes[PROVIDER]
    return f"{operation} {step.name}", attributes


def request_attributes(request: Request) -> dict[str, Any]:
    """Returns a request's settings as attributes, except stop strings, which may be user text."""
    attributes = {
        "gen_ai.operation.name": None if request.prompt is None else "text_completion",
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.temperature": request.temperature,
        "gen_ai.request.top_p": request.top_p,
        "gen_ai.request.top_k": request.top_k,
        "gen_ai.request.presence_penalty": request.presence_penalty or None,
        "gen_ai.request.frequency_penalty": request.frequency_penalty or None,
        "gen_ai.request.seed": request.seed,
        "gen_ai.request.reasoning.level": request.effort,
        "gen_ai.output.type": "json" if isinstance(request.format, JsonSchema) else None,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def final_attributes(step: Step, is_root: bool) -> dict[str, Any]:
    attributes = {
        name if "." in name else f"orchestra.{name}": value
        for name, value in step.attributes.items()
    }
    attributes[KIND] = step.kind
    if is_root:
        attributes["orchestra.root"] = True
    if step.status != "ok":
        attributes[STATUS] = step.status
    if step.error is not None:
        attributes["error.type"] = step.error
    if step.own_usage is not None:
        for field, name in USAGE_NAMES.items():
            if (value := getattr(step.own_usage, field)) or field == "output_tokens":
                attributes[name] = value
    if step.timings is not None:
        for field, name in TIMING_NAMES.items():
            if value := getattr(step.timings, field):
                attributes[name] = value
    if step.kind in ("load", "fallback"):
        attributes[f"orchestra.time.{step.kind}"] = step.duration
    return attributes
