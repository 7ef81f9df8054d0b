"""Converts a row of a file to an agent's input."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import JsonSchemaMode

from orchestra.examples.names import matching
from orchestra_agents.agent import Agent
from orchestra_agents.forms.fields import FormField
from orchestra_agents.validator import Validator
from orchestra_engine.errors import InputError


class InputForm:
    """Turns rows into an agent's inputs. `shared` holds fields for the rows that lack them."""

    def __init__(self, agent: Agent[Any, Any], shared: Mapping[str, Any]) -> None:
        self._agent, self.shared = agent, dict(shared)
        whole = form_of_type(agent.input_adapter)
        branches = [FormField.of("", each, whole.root) for each in whole.schema.get("anyOf", ())]
        form = next((each for each in branches if each.members), whole)
        self._is_object = form.kind == "record"
        self._takes_anything = not form.schema
        self._is_open = not form.members or bool(form.schema.get("additionalProperties"))
        is_known = self._is_object or self._takes_anything
        self.fields = form.members if is_known else {"text": form}
        self.text_field = self._text_field() if self._is_object else "text"

    def parse(self, data: Any) -> Any:
        """Parses a row as the agent's input. An input that is not an object is read from `text`."""
        if isinstance(data, str) and self.text_field:
            data = {self.text_field: data}
        if not isinstance(data, dict):
            return self._agent.parse(data)
        data = self.shared | data
        if self._is_object or (self._takes_anything and data.keys() != {"text"}):
            # Only in a file does a string name a file: a server must not open its callers' paths.
            if isinstance(self._agent, Validator) and isinstance(data.get("transcript"), str):
                data["transcript"] = Path(data["transcript"]).expanduser()
            return self._agent.parse(data)
        if "text" not in data:
            raise InputError(f'It has no "text", which is the input of {self._agent.name}. Add it.')
        return self._agent.parse(data["text"])

    def shared_fault(self) -> str | None:
        """Describes a shared field that would be invalid in every row, or returns None."""
        try:
            self.parse({})
        except Exception as error:  # a user's validator may raise anything for so bare an input
            cause = error.__cause__
            for fault in cause.errors() if isinstance(cause, ValidationError) else ():
                name = str(fault["loc"][0]) if fault["loc"] else ""
                # These two come from validators, which may depend on a row's own fields.
                if name in self.shared and fault["type"] not in ("value_error", "assertion_error"):
                    return f"{name}={self.shared[name]!r:.60} ({fault['msg']})"
        return None

    def without_answer(self, data: Any) -> Any:
        """Removes the answer from a row, so that a file of examples is also a file of inputs."""
        if not isinstance(data, dict) or matching("expected", self.fields):
            return data
        return {key: value for key, value in data.items() if not matching(key, ["expected"])}

    def split(self, given: Mapping[str, Any]) -> tuple[Any, list[str]]:
        """Splits an example into the data for `parse` and the names of its unused keys."""
        data = {key: value for key, value in given.items() if key != "id" or key in self.fields}
        if self._is_object and "text" in data and "text" not in self.fields:
            if not isinstance(data["text"], str):  # the whole input, as `Escalate` records it
                return data.pop("text"), [*data]
            if self.text_field and self.text_field not in data:
                data[self.text_field] = data.pop("text")
        if self._takes_anything or (self._is_object and self._is_open):
            return data, []
        others = [key for key in data if key not in self.fields]
        return {key: data[key] for key in data if key in self.fields}, others

    def _text_field(self) -> str | None:
        """Returns the field that a bare string fills: the input's only required one, if text."""
        if isinstance(self._agent, Validator):
            if "schema" in self.shared:
                return "value"
            return "claim" if self.shared.keys() & {"source", "transcript"} else None
        needed = [field for field in self.fields.values() if field.is_required]
        needed = [field for field in needed if field.name not in self.shared] or needed
        return needed[0].name if len(needed) == 1 and needed[0].kind == "text" else None


def form_of_type(adapter: TypeAdapter[Any], mode: JsonSchemaMode = "validation") -> FormField:
    """Returns the form of a type's JSON Schema. A type that has no schema accepts anything."""
    try:
        schema = adapter.json_schema(mode=mode)
    except PydanticUserError:
        schema = {}
    return FormField.of("", schema, schema)
