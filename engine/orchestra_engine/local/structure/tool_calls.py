"""Tool calling: the grammar of a model's calls, and reading them back."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestra_engine.completion import Completion, ToolCall
from orchestra_engine.errors import InputError
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.conventions import TOOL_TAGS, supports_tools
from orchestra_engine.local.structure.grammars import format_rule, json_rule, literal
from orchestra_engine.local.structure.schemas import check_output, check_schema
from orchestra_engine.request import Request

MAX_CALLS = 8


class ToolGrammar:
    """The calls that one request may make."""

    def __init__(self, chat: Chat, request: Request) -> None:
        self._chat, self._request = chat, request
        self.schemas = dict(map(_name_and_schema, request.tools))
        choice = request.tool_choice
        if isinstance(choice, Mapping):
            function = choice.get("function")
            name = function.get("name") if isinstance(function, Mapping) else None
            if not isinstance(name, str) or name not in self.schemas:
                raise InputError(f"tool_choice names {name!r}. Name one of the tools offered.")
            self.schemas = {name: self.schemas[name]}
        elif choice not in ("auto", "required", "none"):
            raise InputError(f"tool_choice is {choice!r}. Give auto, required, none or a tool.")
        elif choice == "required" and not self.schemas:
            raise InputError("tool_choice is 'required' and there are no tools. Offer one.")
        elif choice == "none":
            self.schemas = {}

    def __bool__(self) -> bool:
        return bool(self.schemas)

    def rules(self) -> list[str]:
        request, rules, calls = self._request, [], []
        for index, (name, schema) in enumerate(self.schemas.items()):
            calls.append(f'{literal(_call_opening(name))} arguments{index} "}}"')
            rules.append(f"arguments{index}: {json_rule(schema)}")
        call = f"({' | '.join(calls)})"
        if supports_tools(self._chat):
            tokens = map(self._chat.tokenizer.token_to_id, TOOL_TAGS)
            opening, closing = (
                literal(tag) if token is None else f"<[{token}]>"
                for tag, token in zip(TOOL_TAGS, tokens, strict=True)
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
        """The first character of a tool call's text. Tags that are special tokens leave no text."""
        tagged = supports_tools(self._chat) and self._chat.tokenizer.decode(self._tag_tokens())
        return "<" if tagged else "{"

    def read_calls(self, completion: Completion) -> Completion:
        """Parses a completion's text into tool calls, if it holds any.

        A call that was cut off is dropped, never repaired.
        """
        if not completion.text.lstrip().startswith(self.marker):
            return completion
        calls: dict[tuple[str, str], ToolCall] = {}  # small models repeat themselves
        for line in completion.text.split("\n"):
            for name, schema in self.schemas.items():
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
        return self._chat.tokenizer.encode(TOOL_TAGS[0], add_special_tokens=False).ids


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
