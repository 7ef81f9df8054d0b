"""The prompts to distil on, one JSON object a line."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from orchestra_engine.errors import InputError
from orchestra_engine.request import JsonSchema, Regex, Request


class PromptRecord(BaseModel):
    """One line of the prompts file. Unknown keys are ignored."""

    messages: list[dict[str, Any]] = []
    instruction: str = ""
    input: str | None = None
    opening: str = ""
    max_tokens: int = 96
    tools: list[dict[str, Any]] | None = None
    tool_choice: Literal["auto", "required", "none"] = "auto"
    json_schema: dict[str, Any] | None = None
    regex: str | None = None

    def request(self) -> Request:
        if not self.messages and not self.instruction:
            raise InputError('It has no prompt. Give "messages" or "instruction".')
        content = "\n\n".join(filter(None, [self.instruction, self.input]))
        schema = JsonSchema(self.json_schema) if self.json_schema else None
        return Request(
            messages=self.messages or [{"role": "user", "content": content}],
            opening=self.opening,
            max_tokens=self.max_tokens,
            tools=self.tools or (),
            tool_choice=self.tool_choice,
            format=Regex(self.regex) if self.regex else schema,
            whole=True,
        )


def parse_prompts(text: str, source: str) -> list[Request]:
    requests = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            requests += [PromptRecord.model_validate_json(line).request()] if line.strip() else []
        except ValidationError as error:
            fault = error.errors()[0]
            problem = ": ".join([*map(str, fault["loc"]), fault["msg"]])
            raise InputError(
                f"{source}, line {number}: {problem}. Give one JSON object a line."
            ) from error
        except InputError as error:
            raise InputError(f"{source}, line {number}: {error}") from error
    return requests
