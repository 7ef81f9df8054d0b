"""Corrects a filled form where the request settles a value without a model.

Made to write every value, a small model copies a description's default, repeats a number, or takes
any number that is lying about.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

from orchestra_agents.retrieval.text import terms
from orchestra_agents.tool_lookup.dates import date_layout, find_dates
from orchestra_agents.tool_lookup.grounding import Given, keep_given
from orchestra_agents.tool_lookup.numbers import find_numbers
from orchestra_agents.tool_lookup.tool import Tool

NAME_REACH = 3
"""The most words between a parameter's name and a number that is taken for its value."""

_QUOTED = re.compile(r"(?<!\w)['\"`]([^'\"`]{1,40})['\"`](?!\w)")
_LISTED = re.compile(r"\b(?:e\.g\.?|such as|like|for example|can be)[,:]? ([^.()]+)", re.IGNORECASE)
_COUNTS = re.compile(r"number|num_|count|limit|max|how many|top|days|years|hours", re.IGNORECASE)
_IDENTIFIER = re.compile(r"\b[A-Za-z]+\d\w*")


def revise(filled: Mapping[str, Any], query: str, tool: Tool) -> dict[str, Any]:
    """The form's values that the request supports, corrected and with their gaps closed."""
    dates = find_dates(query)
    prose = _IDENTIFIER.sub(" ", query)
    for spelling, _ in dates:
        prose = prose.replace(spelling, " ")

    values, laid_out = {}, {}
    for name, value in filled.items():
        schema = tool.properties[name]
        layout = "%Y-%m-%d" if schema.get("format") == "date" else date_layout(_about(schema))
        if isinstance(value, str) and layout and (meant := _closest(value, dates)):
            value, laid_out[name] = meant[0], meant[1].strftime(layout)
        elif isinstance(value, str) and "enum" not in schema and _is_filler(value, name):
            continue
        elif isinstance(value, list) and isinstance(options := _item_options(schema), list):
            value = [option for index, option in enumerate(value) if option not in value[:index]]
            value += [option for option in options if option not in value and _says(query, option)]
        elif type(value) in (int, float) and name not in tool.required:
            counts = _COUNTS.search(f"{name} {_about(schema)}")
            if not Given(prose if counts else " ".join(_with_digits(prose))).mentions(value):
                continue
        values[name] = value

    values = keep_given(values, query, tool)
    for name in filled:
        if name not in values:
            for value in _second_choices(name, tool.properties[name], query, prose):
                if keep_given({**values, name: value}, query, tool).keys() == {*values, name}:
                    values[name] = value
                    break
    return {name: laid_out.get(name, values[name]) for name in filled if name in values}


def _second_choices(name: str, schema: Mapping[str, Any], query: str, prose: str) -> Iterator[Any]:
    """An option of the description that the request says, or a number just after the name."""
    if schema.get("type") == "string":
        listed = [
            option.strip(" '\"")
            for options in _LISTED.findall(_about(schema))
            for option in re.split(r",|\b(?:or|and|etc)\b", options)
        ]
        options = dict.fromkeys([*_QUOTED.findall(_about(schema)), *listed])
        said = [option for option in options if _says(query, option)]
        yield from said if len(said) == 1 else ()
    elif schema.get("type") in ("integer", "number") and (own := set(terms(name))):
        words = prose.split()
        for index, word in enumerate(words):
            before = " ".join(words[max(0, index - NAME_REACH - len(own)) : index])
            if _with_digits(word) and own <= set(terms(before)):
                for mention in find_numbers(" ".join(words[index : index + 2]))[:1]:
                    number = max(mention)
                    yield int(number) if number == int(number) else float(number)


def _closest(value: str, dates: list[tuple[str, date]]) -> tuple[str, date] | None:
    """The date that shares most of its parts with what the model wrote, if it shares two."""
    written = {term.lstrip("0") for term in terms(value)}

    def shared(found: tuple[str, date]) -> int:
        spelling, day = found
        return len(written & {*terms(spelling), str(day.year), str(day.month), str(day.day)})

    best = max(dates, key=shared, default=None)
    return best if best and shared(best) >= 2 else None


def _is_filler(value: str, name: str) -> bool:
    """The end of a sentence, or the parameter's own name."""
    own = set(terms(value))
    echoes_name = bool(own) and len(value) > 2 and own <= set(terms(name))
    return echoes_name or not value.strip(" .?!'\"")


def _says(query: str, option: object) -> bool:
    own = terms(str(option))
    return bool(own) and f" {' '.join(own)} " in f" {' '.join(terms(query))} "


def _with_digits(text: str) -> list[str]:
    """The words that hold a digit, each with the word after it, which may be its scale."""
    words = text.split()
    return [" ".join(words[at : at + 2]) for at, word in enumerate(words) if re.search(r"\d", word)]


def _item_options(schema: Mapping[str, Any]) -> Any:
    items = schema.get("items")
    return items.get("enum") if isinstance(items, Mapping) else None


def _about(schema: Mapping[str, Any]) -> str:
    return str(schema.get("description") or "")
