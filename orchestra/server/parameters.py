"""The bodies of the model routes, and the engine request that each one stands for."""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from orchestra.server.errors import ApiError
from orchestra.server.messages import (
    ChatMessage,
    ChatTool,
    ChosenFunction,
    NamedToolChoice,
    ResponseFormat,
)
from orchestra_engine.request import (
    Choices,
    Effort,
    Format,
    Question,
    ReadRequest,
    Regex,
    Request,
)
from orchestra_engine.schema_limits import check_request_limits

# We cannot honour these parameters, but many clients always send the value that asks for nothing.
NEUTRAL_VALUES: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "echo": (False,),
    "repetition_penalty": (1,),
    "repeat_penalty": (1,),
    "min_p": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "modalities": (["text"],),
    "background": (False,),
}
# These concern a provider's storage, billing, caches or style, and none makes an answer wrong.
IGNORED = frozenset({
    "store", "service_tier", "metadata", "client_metadata", "user", "safety_identifier",
    "prompt_cache_retention", "prompt_cache_options", "cache_prompt", "keep_alive", "prediction",
    "verbosity", "truncation", "max_tool_calls",
})  # fmt: skip
_STATEFUL = ("previous_response_id", "conversation")
_EFFORTS: dict[str, Effort] = {
    **dict.fromkeys(("none", "minimal", "instant"), "instant"),
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}

MAX_TOKENS = 2**20

TokenCount = Annotated[int, Field(ge=1, le=MAX_TOKENS)] | Literal[-1]
Penalty = Annotated[float, Field(ge=-2, le=2)]
EffortName = Literal["none", "minimal", "instant", "low", "medium", "high", "xhigh", "max"]
Stop = Annotated[str, Field(min_length=1, max_length=1000)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str = Field("default", examples=["default"])
    priority: int = Field(0, ge=-100, le=100, description="Higher goes first.")


class StreamOptions(BaseModel):
    include_usage: bool = False


class GenerationBody(Body):
    """What every way of asking for text shares."""

    temperature: float | None = Field(None, ge=0, le=2, description="A local model's is 0.")
    top_p: float = Field(1, gt=0, le=1)
    top_k: int = Field(0, ge=-1, lt=2**31, description="0 and -1 mean every token.")
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    prompt_cache_key: str | None = Field(None, description="Equal keys go to the same replica.")

    def request(self, most_tokens: int = MAX_TOKENS) -> Request:
        """Converts the body to an engine request. A token limit of -1 becomes `most_tokens`."""
        arguments = self._arguments()
        if arguments["max_tokens"] == -1:
            arguments["max_tokens"] = most_tokens
        arguments["effort"] = _EFFORTS.get(arguments["effort"])
        request = Request(**arguments)
        check_request_limits(request)
        return request

    def _arguments(self) -> dict[str, Any]:
        shared = {
            "temperature",
            "top_p",
            "presence_penalty",
            "frequency_penalty",
            "seed",
            "priority",
        }
        return self.model_dump(include=shared) | {"top_k": self.top_k if self.top_k > 0 else None}


class ChoicesBody(GenerationBody):
    """What the routes that answer with `choices` share."""

    max_tokens: TokenCount = 1024
    stop: Stop | Annotated[list[Stop], Field(max_length=64)] = []
    diffusing: bool = Field(False, description="Each chunk holds the whole text so far.")
    reasoning_effort: EffortName | None = None
    response_format: ResponseFormat = ResponseFormat(type="text")
    regex: str | None = Field(None, description="The answer matches this in full.")
    choices: Annotated[list[str], Field(min_length=1)] | None = Field(
        None, description="The answer is exactly one of these."
    )
    opening: str = Field("", description="The first words of the answer.")

    def _arguments(self) -> dict[str, Any]:
        if self.diffusing and not self.stream:
            message = "diffusing needs a stream. Set stream to true."
            raise ApiError(400, "diffusing_not_supported", message, "diffusing")
        return {
            **super()._arguments(),
            "opening": self.opening,
            "max_tokens": self.max_tokens,
            "stop": [self.stop] if isinstance(self.stop, str) else self.stop,
            "format": self._format(),
            "effort": self.reasoning_effort,
            "show_canvas": self.diffusing,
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


class ChatBody(ChoicesBody):
    """Answer a conversation."""

    messages: list[ChatMessage] = Field(min_length=1)
    max_completion_tokens: TokenCount | None = None
    tools: list[ChatTool] = Field([], max_length=1024)
    tool_choice: Literal["auto", "required", "none"] | NamedToolChoice = "auto"
    parallel_tool_calls: bool = True
    realtime: bool = Field(False, description="Raises the priority by one.")
    reasoning_summary: bool = Field(False, description="Its status is always `unavailable`.")
    reasoning_summary_wait: bool = False
    logprobs: bool = False

    def _arguments(self) -> dict[str, Any]:
        choice = (
            self.tool_choice if isinstance(self.tool_choice, str) else self.tool_choice.function
        )
        return {
            **super()._arguments(),
            "messages": [message.plain() for message in self.messages],
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "tools": [tool.model_dump(exclude_none=True) for tool in self.tools],
            "tool_choice": checked_choice(choice, {tool.function.name for tool in self.tools}),
            "logprobs": self.logprobs,
            "priority": self.priority + self.realtime,
        }


def checked_choice(choice: str | ChosenFunction, names: Collection[str]) -> str | dict[str, Any]:
    if isinstance(choice, str):
        if names or choice != "required":
            return choice
    elif choice.name in names:
        return {"type": "function", "function": {"name": choice.name}}
    message = "tool_choice asks for a tool that is not among the tools. Add it."
    raise ApiError(400, "invalid_value", message, "tool_choice")


class CompletionBody(ChoicesBody):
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


B = TypeVar("B", bound=Body)


def parse(kind: type[B], data: object) -> B:
    """Validates decoded JSON as a request body of this `kind`.

    Null means the default, and an unsupported parameter is refused by name.
    """
    if not isinstance(data, dict):
        raise ApiError(400, "invalid_value", "The body is not a JSON object. Send one.")
    given = {name: value for name, value in data.items() if value is not None}
    for name in [name for name in given if name not in kind.model_fields]:
        if given.pop(name) not in NEUTRAL_VALUES.get(name, ()) and name not in IGNORED:
            remedy = (
                "Nothing is stored: send the whole history" if name in _STATEFUL else "Leave it out"
            )
            message = f"The parameter {name!r} is not supported here. {remedy}."
            raise ApiError(400, "unsupported_parameter", message, name)
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        # Of a union's errors, the deepest belongs to the form that the client meant.
        faults = error.errors()
        faults = [fault for fault in faults if fault["loc"][0] == faults[0]["loc"][0]]
        fault = max(faults, key=lambda fault: len(fault["loc"]))
        param = _path(given, fault["loc"], is_missing=fault["type"] == "missing")
        reason = fault["msg"].removeprefix("Value error, ")
        raise ApiError(400, "invalid_value", f"{param} is wrong: {reason}.", param) from error


def _path(value: Any, location: tuple[int | str, ...], *, is_missing: bool) -> str:
    """Formats an error's location as `messages[0].role`, without pydantic's union member names."""
    path = ""
    for step in location:
        if isinstance(value, list) and isinstance(step, int) and step < len(value):
            path, value = f"{path}[{step}]", value[step]
        elif isinstance(value, dict) and (step in value or (is_missing and step == location[-1])):
            path, value = f"{path}.{step}", value.get(step)
    return path.removeprefix(".")
