"""How fields, tools and lines are described to the general skill. It was trained on these words."""

from __future__ import annotations

from collections.abc import Sequence

from orchestra_agents.forms.fields import FormField
from orchestra_agents.text.words import spell_out
from orchestra_engine.slots import DescribedSlot

NULL = ""


def options_of(field: FormField) -> list[object]:
    """Returns the values that the options of the field's slot stand for."""
    if field.kind == "list":
        return field.item.options
    return [None, True, False] if field.kind == "flag" else [None, *field.options]


def field_slot(field: FormField, owner: str = "") -> DescribedSlot:
    """Builds the slot for a scalar or list field. `owner` names its tool or parent record."""
    is_list = field.kind == "list"
    kind = field.item.kind if is_list else field.kind
    hint = f" ({kind})" if kind in ("number", "date", "time") else ""
    name = spell_out(field.name).lower()
    label = f"{spell_out(owner).lower()}, {name}" if owner else name
    return DescribedSlot(
        name=name,
        description=" ".join(f"{label}{hint}: {field.description}".split()),
        options=tuple(map(_option_words, options_of(field))),
        points=kind not in ("choice", "flag"),
        many=is_list,
    )


def tool_words(name: str, about: str) -> str:
    return f"{spell_out(name).lower()}: {about}"


def tool_slot(tools: Sequence[tuple[str, str]]) -> DescribedSlot:
    """Builds the slot that picks a tool from (name, description) pairs. Option 0 is "none"."""
    options = (tool_words(*tool) for tool in tools)
    return DescribedSlot(name="tool", description="tool for this:", options=(NULL, *options))


def line_slot(line: str) -> DescribedSlot:
    """Builds a slot that selects its only option if the line answers the question.

    The question is the canvas's text.
    """
    return DescribedSlot(name="", description=" ".join(line.split()), options=(NULL,), many=True)


def _option_words(option: object) -> str:
    if isinstance(option, bool):
        return "yes" if option else "no"
    return NULL if option is None else spell_out(str(option)).lower() or repr(option)
