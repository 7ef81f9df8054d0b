"""The body of a Responses request: its items, tools and format, as a chat request."""

from __future__ import annotations

import json
from functools import cached_property
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from orchestra.server.errors import ApiError
from orchestra.server.messages import ChosenFunction, NamedSchema
from orchestra.server.parameters import EffortName, GenerationBody, TokenCount, checked_choice
from orchestra.server.response_tools import ChosenTool, OfferedTools, Tools, function_name, one_of
from orchestra_engine.request import JsonSchema, Message

# Coding agents send no limit, and one call of theirs may hold a whole file.
_MAX_TOKENS_WITH_TOOLS = 4096


class ContentPart(BaseModel):
    text: str = ""
    refusal: str = ""


def _as_text(content: str | list[ContentPart]) -> str:
    return content if isinstance(content, str) else "\n".join(p.text + p.refusal for p in content)


Content = Annotated[
    list[Annotated[ContentPart, one_of("a part", "input_text", "output_text", "text", "refusal")]]
    | str,
    AfterValidator(_as_text),
]


def _without_media(content: object) -> object:
    """Replaces images and files with a note.

    A client cannot take a tool's result back, so refusing it would end the session.
    """
    if not isinstance(content, list):
        return content
    note = {"text": "[An attachment was left out, because this model reads only text.]"}
    media = ("input_image", "input_file", "input_audio", "encrypted_content")
    return [note if isinstance(p, dict) and p.get("type") in media else p for p in content]


ToolContent = Annotated[Content, BeforeValidator(_without_media)]


class MessageItem(BaseModel):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class CallItem(BaseModel):
    type: Literal["function_call"]
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str


class CustomCallItem(BaseModel):
    type: Literal["custom_tool_call"]
    call_id: str
    name: str
    namespace: str | None = None
    input: str

    @property
    def arguments(self) -> str:
        return json.dumps({"input": self.input}, ensure_ascii=False)


class OutputItem(BaseModel):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: ToolContent


class AgentMessageItem(BaseModel):
    """What one of Codex's agents tells another."""

    type: Literal["agent_message"]
    author: str
    content: ToolContent


class ToolsItem(BaseModel):
    type: Literal["additional_tools"]
    tools: Tools


class ReasoningItem(BaseModel):
    """Another model's reasoning, which ours cannot read."""

    type: Literal["reasoning"]


InputItem: TypeAlias = Annotated[
    MessageItem
    | CallItem
    | CustomCallItem
    | OutputItem
    | AgentMessageItem
    | ToolsItem
    | ReasoningItem,
    Field(discriminator="type"),
    one_of(
        "an item",
        *("message", "function_call", "function_call_output", "custom_tool_call"),
        *("custom_tool_call_output", "agent_message", "additional_tools", "reasoning"),
    ),
]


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
    max_output_tokens: TokenCount | None = Field(None, description="1,024, or 4,096 with tools.")
    tools: Tools = Field([])
    tool_choice: Annotated[
        Literal["auto", "required", "none"] | ChosenTool, one_of("a choice", "function", "custom")
    ] = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    include: list[str] = Field([])
    metadata: dict[str, Any] = Field({})

    @cached_property
    def offered_tools(self) -> OfferedTools:
        added = [t for item in self.input if isinstance(item, ToolsItem) for t in item.tools]
        return OfferedTools([*self.tools, *added])

    @property
    def max_tokens(self) -> int:
        default = _MAX_TOKENS_WITH_TOOLS if self.offered_tools.by_name else 1024
        return self.max_output_tokens or default

    def _arguments(self) -> dict[str, Any]:
        form = self.text.format
        schema = form.schema_ if isinstance(form, SchemaFormat) else {"type": "object"}
        choice: str | ChosenFunction = self.tool_choice
        if isinstance(choice, ChosenTool):
            choice = ChosenFunction(name=function_name(choice.namespace, choice.name))
        return {
            **super()._arguments(),
            "messages": self._messages(),
            "max_tokens": self.max_tokens,
            "format": None if form.type == "text" else JsonSchema(schema),
            "tools": self.offered_tools.functions(),
            "tool_choice": checked_choice(choice, self.offered_tools.by_name),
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
            elif isinstance(item, AgentMessageItem):
                messages.append({"role": "user", "content": f"From {item.author}:\n{item.content}"})
            elif isinstance(item, CallItem | CustomCallItem):
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                name = function_name(item.namespace, item.name)
                function = {"name": name, "arguments": item.arguments}
                call = {"id": item.call_id, "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
        if not messages:
            raise ApiError(400, "invalid_value", "input holds no message. Add one.", "input")
        return messages
