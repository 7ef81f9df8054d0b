"""Converts values as people write them to the types that their schema asks for."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError
from referencing.exceptions import Unresolvable

from orchestra.examples.names import matching, refuse_typos, renamed
from orchestra.examples.notation import Notation
from orchestra_agents.forms.fields import FormField
from orchestra_engine.errors import InputError
from orchestra_engine.schema_faults import schema_faults

_FLAG = TypeAdapter(bool)
# Excel saves TRUE and FALSE in its user's language.
_EXCEL_FLAGS = dict.fromkeys(["wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True)
_EXCEL_FLAGS |= dict.fromkeys(["falsch", "faux", "falso", "onwaar"], False)
_NO_NOTATION = Notation()


def decoded(text: str) -> Any:
    """Parses JSON, and raises `ValueError` or `RecursionError` if it is invalid.

    NaN becomes null, since pandas writes it for a missing value.
    """
    return json.loads(
        text, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_without_repeats
    )


def decoded_or_text(text: str) -> Any:
    try:
        return decoded(text)
    except InputError:
        raise
    except (ValueError, RecursionError):
        return text


def conformed(field: FormField, value: Any, notation: Notation = _NO_NOTATION) -> Any:
    """Converts a value to its field's type.

    A value that cannot be converted is returned unchanged, for schema validation to reject.
    """
    if isinstance(value, str):
        value = _parse_string(field, value, notation)
    if isinstance(value, Mapping) and field.kind == "record":
        record = renamed(value, field.members)
        if not field.schema.get("additionalProperties"):
            refuse_typos(record, field.members, [*field.members])
        return {name: conformed(field.member(name), item) for name, item in record.items()}
    if isinstance(value, list) and field.kind == "list":
        return [conformed(field.item, item) for item in value]
    return value


def is_whole(field: FormField) -> bool:
    return bool(field.schema.get("type") == "integer")


def is_laid_out(written: str, layout: str) -> bool:
    with suppress(ValueError):
        return datetime.strptime(written, layout).strftime(layout) == written
    return False


def fault_of(field: FormField, value: Any) -> str | None:
    """Returns why a value breaks its field's schema, or None. The field may be at any depth."""
    if value is None and field.may_be_absent:
        return None
    shared = {key: field.root[key] for key in ("$defs", "definitions") if key in field.root}
    with suppress(Unresolvable, TimeoutError, RecursionError):
        for fault in schema_faults({**shared, **field.schema}, value):
            return f"{fault.message:.200}"
    return None


def _parse_string(field: FormField, written: str, notation: Notation) -> Any:
    if field.kind == "text" or written in field.options:
        return written
    if field.kind == "choice":
        options = {o if isinstance(o, str) else json.dumps(o): o for o in field.options}
        if (option := matching(written, options)) is not None:
            return options[option]
    elif field.kind == "number":
        if (number := notation.number(written, is_whole=is_whole(field))) is not None:
            return number
    elif field.kind == "flag":
        word = written.strip().casefold()
        with suppress(ValidationError):
            return _FLAG.validate_python(_EXCEL_FLAGS.get(word, word))
    elif field.kind == "date" and not is_laid_out(written, field.layout):
        if day := notation.day(written.strip()):
            return day.strftime(field.layout)
        return written
    elif fault_of(field, written) is None:
        return written
    is_flag = written.casefold() in ("true", "false", "null")
    return decoded_or_text(written.casefold() if is_flag else written)


def _finite(written: str) -> float | None:
    if math.isinf(number := float(written)):
        raise ValueError(f"{written:.40} is too large")
    return None if math.isnan(number) else number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"It gives {key!r:.60} twice. Keep one of them.")
    return found
