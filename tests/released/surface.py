"""Describes what the installed Orchestra offers: names, signatures, flags, routes and fields."""

import dataclasses
import inspect
import re
from importlib import import_module
from inspect import Parameter

import typer
from pydantic import BaseModel

MODULES = ["orchestra", "orchestra.compaction", "orchestra.testing", "orchestra.tools"]
FRAMEWORKS = [
    f"orchestra.integrations.{name}" for name in ("langchain", "openai_agents", "pydantic_ai")
]
_PROTOCOLS = ("__call__", "__iter__", "__len__", "__enter__", "__aenter__", "__aiter__")


def names(module):
    """Each export and each public member of one, with its signature if it can be called."""
    found = {}
    for name in (module := import_module(module)).__all__:
        found[name] = _signature(value := getattr(module, name))
        if inspect.isclass(value):
            for member in _members(value):
                attribute = getattr(value, member, None)
                is_method = inspect.isroutine(attribute) and callable(attribute)
                found[f"{name}.{member}"] = _signature(attribute) if is_method else None
    return found


def _members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("orchestra")]
    members = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    if dataclasses.is_dataclass(cls):
        members.update(field.name for field in dataclasses.fields(cls))
    if issubclass(cls, BaseModel):
        members = {name for name in members if not name.startswith("model_")}
    return sorted(name for name in members if name[0] != "_" or name in _PROTOCOLS)


def _signature(value):
    """As Python writes it, without annotations or the defaults' values."""
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        return None
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # an exception with the built-in constructor
        return None
    bare = [
        Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else 0)
        for p in parameters
    ]
    return ("async " if inspect.iscoroutinefunction(value) else "") + str(inspect.Signature(bare))


def breaks(released, current):
    """The names that are gone, and those whose released calls would now fail or mean otherwise."""
    gone = [f"{name} is gone" for name in released if name not in current]
    return gone + [
        f"{name} was {old} and is {current[name]}"
        for name, old in released.items()
        if old and name in current and not (current[name] and _accepts(old, current[name]))
    ]


def _accepts(old, new):
    if old.startswith("async") != new.startswith("async"):
        return False
    then, now = (
        inspect.signature(eval(f"lambda {text.removeprefix('async ')[1:-1]}: 0"))
        for text in (old, new)
    )
    given = [p for p in then.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    try:
        for used in (given, [p for p in given if p.default is p.empty]):
            for last in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
                placed = [p.name for p in used if p.kind <= last]
                bound = now.bind(*placed, **{p.name: p.name for p in used if p.kind > last})
                named = [p.name for p in used if p.kind != p.POSITIONAL_ONLY]
                if any(value in named and value != name for name, value in bound.arguments.items()):
                    return False
    except TypeError:
        return False
    open_ended = {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}
    kinds = [{p.kind for p in each.parameters.values()} & open_ended for each in (then, now)]
    return kinds[0] <= kinds[1]


def flags(name):
    """A command's subcommands, flags, choices, variables and places for arguments."""
    return sorted(_flags(name, typer.main.get_command(import_module(f"orchestra.cli.{name}").app)))


def _flags(path, command):
    yield path
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield from (f"{path} argument {number}" for number, _ in enumerate(arguments, 1))
    for option in (p for p in command.params if p not in arguments):
        usage, _ = option.get_help_record(typer.Context(command)) or ("", "")
        choices = re.findall(r"[\w-]+", usage.split()[-1]) if "|" in usage else []
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{path} {flag}{'' if option.is_flag else ' VALUE'}"
            yield from (f"{path} {flag} {choice}" for choice in choices)
            variables = [option.envvar] if isinstance(option.envvar, str) else option.envvar or ()
            yield from (f"{path} {flag} ${variable}" for variable in variables)
            if not option.required:
                yield f"{path} without {flag}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _flags(f"{path} {name}", inner)


def agent_fields(client):
    """The fields that the served agents take and give, nested ones too."""
    return sorted(
        {
            f"{agent['name']} {side}: {field}"
            for agent in client.get("/v1/agents").json()["data"]
            for side in ("input_schema", "output_schema")
            for field in _fields(agent[side], agent[side].get("$defs", {}), "", side[:2] == "in")
        }
    )


def _fields(schema, definitions, path, is_input):
    if not isinstance(schema, dict) or path.count(".") > 3:
        return
    inner = [definitions.get(schema.get("$ref", "").rpartition("/")[2]), schema.get("items")]
    for each in (*inner, *schema.get("anyOf", ())):
        yield from _fields(each, definitions, path, is_input)
    yield from (f"{path} may be {value}" for value in schema.get("enum", ()))
    for name, each in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        if is_input and name not in schema.get("required", ()):
            yield f"{path}.{name} is optional"
        yield from _fields(each, definitions, f"{path}.{name}", is_input)
