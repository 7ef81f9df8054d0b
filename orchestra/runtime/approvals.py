"""What a run asks a person, and what the person decides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from time import time
from typing import Any, Literal

from pydantic_core import PydanticSerializationError, to_jsonable_python

from orchestra_engine.errors import InputError

MAX_REASON_CHARACTERS = 2000
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array"}


class NotFoundError(InputError):
    """There is no run, approval or session of that id."""


class ConflictError(InputError):
    """The approval was decided before, or its run has gone on without it."""


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A question that a run waits on. `Orchestra.approve` and `Orchestra.deny` take its `id`."""

    id: str
    run: str
    agent: str
    session: str | None
    name: str
    """The tool's name, or what the pipeline asked."""
    arguments: dict[str, Any]
    parameters: dict[str, Any] = field(repr=False)
    """The JSON Schema that edited arguments must fit."""
    asked: float
    """Seconds since the epoch."""
    decision: Literal["approved", "edited", "denied"] | None = None
    reason: str = ""


@dataclass(frozen=True)
class ApprovalRecord:
    """An approval, with its place in the run and the person's changes."""

    key: str
    approval: Approval
    edits: dict[str, Any] = field(default_factory=dict)
    decided: float | None = None

    def decide(
        self, approved: bool, edits: Mapping[str, Any] | None, reason: str
    ) -> ApprovalRecord:
        if not isinstance(reason, str) or len(reason) > MAX_REASON_CHARACTERS:
            raise InputError(
                f"The reason is {reason!r:.60}. "
                f"Give text of at most {MAX_REASON_CHARACTERS:,} characters."
            )
        changes = self._changes(edits) if approved and edits is not None else {}
        decision: Any = "edited" if changes else "approved" if approved else "denied"
        approval = replace(self.approval, decision=decision, reason=reason)
        return ApprovalRecord(self.key, approval, changes, time())

    def _changes(self, edits: Mapping[str, Any]) -> dict[str, Any]:
        approval = self.approval
        if not isinstance(edits, Mapping):
            raise InputError(f"The arguments are {edits!r:.60}. Give them by name, in a dict.")
        given: dict[str, Any] = as_json(dict(edits), f"An edit of {approval.name}")
        known = approval.parameters.get("properties") or {}
        if unknown := given.keys() - known.keys() - approval.arguments.keys():
            raise InputError(
                f"{approval.name} has no argument {min(unknown)!r:.60}. "
                f"It has {', '.join(known) or 'none'}."
            )
        check_arguments(approval.name, approval.arguments | given, approval.parameters, only=given)
        before = approval.arguments
        return {k: v for k, v in given.items() if k not in before or not is_same_json(v, before[k])}


def is_same_json(one: Any, other: Any) -> bool:
    """Compares two JSON values. Unlike `==`, it tells 1 from true and 0 from false."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same_json(one[k], other[k]) for k in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same_json, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def check_arguments(
    name: str, arguments: dict[str, Any], schema: Mapping[str, Any], only: Mapping[str, Any]
) -> None:
    """Raises `InputError` if the arguments break the schema.

    Errors within arguments that are not in `only` are ignored.
    """
    from jsonschema import Draft202012Validator
    from referencing import Registry

    validator = Draft202012Validator(
        dict(schema), format_checker=Draft202012Validator.FORMAT_CHECKER, registry=Registry()
    )
    for fault in validator.iter_errors(arguments):
        if not fault.path or fault.path[0] in only:
            place = ".".join(map(str, fault.path)) or "arguments"
            raise InputError(f"The arguments of {name} are wrong. {place}: {fault.message:.200}.")


def schema_of(details: Mapping[str, Any]) -> dict[str, Any]:
    """The schema for editing a pipeline's own question: each value must keep its JSON type."""
    kinds = {name: _JSON_TYPES.get(type(value)) for name, value in details.items()}
    properties = {name: {"type": kind} if kind else {} for name, kind in kinds.items()}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def as_json(value: object, what: str) -> Any:
    try:
        return to_jsonable_python(value)
    except (PydanticSerializationError, ValueError) as error:
        raise InputError(
            f"{what} cannot be kept as JSON ({str(error)[:120]}). Use types that pydantic knows, "
            "and reach anything else through ctx.deps."
        ) from error
