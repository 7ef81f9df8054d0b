"""What the validator takes and gives."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from orchestra_agents.context import Rung
from orchestra_agents.text.grounding import MAX_SOURCE_CHARACTERS as MAX_SOURCE_CHARACTERS
from orchestra_agents.text.grounding import Mention
from orchestra_engine.errors import InputError

Verdict: TypeAlias = Literal["pass", "fail", "unknown"]

MAX_CLAIM_CHARACTERS = 50_000
MAX_TRANSCRIPT_BYTES = 256 * 2**20


class ValidatorInput(BaseModel):
    """A `claim` with its `source` or `transcript`, or a `value` with its `schema`."""

    model_config = ConfigDict(extra="forbid", populate_by_name=True, serialize_by_alias=True)

    claim: str | None = Field(default=None, max_length=MAX_CLAIM_CHARACTERS)
    source: str | None = Field(default=None, max_length=MAX_SOURCE_CHARACTERS)
    transcript: list[Any] | dict[str, Any] | None = None
    """A coding agent's messages, a request body or a log. In Python, also a file's `Path`.
    Without a claim, the agent's last message is checked."""
    value: Any = None
    json_schema: dict[str, Any] | bool | None = Field(default=None, alias="schema")

    @field_validator("transcript", mode="before")
    @classmethod
    def _read_file(cls, transcript: Any) -> Any:
        if isinstance(transcript, str):  # a server must not open its callers' paths
            raise ValueError("give the messages themselves or, in Python, a pathlib.Path")
        if not isinstance(transcript, Path):
            return transcript
        try:
            with transcript.open("rb") as file:
                return read_transcript(str(transcript), file.read(MAX_TRANSCRIPT_BYTES + 1))
        except OSError as error:
            raise ValueError(f"cannot read {transcript}: {error.strerror}") from error

    @model_validator(mode="after")
    def _is_one_task(self) -> Self:
        has_claim = self.claim is not None or self.transcript is not None
        if not has_claim and (self.source is not None or "value" not in self.model_fields_set):
            raise ValueError("give a claim and a source or transcript, or a value and a schema")
        if has_claim and (self.value is not None or self.json_schema is not None):
            raise ValueError("give a claim or a value, not both")
        if self.source is not None and self.transcript is not None:
            raise ValueError("give a source or a transcript, not both")
        return self


def read_transcript(name: str, content: bytes) -> Any:
    from orchestra_agents.coding.transcripts.decoding import decode

    if len(content) > MAX_TRANSCRIPT_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_TRANSCRIPT_BYTES >> 20} MiB. Split it.")
    try:
        return decode(content, [])
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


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

    @classmethod
    def missing(cls, mention: Mention, place: str = "source") -> Reason:
        return cls(
            check=mention.kind,
            verdict="fail" if mention.is_certain else "unknown",
            message=f"The {mention.kind} {mention.text!r} is not in the {place}.",
            span=(mention.start, mention.end),
        )


class Validation(BaseModel):
    """A verdict of `pass`, `fail` or `unknown`, and the reasons for it."""

    verdict: Verdict
    score: float
    """The probability of a pass."""
    reasons: list[Reason] = []
    rung: Rung = "exact"
    unchecked: list[str] = []
    """What could not be checked, and why."""

    @classmethod
    def of(cls, reasons: list[Reason]) -> Validation:
        """Combines exact findings. The worst of them decides."""
        reasons = sorted(reasons, key=lambda each: ("fail", "unknown", "pass").index(each.verdict))
        found = {reason.verdict for reason in reasons}
        if "fail" in found:
            return cls(verdict="fail", score=0.0, reasons=reasons)
        if "unknown" in found:
            return cls(verdict="unknown", score=0.5, reasons=reasons)
        return cls(verdict="pass", score=1.0, reasons=reasons)


ValidatorOutput = Validation
