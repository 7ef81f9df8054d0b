"""Where a value breaks a JSON Schema, found within a time limit.

The library's own keywords match patterns with `re`, which has no time limit and holds the
interpreter's lock, and compare an array's items pair by pair. Those are replaced here.
"""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from fractions import Fraction
from functools import cache
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from orchestra_engine.errors import InputError

CHECK_SECONDS = 10.0
"""The limit on processor time for one check."""
PATTERN_SECONDS = 1.0

_DATA = {"const", "enum", "default", "examples"}
_NAMED = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_ECMASCRIPT = {"$": r"\Z", r"\d": "[0-9]", r"\w": "[A-Za-z0-9_]"}
_deadline: ContextVar[float] = ContextVar("deadline")

Faults = Iterator[ValidationError]


def draft_of(schema: Any) -> Any:
    """The library's validator class for a schema: 2020-12 unless it names another draft."""
    is_named = isinstance(schema, Mapping) and isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema if is_named else {}, default=Draft202012Validator)


def schema_faults(
    schema: Mapping[str, Any] | bool, value: Any, *, most: int = 1, formats: bool = False
) -> list[ValidationError]:
    """Returns up to `most` validation errors of a JSON value.

    The schema must be valid, and within the limits of `schema_limits`.

    Raises `TimeoutError`, `RecursionError`, or `referencing`'s `Unresolvable` where it cannot tell.
    """
    _deadline.set(time.thread_time() + CHECK_SECONDS)
    keys = _keys_in(value) if '"unevaluatedProperties"' in json.dumps(schema) else None
    validator = _bounded(draft_of(schema))(
        _prepared(schema, keys),
        registry=Registry(),  # the library's default one fetches any URL
        format_checker=Draft202012Validator.FORMAT_CHECKER if formats else None,
    )
    return list(islice(validator.iter_errors(value), most))


def _prepared(schema: Any, keys: set[str] | None, keyword: str = "") -> Any:
    """Returns a copy of the schema that is safe for the time-limited validator.

    `$schema` is removed, because it makes the library go back to its own keywords.

    `unevaluatedProperties` cannot be replaced, so with `keys` each pattern of properties becomes
    the list of those that it matches.
    """
    if isinstance(schema, list):
        return [_prepared(item, keys) for item in schema]
    if not isinstance(schema, Mapping) or keyword in _DATA:
        return schema
    if keyword == "patternProperties" and keys is not None:
        schema = {
            rf"(?#{index})\A(?:{'|'.join(_matching(pattern, keys))})\Z": inner
            for index, (pattern, inner) in enumerate(schema.items())
        }
    if keyword in _NAMED:
        return {name: _prepared(inner, keys) for name, inner in schema.items()}
    return {key: _prepared(inner, keys, key) for key, inner in schema.items() if key != "$schema"}


def _matching(pattern: str, keys: set[str]) -> list[str]:
    return [re.escape(key) for key in keys if _matches(pattern, key)] or ["(?!)"]


def _keys_in(value: Any) -> set[str]:
    if isinstance(value, dict):
        return set(value).union(*map(_keys_in, value.values()))
    return set().union(*map(_keys_in, value)) if isinstance(value, list) else set()


@cache
def _bounded(draft: Any) -> Any:
    ours: dict[str, Callable[..., Faults]] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "multipleOf": _multiple_of,
        "uniqueItems": _unique_items,
    }

    def timed(keyword: Callable[..., Faults]) -> Callable[..., Faults]:
        def check(*arguments: Any) -> Faults:
            _check_time()
            return keyword(*arguments)

        return check

    keywords = {name: timed(ours.get(name, stock)) for name, stock in draft.VALIDATORS.items()}
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _check_time() -> None:
    if time.thread_time() > _deadline.get():
        raise TimeoutError(f"the check took over {CHECK_SECONDS:g} s")


def _matches(pattern: str, text: str) -> bool:
    """Whether the pattern matches anywhere in the text, by ECMAScript's rules.

    \\p{L} is supported, \\d is ASCII only, and $ does not match before a final newline.
    """
    _check_time()
    strict = re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]|\$", lambda m: _ECMASCRIPT.get(m[0], m[0]), pattern)
    try:
        return bool(regex.search(strict, text, timeout=PATTERN_SECONDS))
    except regex.error as error:
        raise InputError(f"The pattern {pattern!r:.200} is invalid: {error}. Mend it.") from error


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Faults:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> Faults:
    for key in value if isinstance(value, dict) else ():
        for pattern, inner in patterns.items():
            if _matches(pattern, key):
                yield from validator.descend(value[key], inner, path=key, schema_path=pattern)


def _additional_properties(validator: Any, allowed: Any, value: Any, schema: Any) -> Faults:
    if patterns := isinstance(value, dict) and schema.get("patternProperties"):
        value = {k: v for k, v in value.items() if not any(_matches(p, k) for p in patterns)}
    stock: Callable[..., Faults] = Draft202012Validator.VALIDATORS["additionalProperties"]
    return stock(validator, allowed, value, {"properties": schema.get("properties", {})})


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Faults:
    """Checks `multipleOf` in decimal: 19.99 is a multiple of 0.01, though not in binary."""
    is_number = validator.is_type(value, "number") and math.isfinite(step)
    if is_number and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _unique_items(validator: Any, is_asked: bool, value: Any, schema: Any) -> Faults:
    if is_asked and isinstance(value, list) and len(set(map(_identity, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _identity(value: Any) -> Hashable:
    """A key that is equal for equal JSON values: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(inner)) for key, inner in value.items())
    if isinstance(value, list):
        return ("array", *map(_identity, value))
    return (isinstance(value, bool), value)
