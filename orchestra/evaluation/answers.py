"""Which part of an agent's output is its answer, and whether the agent vouches for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel

from orchestra.examples.inputs import form_of_type
from orchestra_agents.agent import Agent
from orchestra_agents.declared.escalation import Answer, Escalate
from orchestra_agents.extractor import Extractor, ExtractorOutput
from orchestra_agents.forms.fields import FormField, form_of
from orchestra_agents.router import RouterOutput
from orchestra_agents.skills.shorthand import WHOLE
from orchestra_agents.summarizer import SummarizerOutput
from orchestra_agents.tool_lookup import ToolLookupOutput
from orchestra_agents.triage import TriageOutput
from orchestra_agents.validator import Validation

SURE = "sure"
"""The field in which a user's agent says whether it vouches for its answer."""

_ANYTHING = FormField.of("", {}, {})


@dataclass(frozen=True)
class AgentAnswer:
    answer: Any
    is_sure: bool | None
    """None where the agent does not say."""
    unsure: list[str] | None = None
    """The fields that the agent is unsure of, if it reports them separately."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """For a single-value answer, the output's fields, which an `expected` object may name."""


@dataclass(frozen=True)
class AnswerForm:
    answer: FormField
    read: Callable[[Any], AgentAnswer]
    """Reads the answer from the output's JSON."""
    details: FormField | None = None
    is_extracted: bool = False
    """Whether the answer follows the user's own schema, so that every field is scored."""
    written: FormField | None = None
    """The serialized form of a user's output, with computed fields and serializers' types."""

    def for_input(self, input: Any) -> AnswerForm:
        schema = getattr(input, "schema_", None) if self.is_extracted else None
        return self if schema is None else replace(self, answer=form_of(schema))


def answer_form(agent: Agent[Any, Any], shared: Mapping[str, Any]) -> AnswerForm:
    """Returns the schema of an agent's answer, and how to read the answer from its output.

    An output with the same fields as a built-in agent's is read the same way.
    """
    output = form_of_type(agent.output_adapter)

    def is_like(model: type[BaseModel]) -> bool:
        return output.members.keys() == model.model_fields.keys()

    if is_like(Answer):
        if isinstance(agent, Escalate):
            return _escalated_form(answer_form(agent.agent, shared))
        return _escalated_form(AnswerForm(output.members["value"], _read_user_output))
    if is_like(ExtractorOutput):
        schema = shared.get("schema") or (agent.schema if isinstance(agent, Extractor) else None)
        answer = form_of(schema) if isinstance(schema, Mapping) else _ANYTHING
        return AnswerForm(answer, _extracted, is_extracted=True)
    if is_like(ToolLookupOutput):
        return AnswerForm(FormField.of("name", {"type": ["string", "null"]}, {}), _tool, output)
    for model, name, is_sure in _SINGLE_ANSWERS:
        if is_like(model):
            return AnswerForm(output.members[name], _single(name, is_sure), output)
    return AnswerForm(
        output, _read_user_output, written=form_of_type(agent.output_adapter, "serialization")
    )


_SINGLE_ANSWERS: list[tuple[type[BaseModel], str, Callable[[Any], bool | None]]] = [
    (RouterOutput, "route", lambda output: not output["abstained"]),
    (Validation, "verdict", lambda output: output["verdict"] != "unknown"),
    (TriageOutput, "status", lambda output: output["status"] != "unknown"),
    (SummarizerOutput, "summary", lambda _: None),
]


def _single(name: str, is_sure: Callable[[Any], bool | None]) -> Callable[[Any], AgentAnswer]:
    return lambda output: AgentAnswer(output[name], is_sure(output), details=output)


def _tool(output: Any) -> AgentAnswer:
    name = output["tools"][0]["name"] if output["fits"] and output["tools"] else None
    call = {"name": name, "arguments": output["arguments"] or {}}
    return AgentAnswer(name, output["fits"], details=output | call)


def _extracted(output: Any) -> AgentAnswer:
    # A skill whose value is not a record reports the whole value as one field, `answer`.
    unsure = output["unsure"]
    return AgentAnswer(output["value"], not unsure, None if unsure == [WHOLE] else unsure)


def _escalated_form(inner: AnswerForm) -> AnswerForm:
    def read(output: Any) -> AgentAnswer:
        return replace(inner.read(output["value"]), is_sure=output["verified"], unsure=None)

    return replace(inner, read=read)


def _read_user_output(output: Any) -> AgentAnswer:
    is_sure = output.get(SURE) if isinstance(output, dict) else None
    return AgentAnswer(output, is_sure if isinstance(is_sure, bool) else None)
