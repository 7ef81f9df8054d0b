"""The body of a Responses request: its items, tools and format, as a chat request."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from orchestra.server.errors import ApiError
from orchestra.server.messages import ChosenFunction, FunctionDefinition, NamedSchema
from orchestra.server.parameters import EffortName, GenerationBody, TokenCount, checked_choice
from orchestra_engine.request import JsonSchema, Message


def _one_of(what: str, *supported: str) -> BeforeValidator:
    """Gives a value that has no `type` the first one, and refuses another by name."""

    def check(value: object) -> object:
        if not isinstance(value, dict):
            return value
        if (kind := value.get("type") or supported[0]) not in supported:
            raise ValueError(
                f"{what} of type {kind!r:.60} is not supported; send {', '.join(supported)}"
            )
        return value | {"type": kind}

    return BeforeValidator(check)


class ContentPart(BaseModel):
    text: str = ""
    refusal: str = ""


def _as_text(content: str | list[ContentPart]) -> str:
    return content if isinstance(content, str) else "\n".join(p.text + p.refusal for p in content)


Content = Annotated[
    list[Annotated[ContentPart, _one_of("a part", "input_text", "output_text", "text", "refusal")]]
    | str,
    AfterValidator(_as_text),
]


class MessageItem(BaseModel):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class CallItem(BaseModel):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class OutputItem(BaseModel):
    type: Literal["function_call_output"]
    call_id: str
    output: Content


class ReasoningItem(BaseModel):
    """Another model's, which ours cannot read."""

    type: Literal["reasoning"]


InputItem: TypeAlias = Annotated[
    MessageItem | CallItem | OutputItem | ReasoningItem,
    Field(discriminator="type"),
    _one_of("an item", "message", "function_call", "function_call_output", "reasoning"),
]


class FlatTool(FunctionDefinition):
    type: Literal["function"]


class FlatToolChoice(ChosenFunction):
    type: Literal["function"]


class PlainFormat(BaseModel):
    type: Literal["text", "json_object"]


class SchemaFormat(NamedSchema):
    type: Literal["json_schema"]


class TextOptions(BaseModel):
    format: Annotated[PlainFormat | SchemaFormat, Field(discriminator="type")] = PlainFormat(
        type="text"
    )


class ReasoningOptions(BaseModel):
    effort: EffortName | None = None


class ResponsesBody(GenerationBody):
    """Answer a conversation given as Responses items. Nothing is stored."""

    input: Annotated[list[InputItem], Field(min_length=1)] | str
    instructions: str | None = None
    max_output_tokens: TokenCount = 1024
    tools: list[Annotated[FlatTool, _one_of("a tool", "function")]] = Field([], max_length=1024)
    tool_choice: Literal["auto", "required", "none"] | FlatToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    include: list[str] = Field([])
    metadata: dict[str, Any] = Field({})

    def _arguments(self) -> dict[str, Any]:
        form = self.text.format
        schema = form.schema_ if isinstance(form, SchemaFormat) else {"type": "object"}
        functions = [tool.model_dump(exclude={"type"}, exclude_none=True) for tool in self.tools]
        return {
            **super()._arguments(),
            "messages": self._messages(),
            "max_tokens": self.max_output_tokens,
            "format": None if form.type == "text" else JsonSchema(schema),
            "tools": [{"type": "function", "function": function} for function in functions],
            "tool_choice": checked_choice(self.tool_choice, {tool.name for tool in self.tools}),
            "effort": self.reasoning.effort,
            "logprobs": "message.output_text.logprobs" in self.include,
        }

    def _messages(self) -> list[Message]:
        items = self.input
        messages: list[Message] = []
        if self.instructions:
            messages.append({"role": "system", "content": self.instructions})
        for item in [MessageItem(role="user", content=items)] if isinstance(items, str) else items:
            if isinstance(item, MessageItem):
                role = "system" if item.role == "developer" else item.role
                messages.append({"role": role, "content": item.content})
            elif isinstance(item, OutputItem):
                answered = {"role": "tool", "tool_call_id": item.call_id}
                messages.append(answered | {"content": item.output})
            elif isinstance(item, CallItem):
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item.name, "arguments": item.arguments}
                call = {"id": item.call_id, "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
        if not messages:
            raise ApiError(400, "invalid_value", "input holds no message. Add one.", "input")
        return messages
