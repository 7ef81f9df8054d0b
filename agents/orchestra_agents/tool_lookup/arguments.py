"""Fills in a tool's arguments from a request."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from orchestra_agents.context import Context, Tier
from orchestra_agents.forms.anchors import Anchors, identity
from orchestra_agents.forms.calls import FilledArguments, fill_by_call
from orchestra_agents.forms.fields import FormField, form_of
from orchestra_agents.retrieval.text import head_and_tail
from orchestra_agents.text.words import terms
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_engine.errors import InputError, UnsupportedError

MAX_REQUEST_CHARACTERS = 12_000
# How likely a small model must find a value that the request does not spell out.
REWORDED = 0.2
INFERRED_NAME = 0.7
"""The threshold for a required name or option, such as USD for "dollars".

A made-up name scores lower, since it competes with many others.
"""
INFERRED = 0.9


async def fill_arguments(
    ctx: Context, query: str, tool: Tool, notes: list[str]
) -> dict[str, Any] | None:
    """Returns the arguments that the query gives and the schema allows, or None without a model."""
    if not tool.properties:
        return {}
    if len(query) > MAX_REQUEST_CHARACTERS:
        query = head_and_tail(query)
        notes.append("The request is long, so arguments were read only from its start and end.")
    tier: Tier = "fast" if ctx.has_model() else "deep"
    if not ctx.has_model(tier):
        notes.append("The arguments were not filled in: that needs a model.")
        return None
    try:
        form = form_of(tool.parameters, f"The schema of {tool.name!r}")
        filling = await fill_by_call(ctx, query, tool.name, tool.description, tool.parameters, tier)
        if (await ctx.capabilities(tier)).small:
            filling = await _checked(ctx, query, tool, form, filling, tier, notes)
    except (InputError, UnsupportedError) as error:
        notes.append(f"The arguments were not filled in. {error}")
        return None
    if filling.is_cut:
        notes.append("The model ran out of tokens before it had filled in every argument.")
    arguments = {}
    for name, value in filling.values.items():
        field = form.member(name)
        if value is None and not field.is_nullable:
            continue
        if fault := field.fault(value):
            notes.append(f"The value of {name} was left out. {fault}.")
        else:
            arguments[name] = value
    return arguments


async def _checked(
    ctx: Context,
    query: str,
    tool: Tool,
    form: FormField,
    filling: FilledArguments,
    tier: Tier,
    notes: list[str],
) -> FilledArguments:
    """Corrects a small model's arguments.

    Such a model skips options that the request names, and invents values that the request lacks.
    """
    anchors = Anchors(query)
    skipped = [
        name
        for name, field in form.members.items()
        if name not in filling.values and _is_named(anchors, field, tool)
    ]
    written, probabilities = filling.values, filling.probabilities
    if skipped:
        schema = {**tool.parameters, "required": [*tool.required, *skipped]}
        again = await fill_by_call(ctx, query, tool.name, tool.description, schema, tier)
        written, probabilities = again.values | written, again.probabilities | probabilities
    given = {
        name: _given(anchors, form.member(name), value, probabilities.get(name, 0.0))
        for name, value in written.items()
        if name in filling.values or name in skipped
    }
    values = {name: value for name, value in given.items() if value is not None}
    for name in [name for name in values if _is_repeat(anchors, name, values, probabilities)]:
        del values[name]
    # People name a repository as OWNER/REPO, and code hosts' tools take the two apart.
    if "owner" in form.members and str(values.get("repo")).count("/") == 1:
        values["owner"], values["repo"] = str(values["repo"]).split("/")
    for name, value in values.items():
        field = form.member(name)
        is_copied = field.is_required and field.kind in ("text", "number")
        if is_copied and anchors.anchor(field, value) is None:
            notes.append(f"The value of {name} is not in the request: the model inferred it.")
    return replace(filling, values=values)


def _is_named(anchors: Anchors, field: FormField, tool: Tool) -> bool:
    """Whether the request has a word of a flag's name, or an option other than the default."""
    if field.kind == "flag":
        return not anchors.terms.isdisjoint(field.name_terms - set(terms(tool.name)))
    named = anchors.mentions(field) if field.kind == "choice" else None
    return any(each.value != field.schema.get("default") for each in named or ())


def _is_repeat(
    anchors: Anchors, name: str, values: dict[str, Any], probabilities: dict[str, float]
) -> bool:
    """Whether likelier arguments have used up every place where the request gives this value."""
    value, probability = values[name], probabilities.get(name, 0.0)
    if probability >= INFERRED or type(value) not in (str, int, float):
        return False
    places = {*anchors.source.places(value)}
    likelier = [
        other
        for key, other in values.items()
        if probabilities.get(key, 0.0) > probability and type(other) in (str, int, float)
    ]
    taken = sum(not places.isdisjoint(anchors.source.places(other)) for other in likelier)
    return 0 < len(places) <= taken


def _given(anchors: Anchors, field: FormField, value: Any, probability: float) -> Any:
    """Returns a small model's value without the parts that it invented, or None if none is left."""
    if isinstance(value, dict):
        parts = {
            key: _given(anchors, field.member(key), v, probability) for key, v in value.items()
        }
        return {key: part for key, part in parts.items() if part is not None} or None
    if isinstance(value, list):
        items = [_given(anchors, field.item, item, probability) for item in value]
        return [item for item in items if item is not None] or None
    if field.kind == "text" and str(value).strip().casefold() in ("", field.name.casefold()):
        return None
    if anchored := anchors.anchor(field, value):
        if field.kind in ("date", "time") or re.fullmatch(r"\S+@\S+", str(value)):
            return anchored.value
        is_reworded = field.kind == "text" and identity(value) != identity(anchored.value)
        if field.kind == "flag" or (anchored.span and (field.is_required or not is_reworded)):
            return value
    own = terms(value) if isinstance(value, str) else []
    if own and 2 * sum(term in anchors.terms for term in own) >= len(own):
        return value if field.is_required or probability >= REWORDED else None
    is_name = field.is_required and (isinstance(value, str) or field.kind == "choice")
    return value if probability >= (INFERRED_NAME if is_name else INFERRED) else None
