"""The bodies of the model routes, and the engine request that each one stands for."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from orchestra.server.errors import ApiError
from orchestra.server.messages import ChatMessage, NamedToolChoice, ResponseFormat, Tool
from orchestra_engine.request import (
    Choices,
    Effort,
    Format,
    Question,
    ReadRequest,
    Regex,
    Request,
)

# We cannot honour these parameters, but many clients always send the value that asks for nothing.
NEUTRAL_VALUES: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "echo": (False,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "top_k": (-1, 0),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "modalities": (["text"],),
    "service_tier": ("auto", "default"),
    "store": (False,),
    "verbosity": ("medium",),
}
_EFFORTS: dict[str, Effort] = {
    **dict.fromkeys(("none", "minimal", "instant"), "instant"),
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
}

TokenCount = Annotated[int, Field(ge=1, le=2**20)]
Stop = Annotated[str, Field(min_length=1, max_length=1000)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str = Field("default", examples=["default"])
    priority: int = Field(0, ge=-100, le=100, description="Higher goes first.")


class StreamOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class GenerationBody(Body):
    max_tokens: TokenCount = 1024
    temperature: float = Field(0, ge=0, le=2)
    top_p: float = Field(1, gt=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Stop | Annotated[list[Stop], Field(max_length=64)] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    diffusing: bool = Field(False, description="Each chunk holds the whole text so far.")
    reasoning_effort: Literal[
        "none", "minimal", "instant", "low", "medium", "high", "xhigh", None
    ] = None
    response_format: ResponseFormat = ResponseFormat(type="text")
    regex: str | None = Field(None, description="The answer matches this in full.")
    choices: Annotated[list[str], Field(min_length=1)] | None = Field(
        None, description="The answer is exactly one of these."
    )
    opening: str = Field("", description="The first words of the answer.")
    prompt_cache_key: str | None = Field(None, description="Equal keys go to the same replica.")
    user: str | None = None

    def request(self) -> Request:
        if self.diffusing and not self.stream:
            message = "diffusing needs a stream. Set stream to true."
            raise ApiError(400, "diffusing_not_supported", message, "diffusing")
        return Request(**self._arguments())

    def _arguments(self) -> dict[str, Any]:
        return {
            "opening": self.opening,
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
            "top_p": self.top_p,
            "seed": self.seed,
            "stop": [self.stop] if isinstance(self.stop, str) else self.stop,
            "format": self._format(),
            "effort": _EFFORTS.get(self.reasoning_effort or ""),
            "priority": self.priority,
        }

    def _format(self) -> Format | None:
        formats: dict[str, Format | None] = {
            "response_format": self.response_format.format(),
            "regex": None if self.regex is None else Regex(self.regex),
            "choices": None if self.choices is None else Choices(self.choices),
        }
        given = [name for name, format in formats.items() if format is not None]
        if len(given) > 1:
            message = f"{' and '.join(given)} each fix the answer's form. Give one of them."
            raise ApiError(400, "invalid_value", message, given[-1])
        return formats[given[0]] if given else None


class ChatBody(GenerationBody):
    """Answer a conversation."""

    messages: list[ChatMessage] = Field(min_length=1)
    max_completion_tokens: TokenCount | None = None
    tools: list[Tool] = Field([], max_length=1024)
    tool_choice: Literal["auto", "required", "none"] | NamedToolChoice = "auto"
    parallel_tool_calls: bool = True
    realtime: bool = Field(False, description="Raises the priority by one.")
    reasoning_summary: bool = Field(False, description="Its status is always `unavailable`.")
    reasoning_summary_wait: bool = False
    metadata: dict[str, str] | None = None
    safety_identifier: str | None = None

    def _arguments(self) -> dict[str, Any]:
        return {
            **super()._arguments(),
            "messages": [message.plain() for message in self.messages],
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "tools": [tool.model_dump(exclude_none=True) for tool in self.tools],
            "tool_choice": self._tool_choice(),
            "priority": self.priority + self.realtime,
        }

    def _tool_choice(self) -> str | dict[str, Any]:
        choice, names = self.tool_choice, {tool.function.name for tool in self.tools}
        if isinstance(choice, str):
            if names or choice != "required":
                return choice
        elif choice.function.name in names:
            return choice.model_dump()
        message = "tool_choice asks for a tool that is not among the tools. Add it."
        raise ApiError(400, "invalid_value", message, "tool_choice")


class CompletionBody(GenerationBody):
    """Continue a text, without the chat template."""

    prompt: str | tuple[str]
    suffix: str | None = None

    def _arguments(self) -> dict[str, Any]:
        prompt = self.prompt if isinstance(self.prompt, str) else self.prompt[0]
        return {**super()._arguments(), "prompt": prompt, "suffix": self.suffix}


class FimBody(CompletionBody):
    """Write what belongs between `prompt` and `suffix`. The defaults are Mercury's."""

    suffix: str = ""
    max_tokens: TokenCount = 512
    stop: Stop | Annotated[list[Stop], Field(max_length=64)] = ["\n\n"]


class QuestionBody(BaseModel):
    text: str
    options: list[str] = Field(["yes", "no"], min_length=2, max_length=26)


class ReadBody(Body):
    """Answer questions about a text with a probability for each option."""

    text: str
    questions: list[QuestionBody] = Field(min_length=1, max_length=1024)

    def request(self) -> ReadRequest:
        questions = [Question(question.text, question.options) for question in self.questions]
        return ReadRequest(text=self.text, questions=questions, priority=self.priority)


# By path: the name of its runs and metrics, and its body.
GENERATION_ROUTES: dict[str, tuple[str, type[GenerationBody]]] = {
    "/v1/chat/completions": ("chat", ChatBody),
    "/v1/completions": ("completion", CompletionBody),
    "/v1/fim/completions": ("fim", FimBody),
}

B = TypeVar("B", bound=Body)


def parse(kind: type[B], data: object) -> B:
    """Decoded JSON as a body. Null means the default, and what we cannot do is refused by name."""
    if not isinstance(data, dict):
        raise ApiError(400, "invalid_value", "The body is not a JSON object. Send one.")
    given = {name: value for name, value in data.items() if value is not None}
    for name in [name for name in given if name not in kind.model_fields]:
        if given.pop(name) not in NEUTRAL_VALUES.get(name, ()):
            message = f"The parameter {name!r} is not supported here. Leave it out."
            raise ApiError(400, "unsupported_parameter", message, name)
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        # Of a union's faults, the one that reached deepest is of the form that was meant.
        faults = error.errors()
        faults = [fault for fault in faults if fault["loc"][0] == faults[0]["loc"][0]]
        fault = max(faults, key=lambda fault: len(fault["loc"]))
        param = _path(given, fault["loc"], is_missing=fault["type"] == "missing")
        reason = fault["msg"].removeprefix("Value error, ")
        raise ApiError(400, "invalid_value", f"{param} is wrong: {reason}.", param) from error


def _path(value: Any, location: tuple[int | str, ...], *, is_missing: bool) -> str:
    """A fault's place as `messages[0].role`, without pydantic's names for a union's members."""
    path = ""
    for step in location:
        if isinstance(value, list) and isinstance(step, int) and step < len(value):
            path, value = f"{path}[{step}]", value[step]
        elif isinstance(value, dict) and (step in value or (is_missing and step == location[-1])):
            path, value = f"{path}.{step}", value.get(step)
    return path.removeprefix(".")
