"""Tool calling: how tools are shown to a model, the grammar of its calls, and reading them back."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestra_engine.completion import Completion, ToolCall
from orchestra_engine.errors import InputError
from orchestra_engine.local.chat import Chat, text_of
from orchestra_engine.local.structure.grammars import format_rule, json_rule, literal
from orchestra_engine.local.structure.schemas import check_output, check_schema
from orchestra_engine.request import Message, Request

MAX_CALLS = 8
TAGS = ("<tool_call>", "</tool_call>")
INSTRUCTIONS = """You can call these tools:
{tools}
To call a tool, reply only with JSON: {{"name": "<tool>", "arguments": {{<values>}}}}
Call a tool whenever one fits the request. Otherwise, and after a tool's result, answer in words."""


def knows_tools(chat: Chat) -> bool:
    """Whether the template writes tools itself, in the tagged JSON form that we can follow."""
    return TAGS[0] in chat.source and "<function=" not in chat.source


def encode_conversation(chat: Chat, request: Request) -> list[int]:
    tools = () if request.tool_choice == "none" else request.tools
    messages = [_with_parsed_calls(message) for message in request.messages]
    if knows_tools(chat):
        return chat.encode_messages(messages, tools)
    messages = [_as_plain_turn(message) for message in messages]
    if tools:
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        system = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
        content = "\n\n".join([*system, INSTRUCTIONS.format(tools=listed)])
        messages.insert(0, {"role": "system", "content": content})
    return chat.encode_messages(messages)


class Toolbox:
    """The calls that one request may make."""

    def __init__(self, chat: Chat, request: Request) -> None:
        self._chat, self._request = chat, request
        self._schemas = dict(map(_name_and_schema, request.tools))
        choice = request.tool_choice
        if isinstance(choice, Mapping):
            function = choice.get("function")
            name = function.get("name") if isinstance(function, Mapping) else None
            if not isinstance(name, str) or name not in self._schemas:
                raise InputError(f"tool_choice names {name!r}. Name one of the tools offered.")
            self._schemas = {name: self._schemas[name]}
        elif choice not in ("auto", "required", "none"):
            raise InputError(f"tool_choice is {choice!r}. Give auto, required, none or a tool.")
        elif choice == "required" and not self._schemas:
            raise InputError("tool_choice is 'required' and there are no tools. Offer one.")
        elif choice == "none":
            self._schemas = {}

    def __bool__(self) -> bool:
        return bool(self._schemas)

    def rules(self) -> list[str]:
        request, rules, calls = self._request, [], []
        for index, (name, schema) in enumerate(self._schemas.items()):
            calls.append(f'{literal(_call_opening(name))} arguments{index} "}}"')
            rules.append(f"arguments{index}: {json_rule(schema)}")
        call = f"({' | '.join(calls)})"
        if knows_tools(self._chat):
            tokens = map(self._chat.tokenizer.token_to_id, TAGS)
            opening, closing = (
                literal(tag) if token is None else f"<[{token}]>"
                for tag, token in zip(TAGS, tokens, strict=True)
            )
            call = f'{opening} "\\n" {call} "\\n" {closing}'
        more = (
            "" if isinstance(request.tool_choice, Mapping) else f'("\\n" call){{0,{MAX_CALLS - 1}}}'
        )
        if request.tool_choice != "auto":
            return [f"start: call {more}", f"call: {call}", *rules]
        words = format_rule(request.format) if request.format else r"/[^{<`\s](?s:.*)/"
        return [f"start: call {more} | words", f"call: {call}", f"words: {words}", *rules]

    @property
    def marker(self) -> str:
        """What the text of a call starts with. Tags that are special tokens leave no text."""
        tagged = knows_tools(self._chat) and self._chat.tokenizer.decode(self._tag_tokens())
        return "<" if tagged else "{"

    def read_calls(self, completion: Completion) -> Completion:
        """A call that was cut off is dropped, never repaired."""
        if not completion.text.lstrip().startswith(self.marker):
            return completion
        calls: dict[tuple[str, str], ToolCall] = {}  # small models repeat themselves
        for line in completion.text.split("\n"):
            for name, schema in self._schemas.items():
                arguments = line.removeprefix(_call_opening(name))[:-1]
                if line.startswith(_call_opening(name)) and _is_json(line):
                    check_output(json.loads(arguments), schema)
                    calls[name, arguments] = ToolCall(
                        f"call_{uuid.uuid4().hex[:24]}", name, arguments
                    )
        if not calls and self._request.format:
            return completion
        reason = "length" if completion.finish_reason == "length" else "tool_calls"
        return replace(completion, text="", tool_calls=tuple(calls.values()), finish_reason=reason)  # type: ignore[arg-type]

    def _tag_tokens(self) -> Sequence[int]:
        return self._chat.tokenizer.encode(TAGS[0], add_special_tokens=False).ids


def _call_opening(name: str) -> str:
    return f'{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": '


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _name_and_schema(tool: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    function = tool.get("function") if isinstance(tool, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InputError(f'A tool is {tool!r:.80}. Give {{"function": {{"name": ...}}}}.')
    schema = function.get("parameters") or {"properties": {}}
    check_schema(schema, f"The schema of the tool {function['name']!r}")
    # A function takes only the parameters that it lists.
    listed = set(schema.get("properties", ())) >= set(schema.get("required", ()))
    closed = {"additionalProperties": False} if "properties" in schema and listed else {}
    return function["name"], {"type": "object", **closed, **schema}


def _with_parsed_calls(message: Message) -> Message:
    plain = {"content": text_of(message), "role": message["role"].replace("developer", "system")}
    try:
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [{"name": f["name"], "arguments": _parsed(f.get("arguments"))} for f in functions]
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"A message's tool_calls are {message['tool_calls']!r:.80}. Give each a function with "
            "a name and arguments."
        ) from error
    return {**plain, "tool_calls": [{"function": call} for call in calls]} if calls else plain


def _parsed(arguments: object) -> object:
    if isinstance(arguments, str) and _is_json(arguments):
        return json.loads(arguments)
    return arguments or {}


def _as_plain_turn(message: Message) -> Message:
    if message["role"] == "tool":
        return {"role": "user", "content": f"Tool result: {message['content']}"}
    calls = [json.dumps(c["function"], ensure_ascii=False) for c in message.get("tool_calls", ())]
    return {
        "role": message["role"],
        "content": "\n".join(filter(None, [message["content"], *calls])),
    }
