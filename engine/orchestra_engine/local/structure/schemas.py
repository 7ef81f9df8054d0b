"""Checks a schema before it is compiled, and the finished output against it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from jsonschema import SchemaError
from jsonschema.exceptions import best_match

from orchestra_engine.errors import InputError, UnsupportedError
from orchestra_engine.schema_faults import draft_of, schema_faults


def check_schema(schema: object, what: str) -> None:
    if not isinstance(schema, Mapping):
        raise InputError(f"{what} is {schema!r:.80}. Give a JSON Schema, as an object.")
    try:
        json.dumps(schema, allow_nan=False)
        draft_of(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise InputError(
            f"{what} is not valid at {error.json_path}: {error.message:.200}. Mend it there."
        ) from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} is not JSON ({error}). Give plain JSON values.") from error


def check_output(value: object, schema: Mapping[str, Any]) -> None:
    """Raises if finished output breaks its schema.

    Only a keyword that the grammar could not enforce can fail here.
    """
    try:
        fault = best_match(schema_faults(schema, value))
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
