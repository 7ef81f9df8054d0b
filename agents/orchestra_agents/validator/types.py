"""What the validator takes and gives."""

from __future__ import annotations

from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator

from orchestra_agents.context import Rung

Verdict: TypeAlias = Literal["pass", "fail", "unknown"]

MAX_CLAIM_CHARACTERS = 50_000
MAX_SOURCE_CHARACTERS = 20_000_000


class ValidatorInput(BaseModel):
    """A `claim` with its `source` or `transcript`, or a `value` with its `schema`."""

    model_config = ConfigDict(extra="forbid", populate_by_name=True, serialize_by_alias=True)

    claim: str | None = Field(default=None, max_length=MAX_CLAIM_CHARACTERS)
    source: str | None = Field(default=None, max_length=MAX_SOURCE_CHARACTERS)
    transcript: list[Any] | dict[str, Any] | None = None
    """A coding agent's messages, or a request body that holds them."""
    value: Any = None
    json_schema: dict[str, Any] | bool | None = Field(default=None, alias="schema")

    @model_validator(mode="after")
    def _is_one_task(self) -> Self:
        has_evidence = self.source is not None or self.transcript is not None
        if self.claim is None and (has_evidence or "value" not in self.model_fields_set):
            raise ValueError("give a claim and a source or transcript, or a value and a schema")
        if self.claim is not None and (self.value is not None or self.json_schema is not None):
            raise ValueError("give a claim or a value, not both")
        if self.source is not None and self.transcript is not None:
            raise ValueError("give a source or a transcript, not both")
        return self


class Reason(BaseModel):
    """One finding, and the place that it concerns."""

    check: str
    """`schema`, `path`, `name`, `number`, `quote`, `entailment`, `transcript`, `input`, or the
    name of one of the user's checks."""
    verdict: Verdict
    message: str
    pointer: str | None = None
    """A JSON Pointer into the value."""
    span: tuple[int, int] | None = None
    """Character offsets into the claim."""
    evidence: str | None = None
    """The closest text of the source, or the step of the transcript that decides."""
    evidence_span: tuple[int, int] | None = None
    """Character offsets of `evidence` in the source."""


class Validation(BaseModel):
    verdict: Verdict
    score: float
    """The probability of a pass."""
    reasons: list[Reason] = []
    rung: Rung = "exact"
    unchecked: list[str] = []
    """What could not be checked, and why."""

    @classmethod
    def of(cls, reasons: list[Reason]) -> Validation:
        """What exact findings add up to: the worst of them."""
        found = {reason.verdict for reason in reasons}
        if "fail" in found:
            return cls(verdict="fail", score=0.0, reasons=reasons)
        if "unknown" in found:
            return cls(verdict="unknown", score=0.5, reasons=reasons)
        return cls(verdict="pass", score=1.0, reasons=reasons)
