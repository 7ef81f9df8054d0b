"""Checks a schema before it is compiled, and the finished output against it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from orchestra_engine.errors import InputError, UnsupportedError

MAX_DEPTH = 64


def check_schema(schema: object, what: str) -> None:
    if not isinstance(schema, Mapping):
        raise InputError(f"{what} is {schema!r:.80}. Give a JSON Schema, as an object.")
    level: list[Any] = [schema]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, Mapping) else node)
            if isinstance(child, Mapping | list)
        ]
    if level:
        raise InputError(f"{what} is nested over {MAX_DEPTH} levels deep. Flatten it with $ref.")
    try:
        json.dumps(schema, allow_nan=False)
        _dialect(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise InputError(
            f"{what} is not valid at {error.json_path}: {error.message:.200}. Mend it there."
        ) from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} is not JSON ({error}). Give plain JSON values.") from error


def check_output(value: object, schema: Mapping[str, Any]) -> None:
    """Only a keyword that the grammar could not enforce can fail here."""
    checker = validators.extend(_dialect(schema), {"pattern": _pattern})  # type: ignore[no-untyped-call]
    try:
        # With an empty registry, no $ref is ever fetched.
        fault = best_match(checker(schema, registry=Registry()).iter_errors(value))
    except Exception as error:  # a pattern or $ref that only the grammar's compiler understands
        raise UnsupportedError(
            f"The output could not be checked against the schema ({error}). Simplify that part."
        ) from error
    if fault:
        while fault.parent:
            fault = fault.parent
        raise UnsupportedError(
            f"The keyword {fault.validator!r} cannot be enforced while generating, and the output "
            f"broke it at {fault.json_path}. Express it another way, or remove it."
        )


def _dialect(schema: Mapping[str, Any]) -> Any:
    named = isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema if named else {}, default=Draft202012Validator)


def _pattern(_: object, pattern: str, value: object, __: object) -> Iterator[ValidationError]:
    if isinstance(value, str) and not regex.search(pattern, value, timeout=1):
        yield ValidationError("no match")
