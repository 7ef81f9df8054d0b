"""What is taught: a schema, and an agent that does the chore without a skill."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from orchestra.teaching.examples import Example
from orchestra_agents.agent import Agent
from orchestra_agents.context import Context
from orchestra_agents.forms.outputs import OutputError, adapter_of, json_in
from orchestra_agents.skills.shorthand import Shorthand
from orchestra_engine.errors import InputError
from orchestra_engine.request import JsonSchema, Message, Request

SHOWN_EXAMPLES = 4


class TeachingTask:
    def __init__(self, chore: Agent[Any, Any] | Mapping[str, Any] | type) -> None:
        self._agent = chore if isinstance(chore, Agent) else None
        if isinstance(chore, Agent):
            schema: Mapping[str, Any] = chore.output_adapter.json_schema()
        else:
            schema = (
                chore if isinstance(chore, Mapping) else adapter_of(chore, "chore's").json_schema()
            )
        if not schema:
            raise InputError("The chore's output has no type. Give a schema or a typed agent.")
        self.schema = dict(schema)
        self.shorthand = Shorthand(self.schema)
        self.identity = [self.schema, self._agent and [self._agent.name, self._agent.description]]

    def typed(self, example: Example) -> Example:
        """Returns the example with its input parsed by the agent, as a skill will see it."""
        try:
            return (
                replace(example, input=self._agent.parse(example.input)) if self._agent else example
            )
        except InputError as error:
            raise InputError(f"{example.place}: {error}") from error

    async def ask_deep(self, ctx: Context, example: Example, shown: Sequence[Example]) -> Any:
        """Asks the deep model for an example's record.

        If the chore has no agent to give instructions, the first few of `shown` are few-shot
        examples.
        """
        if self._agent:
            output = await ctx.run(self._agent, example.input, deep=True)
            return self.shorthand.record(to_jsonable_python(output, by_alias=True))
        rule = "Fill in this schema from the text, in JSON alone. An absent value is null."
        messages: list[Message] = [
            {"role": "system", "content": f"{rule}\n{json.dumps(self.shorthand.schema)}"}
        ]
        for each in shown[:SHOWN_EXAMPLES]:
            messages += [
                {"role": "user", "content": each.text},
                {"role": "assistant", "content": json.dumps(each.record, ensure_ascii=False)},
            ]
        request = Request(
            messages=[*messages, {"role": "user", "content": example.text}],
            format=JsonSchema(self.shorthand.schema),
            max_tokens=4096,
        )
        completion = await ctx.complete(request, tier="deep")
        if completion.closed_early or not isinstance(record := json_in(completion.text), dict):
            raise OutputError("The model's answer is not a whole JSON object.")
        return self.shorthand.read(json.dumps(record))
