"""Checks a value against a JSON Schema or a pydantic type."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

import pydantic
from pydantic_core import PydanticSerializationError, to_jsonable_python

from orchestra_agents.validator.types import Reason
from orchestra_engine.errors import InputError
from orchestra_engine.schema_limits import check_schema_limits

MAX_REASONS = 20
MAX_MESSAGE = 300

_FENCE = re.compile(
    r"^[ \t]*(`{3,}|~{3,})[ \t]*(?:json\w?)?[ \t]*\r?$", re.IGNORECASE | re.MULTILINE
)
_ONE_LINE_FENCE = re.compile(r"```(?:json)?(.*)```", re.IGNORECASE | re.DOTALL)


class Schema:
    """A JSON Schema of any draft (2020-12 unless it says), or a type that pydantic can validate."""

    def __init__(self, schema: Any) -> None:
        self._adapter: pydantic.TypeAdapter[Any] | None = None
        try:
            if isinstance(schema, Mapping | bool):
                self._schema = _checked(json.dumps(schema))
            else:
                self._adapter = pydantic.TypeAdapter(schema)
        except RecursionError as error:
            raise InputError("The schema is nested too deeply. Flatten it with $ref.") from error
        except (TypeError, pydantic.PydanticUserError) as error:
            raise InputError(
                f"The schema is a {type(schema).__name__} that is neither a JSON Schema nor a "
                "pydantic type. Give one of those."
            ) from error

    def check(self, value: Any) -> tuple[Any, list[Reason]]:
        """Returns the value as it was parsed, and its faults.

        A string may be a model's answer. Unless it is valid as it is, the JSON that it holds,
        bare or in a Markdown fence, is judged instead.
        """
        understood, faults = self._check(value)
        if not (faults and isinstance(value, str)):
            return understood, faults
        text = value.removeprefix("\ufeff").strip()
        fenced = _unfence(text)
        if fenced is None and not text.startswith(("{", "[")):
            return understood, faults
        try:
            return self._check(json.loads(fenced or text))
        except (ValueError, RecursionError) as error:
            return value, [_reason("fail", f"not valid JSON: {error}")]

    def _check(self, value: Any) -> tuple[Any, list[Reason]]:
        try:
            plain = to_jsonable_python(value)
            text = json.dumps(plain, allow_nan=False)
        except (PydanticSerializationError, ValueError, RecursionError) as error:
            return value, [_reason("fail", f"not a JSON value, or nested too deeply: {error}")]
        if self._adapter is None:
            return plain, self._schema_faults(plain)
        try:
            return self._adapter.validate_json(text), []
        except pydantic.ValidationError as error:
            return plain, [
                _reason("fail", fault["msg"], _place(plain, fault["loc"], fault["type"]))
                for fault in error.errors()[:MAX_REASONS]
            ]

    def _schema_faults(self, value: Any) -> list[Reason]:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        from orchestra_engine.schema_faults import schema_faults

        faults: list[Reason] = []
        try:
            for error in schema_faults(self._schema, value, most=MAX_REASONS, formats=True):
                cause = best_match([error]) or error
                faults.append(_reason("fail", _brief(cause), cause.absolute_path))
        except Unresolvable as error:
            message = f"$ref {error.ref!r} is not in the schema, and other documents are never "
            faults.append(_reason("unknown", message + "fetched. Put it under $defs."))
        except RecursionError:
            faults.append(_reason("unknown", "a $ref loops, or the value is nested too deeply"))
        except (TimeoutError, re.error) as error:
            faults.append(_reason("unknown", f"the check could not be finished: {error}"))
        return faults


@lru_cache(maxsize=256)
def _checked(text: str) -> Any:
    # jsonschema takes long to import, and most runs check no schema.
    from jsonschema import SchemaError

    from orchestra_engine.schema_faults import draft_of

    schema = json.loads(text)
    if isinstance(schema, dict):
        check_schema_limits(schema)
        if not isinstance(schema.get("$schema", ""), str):
            raise InputError(f"$schema is {schema['$schema']!r}. Give the URI of a draft.")
    try:
        draft_of(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise InputError(
            f"The schema is invalid at {_pointer(error.path) or 'its root'}: {_brief(error)}. "
            "Mend it, or name its draft in $schema."
        ) from error
    return schema


def _unfence(text: str) -> str | None:
    marks = list(islice(_FENCE.finditer(text), 2))
    if len(marks) == 2:
        return text[marks[0].end() : marks[1].start()].strip()
    whole = _ONE_LINE_FENCE.fullmatch(text)
    return whole[1].strip() if whole else None


def _place(value: Any, location: tuple[int | str, ...], kind: str) -> list[int | str]:
    """Returns pydantic's error location without union member names, which are not in the value."""
    path = []
    for index, step in enumerate(location):
        if (isinstance(value, dict) and step in value) or (
            isinstance(value, list) and isinstance(step, int) and step < len(value)
        ):
            value = value[step]  # type: ignore[index]
            path.append(step)
        elif kind == "missing" and index == len(location) - 1:
            path.append(step)
    return path


def _brief(error: Any) -> str:
    """Returns jsonschema's message, truncating the value that it would otherwise quote in full."""
    shown = repr(error.instance)
    return str(error.message).replace(shown, shown if len(shown) <= 80 else f"{shown[:77]}...", 1)


def _pointer(path: Iterable[int | str]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _reason(verdict: Any, message: str, path: Iterable[int | str] = ()) -> Reason:
    pointer = _pointer(path)
    message = f"{pointer or 'The value'}: {message[:MAX_MESSAGE]}"
    return Reason(check="schema", verdict=verdict, message=message, pointer=pointer)
