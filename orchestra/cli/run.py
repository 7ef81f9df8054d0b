"""`orchestra run`: run an agent on each input, and print one JSON result per line."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import anyio
import typer

from orchestra.catalog import AGENT_NAMES, builtin_agent
from orchestra.cli.common import DeepModelOption, ModelOption, new_app, read_bytes, read_text
from orchestra.cli.rows import Row, decode, read_rows
from orchestra.examples.inputs import InputForm
from orchestra.importing import import_target
from orchestra.runtime import Orchestra
from orchestra_agents.agent import Agent
from orchestra_agents.extractor import Extractor
from orchestra_agents.forms.fields import form_of
from orchestra_agents.router.routes import Route, as_routes
from orchestra_agents.skills import Skill
from orchestra_agents.tool_lookup.catalog import ToolCatalog
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_agents.validator.types import read_transcript
from orchestra_engine.errors import InputError, ModelLoadError, OrchestraError

T = TypeVar("T")

_OPTION_USERS = {
    "--tools": ["tool-lookup"],
    "--routes": ["router"],
    "--schema": ["extractor", "validator"],
    "--source": ["validator"],
    "--transcript": ["validator"],
    "--skill": ["extractor"],
}
_FAILING = {"fail": ("fail", "failed"), "unknown": ("fail", "failed", "unknown")}

AgentArgument = Annotated[
    str,
    typer.Argument(
        help=f"One of {', '.join(AGENT_NAMES)}; a skill's folder; or MODULE:NAME of your own."
    ),
]
ToolsOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="For tool-lookup: a JSON list of tools.")
]
RoutesOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help='For router: a JSON list of {"name", "description", "examples"}.'
    ),
]
AuditOption = Annotated[
    float,
    typer.Option(
        min=0, max=1, help="The share of a skill's sure answers to put to the deep model."
    ),
]
SchemaOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="For extractor and validator: a JSON Schema.")
]
SkillOption = Annotated[
    str | None, typer.Option(metavar="DIR", help="For extractor: what `orchestra teach` wrote.")
]
SourceOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="For validator: the text that claims rest on.")
]
TranscriptOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="For validator: an agent's log; where no claim is given, its last message is one.",
    ),
]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="FIELD=VALUE", help="For inputs without it: max_words=30."),
]
BatchOption = Annotated[
    int, typer.Option(min=1, max=256, help="Inputs that run at once and share the batches.")
]
TimeoutOption = Annotated[float | None, typer.Option(min=0, help="Seconds for each input.")]

app = new_app()


@app.command()
def run(
    agent: AgentArgument,
    file: Annotated[
        str | None,
        typer.Argument(help="JSON Lines, a JSON array, a CSV table, or plain text; - for stdin."),
    ] = None,
    tools: ToolsOption = None,
    routes: RoutesOption = None,
    schema: SchemaOption = None,
    skill: SkillOption = None,
    audit: AuditOption = 0,
    source: SourceOption = None,
    transcript: TranscriptOption = None,
    settings: SettingsOption = None,
    text: Annotated[
        bool, typer.Option("--text", help="FILE is one text, even if it looks like inputs.")
    ] = False,
    fail_on: Annotated[
        Literal["fail", "unknown"] | None,
        typer.Option(help="For validator and triage: exit 1 on this verdict or a worse one."),
    ] = None,
    model: ModelOption = "default",
    deep_model: DeepModelOption = "default",
    batch: BatchOption = 1,
    timeout: TimeoutOption = None,
) -> int:
    """Run a sub-agent on each input in FILE. Prints {"output", "error", "latency_ms"} for each."""
    if file is None and transcript is None:
        raise InputError("FILE is missing. Give a path, or - for stdin.")
    options = AgentOptions(
        tools, routes, schema, skill, audit, source, transcript, settings, model, deep_model
    )
    results = sys.stdout

    async def main() -> int:
        setup = options.setup(agent, file)
        if fail_on and agent not in ("validator", "triage"):
            raise InputError(f"--fail-on is for validator and triage, not {agent}. Leave it out.")
        inputs = InputForm(setup.agent, setup.shared)
        if text and inputs.text_field is None:
            raise InputError(
                f"A text alone is no input for {agent}. Leave out --text, and give JSON."
            )
        count = errors = refused = 0
        rows = read_rows(file, inputs, text) if file else iter([Row(f"{transcript}", {})])
        async with setup.open_orchestra() as orchestra:
            runner = _Runner(orchestra, setup.agent, inputs, timeout)
            while group := list(islice(rows, batch)):
                for result in await runner.run_all(group):
                    print(json.dumps(result), file=results, flush=True)
                    count += 1
                    errors += result["error"] is not None
                    if fail_on and (output := result["output"]):
                        refused += output.get("verdict", output.get("status")) in _FAILING[fail_on]
        if errors:
            print(f"orchestra: {errors:,} of {count:,} lines failed.", file=sys.stderr)
        if refused:
            print(f"orchestra: {refused:,} of {count:,} did not pass.", file=sys.stderr)
        if fail_on and not count:
            raise InputError(f"{file} is empty, so nothing was checked. Give at least one input.")
        return 1 if errors or refused else 0

    with redirect_stdout(sys.stderr):  # keep what a user's agent prints out of the results
        return anyio.run(main)


@dataclass(frozen=True)
class AgentSetup:
    agent: Agent[Any, Any]
    shared: dict[str, Any]
    """Fields for the inputs that lack them."""
    open_orchestra: Callable[[], Orchestra]
    skill_name: str | None = None

    def __post_init__(self) -> None:
        if self.shared and (fault := InputForm(self.agent, self.shared).shared_fault()):
            raise InputError(f"{self.agent.name} cannot take {fault}. Mend or remove that option.")


@dataclass(frozen=True)
class AgentOptions:
    """The command-line options that `run` and `eval` share."""

    tools: str | None
    routes: str | None
    schema: str | None
    skill: str | None
    audit: float
    source: str | None
    transcript: str | None
    settings: list[str] | None
    model: str
    deep_model: str

    def setup(self, name: str, file: str | None) -> AgentSetup:
        given = {option: getattr(self, option.lstrip("-")) for option in _OPTION_USERS}
        if [file, *given.values()].count("-") > 1:
            raise InputError("Only one file can be read from stdin. Give the others as paths.")
        found = self._find(name)
        for option, users in _OPTION_USERS.items():
            if given[option] is not None and name not in users:
                raise InputError(
                    f"{option} is for {' and '.join(users)}, not {name}. Leave it out."
                )
        shared = _shared_fields(self.schema, self.source, self.transcript)
        shared |= dict(map(_setting, self.settings or []))
        skill_name = found.name if isinstance(found, Skill) else None
        # Given the schema here, the extractor refuses a wrong one before any line is read.
        if isinstance(found, Skill):
            found = Extractor(shared.get("schema"), skill=found)
        elif name == "extractor":
            found = Extractor(shared.get("schema"))
        elif name == "validator" and isinstance(shared.get("schema"), dict):
            form_of(shared["schema"])
        if isinstance(found, Agent):
            opener = partial(Orchestra, self.model, self.deep_model, store=True)
            return AgentSetup(found, shared, opener, skill_name)
        if not isinstance(found, Orchestra):
            raise InputError(
                f"{name} holds a value of type {type(found).__name__}. Name an agent, or decorate "
                "the function with @agent."
            )
        if len(found.agents) != 1:
            raise InputError(
                f"{name} is an Orchestra with {len(found.agents)} agents. Name the agent itself."
            )
        if (self.model, self.deep_model) != ("default", "default"):
            raise InputError(
                f"{name} is an Orchestra, which names its own models. Leave out --model and "
                "--deep-model, or name the agent itself."
            )
        [agent] = found.agents.values()
        return AgentSetup(agent, shared, lambda: found)

    def _find(self, name: str) -> object:
        if name == "extractor" and self.skill is not None:
            return Skill(self.skill, audit=self.audit)
        if name not in AGENT_NAMES and os.path.isdir(name):
            return Skill(name, audit=self.audit)
        if ":" in name:
            return import_target(name, Path.cwd())
        if name not in AGENT_NAMES and os.path.dirname(name):
            raise InputError(
                f"There is no folder {name!r:.200}. Give a skill's folder, as `orchestra teach` "
                "wrote it."
            )
        if name not in AGENT_NAMES:
            raise InputError(
                f"There is no agent {name!r:.60}, and no such folder. Choose from "
                f"{', '.join(AGENT_NAMES)}, or give a skill's folder or MODULE:NAME of your own."
            )
        return builtin_agent(name, tools=read_tools(self.tools), routes=read_routes(self.routes))


@dataclass(frozen=True)
class _Runner:
    orchestra: Orchestra
    agent: Agent[Any, Any]
    inputs: InputForm
    timeout: float | None

    async def run_all(self, rows: list[Row]) -> list[dict[str, Any]]:
        results: list[dict[str, Any]] = [{} for _ in rows]
        fatal: list[ModelLoadError] = []

        async def run_row(row: Row, result: dict[str, Any]) -> None:
            output = message = None
            start = time.perf_counter()
            if isinstance(row.data, dict) and "id" in row.data:
                is_input = "id" in self.inputs.fields
                result["id"] = row.data["id"] if is_input else row.data.pop("id")
            try:
                if isinstance(row.data, InputError):
                    raise row.data
                input = self.inputs.parse(self.inputs.without_answer(row.data))
                finished = await self.orchestra.run(self.agent, input, timeout=self.timeout)
                output = self.agent.dump(finished.output)
            except ModelLoadError as error:  # every later row would fail too
                fatal.append(error)
            except Exception as error:
                is_ours = isinstance(error, OrchestraError | TimeoutError)
                message = f"{row.place}: {error if is_ours else repr(error)}"
            latency = round(1000 * (time.perf_counter() - start), 2)
            result.update(output=output, error=message, latency_ms=latency)

        async with anyio.create_task_group() as tasks:
            for row, result in zip(rows, results, strict=True):
                tasks.start_soon(run_row, row, result)
        if fatal:
            raise fatal[0]
        return results


def read_tools(file: str | None) -> list[Tool]:
    return _read_list(file, "tools", lambda items: list(ToolCatalog(items).values()))


def read_routes(file: str | None) -> list[Route]:
    return _read_list(file, "routes", as_routes)


def read_schema(file: str) -> dict[str, Any]:
    if not isinstance(schema := _read(file, _decode_schema), dict):
        raise InputError(f"{file} holds {schema!r:.60}. Give a JSON Schema, which is an object.")
    return schema


def _decode_schema(text: str) -> Any:
    return decode(text, "Give one JSON Schema.")


def _read_list(file: str | None, key: str, convert: Callable[[Any], list[T]]) -> list[T]:
    """Reads a list from a JSON file: the whole document, or its `key`, as in a request body."""
    if file is None:
        return []
    return _read(file, lambda text: convert(_under(key, decode(text, "Give one JSON list."))))


def _under(key: str, data: Any) -> Any:
    return data.get(key, data) if isinstance(data, dict) else data


def _read(file: str, convert: Callable[[str], T]) -> T:
    text = read_text(file)
    try:
        return convert(text)
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def _shared_fields(
    schema: str | None, source: str | None, transcript: str | None
) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if schema is not None:
        fields["schema"] = _read(schema, _decode_schema)
    if source is not None:
        fields["source"] = read_text(source)
    if transcript is not None:
        fields["transcript"] = read_transcript(transcript, read_bytes(transcript))
    return fields


def _setting(setting: str) -> tuple[str, Any]:
    """Parses FIELD=VALUE. The value is read as JSON, or else as a string."""
    field, has_value, value = setting.partition("=")
    if not has_value:
        raise InputError(f"--set is {setting!r:.60}. Give FIELD=VALUE, such as max_words=30.")
    with suppress(InputError):
        return field, decode(value, "")
    return field, value
