"""Writes docs/reference/ from the code: `python -m scripts.reference`."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints
from unittest.mock import patch

import griffe
import typer

from orchestra.cli import COMMANDS

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Written by `python -m scripts.reference`. Edit the code that it describes. -->"
MODULES = (
    "orchestra",
    "orchestra.compaction",
    "orchestra.tools",
    "orchestra.testing",
    "orchestra.integrations.pydantic_ai",
    "orchestra.integrations.langchain",
    "orchestra.integrations.openai_agents",
)
PLUG_INS = ("Compaction", "ToolLookup")
# Every agent has these, and `Agent` describes them.
AGENT_MEMBERS = ("name", "description", "input_adapter", "output_adapter", "parse", "dump")


@cache
def _loader() -> griffe.GriffeLoader:
    loader = griffe.GriffeLoader(search_paths=[ROOT, ROOT / "agents", ROOT / "engine"])
    for package in ("orchestra_engine", "orchestra_agents", "orchestra"):
        loader.load(package)
    return loader


def _find(path: str) -> Any:
    return _loader().modules_collection[path]


def _doc(item: Any) -> str:
    return item.docstring.value if item.docstring else ""


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows. A column with nothing in it is left out."""
    columns = [c for c in zip(headings, *rows, strict=True) if any(c[1:])]
    if not columns:
        return ""
    head, *body = ([_cell(text) for text in row] for row in zip(*columns, strict=True))
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *body])


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _code(value: object) -> str:
    """A union is written with "or", because renderers disagree about a bar in a table."""
    return "" if value is None else " or ".join(f"`{part}`" for part in str(value).split(" | "))


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Results go to standard output, and progress and reports to standard error. Bad input "
        "exits with status 2 and one line that names the cause. Every command takes `--help`."
    )
    rows = [(f"[`{name}`](#orchestra-{name})", summary) for name, summary in COMMANDS.items()]
    yield _table(["Command", "What it does"], rows)
    for name in COMMANDS:
        module = import_module(f"orchestra.cli.{name}")
        if hasattr(module, "main"):
            with redirect_stdout(io.StringIO()) as usage, patch.dict(os.environ, COLUMNS="100"):
                module.main(["--help"])
            yield f"## orchestra {name}\n\n```text\n{usage.getvalue()}```"
        else:
            yield from _command(f"orchestra {name}", typer.main.get_command(module.app), "##")


def _command(path: str, command: Any, level: str) -> Iterator[str]:
    yield f"{level} {path}"
    yield command.help or ""
    if subcommands := getattr(command, "commands", None):
        for name, subcommand in subcommands.items():
            yield from _command(f"{path} {name}", subcommand, f"{level}#")
        return
    shown = [p for p in command.params if not p.hidden]
    arguments = [p for p in shown if p.param_type_name == "argument"]
    usage = [_label(p) if p.required else f"[{_label(p).strip('[]')}]" for p in arguments]
    yield f"```text\n{' '.join([path, '[OPTIONS]', *usage])}\n```"
    hints = get_type_hints(command.callback)
    rows = [_parameter(p, hints[p.name]) for p in shown]
    yield _table(["Argument or option", "Meaning", "Default"], rows)


def _label(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    value = "" if parameter.is_flag else parameter.metavar or parameter.name.split("_")[-1].upper()
    return f"{', '.join(parameter.opts + parameter.secondary_opts)} {value}".strip()


def _choices(hint: object) -> list[object]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for part in get_args(hint) for choice in _choices(part)]


def _parameter(parameter: Any, hint: object) -> tuple[str, str, str]:
    meaning, default = parameter.help or "", parameter.default
    if choices := _choices(hint):
        meaning += f" One of {', '.join(map(_code, choices))}."
    is_unset = default is False or default in ("", [], ())
    shown = "required" if parameter.required else _code(None if is_unset else default)
    return _code(_label(parameter)), meaning, shown


def variables() -> Iterator[str]:
    def table(path: str) -> str:
        rows = [(f"`ORCHESTRA_{f.name.upper()}`", _doc(f)) for f in _fields(_find(path))]
        return _table(["Variable", "Meaning"], rows)

    yield "# Environment variables"
    yield "An argument in Python or an option of a command outranks its variable."
    yield table("orchestra_engine.settings.Settings")
    yield (
        "[The engine's options](../engine.md#options) give the values and defaults, and "
        "[Install](../install.md#where-files-are-kept) gives the default folders."
    )
    yield "## For diffusion checkpoints"
    yield "These apply only to [diffusion checkpoints](../models.md#diffusion-checkpoints)."
    yield table("orchestra_engine.local.diffusion_options.DiffusionOptions")
    yield "## Other programs' variables"
    yield (
        "Orchestra also follows [providers' keys](../hosted.md#keys), "
        "[OpenTelemetry's `OTEL_` variables](../tracing.md#opentelemetry), and the Hugging Face "
        "Hub's, such as `HF_HOME` and `HF_HUB_OFFLINE`."
    )


def python() -> Iterator[str]:
    yield "# Python API"
    yield "These modules are public. Import each name from the module that it is listed under."
    described: dict[str, str] = {}
    used: dict[str, Any] = {}
    for module in MODULES:
        yield f"## Module `{module}`"
        yield _doc(_find(module))
        for name, item in _exports(module):
            yield f"### `{name}`"
            if item.path in described:
                yield f"The same as `{described[item.path]}`."
            else:
                described[item.path] = f"{module}.{name}"
                yield from _describe(name, item)
                used |= {found.path: found for found in _records_used(item)}
    yield "## Other types"
    yield "You meet these in the signatures and attributes above, and seldom need to import them."
    for item in sorted(used.values(), key=lambda item: (item.name, item.path)):
        if item.path not in described:
            yield from (f"### `{item.name}`", _doc(item), _attributes(item))


def _records_used(item: Any) -> Iterator[Any]:
    """The dataclasses, pydantic models and typed dicts of ours that its annotations name."""
    annotations = []
    for member in _public(item) if item.is_class else [item]:
        if member.is_function:
            annotations += [member.returns, *(p.annotation for p in member.parameters)]
        elif member.is_attribute:
            annotations.append(member.annotation)
    for annotation in (a for a in annotations if isinstance(a, griffe.Expr)):
        for part in annotation.iterate(flat=True):
            if isinstance(part, griffe.ExprName) and part.canonical_path.startswith("orchestra"):
                found = _find(part.canonical_path)
                found = found.final_target if found.is_alias else found
                if found.is_class and _is_record(found):
                    yield found


def _is_record(item: Any) -> bool:
    bases = {str(base) for owner in [item, *item.mro()] for base in owner.bases}
    return "dataclass" in item.labels or bool(bases & {"BaseModel", "TypedDict"})


def _exports(module: str) -> Iterator[tuple[str, Any]]:
    """A plug-in is only read, since importing it needs its framework."""
    if ".integrations." in module:
        yield from ((name, _find(f"{module}.{name}")) for name in PLUG_INS)
        return
    imported = import_module(module)
    for name in sorted(imported.__all__, key=str.lower):
        value = getattr(imported, name)
        is_class = isinstance(value, type)
        item = _find(f"{value.__module__}.{value.__name__}" if is_class else f"{module}.{name}")
        yield name, item.final_target if item.is_alias else item


def _describe(name: str, item: Any) -> Iterator[str]:
    if item.is_function:
        yield f"```py\n{_signature(name, item)}\n```"
    elif item.is_attribute and len(str(item.value)) < 200:
        yield f"```py\n{name} = {item.value}\n```"
    elif item.is_class:
        bases = ", ".join(map(str, item.bases))
        lines = [f"class {name}({bases})" if bases else f"class {name}"]
        if (init := item.all_members.get("__init__")) and init.lineno:  # a dataclass's has no line
            lines.append(_signature(name, init))
        yield "```py\n{}\n```".format("\n".join(lines))
    yield _doc(item)
    if not item.is_class:
        return
    yield _attributes(item)
    for method in _public(item):
        if method.is_function and not _is_validator(method):
            yield f"```py\n{_signature(f'{name}.{method.name}', method)}\n```"
            yield _doc(method)


def _attributes(item: Any) -> str:
    rows = [(_code(f.name), _type(f.annotation), _default(f), _doc(f)) for f in _fields(item)]
    return _table(["Attribute", "Type", "Default", "Meaning"], rows)


def _public(item: Any) -> list[Any]:
    """Its members and those that it inherits, in the order of their definitions."""
    members = {n: m for owner in [*reversed(item.mro()), item] for n, m in owner.members.items()}
    hidden = AGENT_MEMBERS if any(base.name == "Agent" for base in item.mro()) else ()
    return [
        member
        for name, member in members.items()
        if not name.startswith("_") and name not in ("model_config", *hidden)
    ]


def _fields(item: Any) -> list[Any]:
    return [m for m in _public(item) if m.is_attribute and (m.annotation or m.docstring)]


def _is_validator(method: Any) -> bool:
    return any("pydantic." in decorator.callable_path for decorator in method.decorators)


def _type(annotation: object) -> str:
    text = str(annotation or "")
    is_nested = re.search(r"\[[^\]]* \| ", text)
    return f"`{text}`" if is_nested else _code(annotation)


def _default(field: Any) -> str:
    """Only plain values: `Field(...)` and other calls say little to a reader."""
    is_declared = "class-attribute" in field.labels or "dataclass" in field.parent.labels
    value = field.value if is_declared else None
    if isinstance(value, griffe.ExprCall):
        given = (a for a in value.arguments if getattr(a, "name", "default") == "default")
        value = next((getattr(a, "value", a) for a in given), None)
    return _code(value)


def _signature(name: str, function: Any) -> str:
    parts, kinds = [], griffe.ParameterKind
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is kinds.keyword_only and not any(p[0] == "*" for p in parts):
            parts.append("*")
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default and not stars else ""
        parts.append(f"{stars}{parameter.name}{annotation}{default}")
    start = f"{'async ' * ('async' in function.labels)}{name}("
    end = ")" if function.name == "__init__" else f") -> {function.returns}"
    line = f"{start}{', '.join(parts)}{end}"
    return line if len(line) <= 88 else "\n".join([start, *(f"    {p}," for p in parts), end])


def pages() -> dict[Path, str]:
    texts = {}
    for write in (commands, variables, python):
        title, *parts = filter(None, write())
        path = ROOT / "docs" / "reference" / f"{write.__name__}.md"
        texts[path] = "\n\n".join([title, NOTICE, *parts]) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
