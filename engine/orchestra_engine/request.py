"""What is asked of a model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from pydantic import BaseModel

from orchestra_engine.errors import InputError
from orchestra_engine.slots import DescribedForm, SlotForm

Message: TypeAlias = dict[str, Any]
"""A message in Chat Completions form."""

Effort: TypeAlias = Literal["instant", "low", "medium", "high"]


@dataclass(frozen=True)
class JsonSchema:
    """Output that is valid under a JSON Schema."""

    schema: Mapping[str, Any]
    shown: bool = True
    """Whether to tell a local model the schema, unless the messages already quote its keys."""

    @classmethod
    def of(cls, model: type[BaseModel]) -> JsonSchema:
        return cls(model.model_json_schema())


@dataclass(frozen=True)
class Regex:
    """Output that matches a regular expression in full."""

    pattern: str


@dataclass(frozen=True)
class Choices:
    """Output that is exactly one of the options."""

    options: Sequence[str]


Format: TypeAlias = JsonSchema | Regex | Choices


@dataclass(frozen=True, kw_only=True)
class Request:
    """One generation. Give `messages`, or a raw `prompt` that bypasses the chat template."""

    messages: Sequence[Message] = ()
    prompt: str | None = None
    suffix: str | None = None
    """Text that follows the answer: with `prompt`, this fills in the middle."""
    opening: str = ""
    """Pinned first words of the answer. The completion's text includes them."""
    max_tokens: int = 256
    temperature: float | None = None
    """None leaves it to the model: a local one is greedy, and a hosted one has its default."""
    top_p: float = 1.0
    top_k: int | None = None
    presence_penalty: float = 0.0
    """Taken off the logit of each token that the answer already holds."""
    frequency_penalty: float = 0.0
    """Taken off a token's logit once for each time that the answer already holds it."""
    logprobs: bool = False
    """Report each token's probability, in `Completion.logprobs`."""
    seed: int | None = None
    stop: Sequence[str] = ()
    format: Format | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    """OpenAI-style: `{"type": "function", "function": {"name", "description", "parameters"}}`."""
    tool_choice: Literal["auto", "required", "none"] | Mapping[str, Any] = "auto"
    """It may also name one tool, as `{"type": "function", "function": {"name": ...}}`."""
    adapter: str | None = None
    """The folder of a LoRA adapter for a local model, in PEFT's layout."""
    form: SlotForm | DescribedForm | None = None
    """A skill's slots, which the record denoiser fills from the `prompt`."""
    effort: Effort | None = None
    priority: int = 0
    """Requests with a higher priority are served first."""
    show_canvas: bool = False
    """Stream every intermediate canvas too."""
    whole: bool = False
    """The caller uses only the completion, so a model may hold its text back."""
    traceparent: str | None = None
    """The W3C trace context of the calling step."""

    def __post_init__(self) -> None:
        if bool(self.messages) == (self.prompt is not None):
            raise InputError("A request takes messages or a prompt. Give exactly one of them.")
        if self.suffix is not None and self.prompt is None:
            raise InputError("A suffix needs a prompt to come before it. Give a prompt.")
        if self.form is not None and self.prompt is None:
            raise InputError("A form is filled from a prompt. Give the text as the prompt.")
        if self.max_tokens < 1:
            raise InputError(f"max_tokens is {self.max_tokens}. Give 1 or more.")
        if self.top_k is not None and self.top_k < 1:
            raise InputError(f"top_k is {self.top_k}. Give 1 or more.")
        for name in ("presence_penalty", "frequency_penalty"):
            if not -2 <= getattr(self, name) <= 2:
                raise InputError(f"{name} is {getattr(self, name)}. Give a number from -2 to 2.")
        if not 0 <= (self.temperature or 0) < math.inf:
            raise InputError(f"temperature is {self.temperature}. Give 0 or more.")
        if not 0 < self.top_p <= 1:
            raise InputError(f"top_p is {self.top_p}. Give a number above 0 and at most 1.")
        if isinstance(self.stop, str) or not all(self.stop):
            raise InputError(f"stop is {self.stop!r}. Give a list of non-empty strings.")
        if self.effort is not None and self.effort not in get_args(Effort):
            raise InputError(f"effort is {self.effort!r}. Give instant, low, medium or high.")
        if self.format is not None and not isinstance(self.format, Format):
            raise InputError(
                f"format is {self.format!r}. Give a JsonSchema, Regex or Choices; "
                "JsonSchema.of(model) takes a pydantic type."
            )

    @property
    def requires_tool(self) -> bool:
        """Whether `tool_choice` allows no answer but a tool call."""
        return bool(self.tools) and self.tool_choice not in ("auto", "none")


@dataclass(frozen=True)
class Question:
    """A question with fixed answers: yes or no, a choice, or the levels of a score."""

    text: str
    options: Sequence[str] = ("yes", "no")

    def __post_init__(self) -> None:
        if not 2 <= len(set(self.options)) == len(self.options) <= 26:
            raise InputError(
                f"A question has {len(self.options)} options, {len(set(self.options))} of them "
                "distinct. Give 2 to 26, all different."
            )


@dataclass(frozen=True, kw_only=True)
class ReadRequest:
    """Several questions about one text, answered as probabilities without generating."""

    text: str
    questions: Sequence[Question]
    priority: int = 0
    traceparent: str | None = None
