"""`orchestra run`: one JSON input a line in, one JSON result a line out."""

from __future__ import annotations

import io
import json
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

import anyio
import typer

from orchestra.catalog import AGENT_NAMES, builtin_agent
from orchestra.cli.common import DeepModelOption, ModelOption, new_app, read_text
from orchestra.runtime import Orchestra
from orchestra_agents.agent import Agent
from orchestra_agents.router.routes import Route, as_routes
from orchestra_agents.tool_lookup.catalog import ToolCatalog
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_engine.errors import InputError, ModelLoadError, OrchestraError

T = TypeVar("T")

MAX_LINE_CHARACTERS = 64 * 2**20

ToolsOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="For tool-lookup: a JSON list of tools.")
]
RoutesOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help='For router: a JSON list of {"name", "description", "examples"}.'
    ),
]

app = new_app()


@app.command()
def run(
    agent: Annotated[str, typer.Argument(help=f"One of {', '.join(AGENT_NAMES)}.")],
    file: Annotated[str, typer.Argument(help="One JSON input a line, or - for stdin.")],
    tools: ToolsOption = None,
    routes: RoutesOption = None,
    model: ModelOption = "default",
    deep_model: DeepModelOption = "default",
    batch: Annotated[
        int, typer.Option(min=1, max=256, help="Lines that run at once and share the batches.")
    ] = 1,
    timeout: Annotated[float | None, typer.Option(min=0, help="Seconds for each line.")] = None,
) -> int:
    """Run a sub-agent on each line of FILE. Prints {"output", "error", "latency_ms"} for each."""
    if [file, tools, routes].count("-") > 1:
        raise InputError("Only one file can be read from stdin. Give the others as paths.")
    chosen = builtin_agent(agent, tools=read_tools(tools), routes=read_routes(routes))
    for option, value, user in (("--tools", tools, "tool-lookup"), ("--routes", routes, "router")):
        if value is not None and agent != user:
            raise InputError(f"{option} is for {user}, not {agent}. Leave it out.")

    async def main() -> int:
        count = failures = 0
        lines = _read_lines(file)
        async with Orchestra(model=model, deep_model=deep_model, store=True) as orchestra:
            while group := list(islice(lines, batch)):
                for result in await _run_lines(orchestra, chosen, group, timeout):
                    print(json.dumps(result), flush=True)
                    count += 1
                    failures += result["error"] is not None
        if failures:
            print(f"orchestra: {failures:,} of {count:,} lines failed.", file=sys.stderr)
        return 1 if failures else 0

    return anyio.run(main)


def read_tools(file: str | None) -> list[Tool]:
    return _read_list(file, "tools", lambda items: list(ToolCatalog(items).values()))


def read_routes(file: str | None) -> list[Route]:
    return _read_list(file, "routes", as_routes)


def _read_list(file: str | None, key: str, convert: Callable[[Any], list[T]]) -> list[T]:
    """The list in a JSON file: the whole of it, or its `key`, as in a request body."""
    if file is None:
        return []
    text = read_text(file)
    try:
        data = _decode(text)
        return convert(data.get(key, data) if isinstance(data, dict) else data)
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def _read_lines(file: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number, as soon as it arrives."""
    try:
        with io.TextIOWrapper(
            sys.stdin.buffer if file == "-" else Path(file).open("rb"),
            encoding="utf-8-sig",
            errors="surrogateescape",  # so that a bad byte fails only its own line
        ) as source:
            lines = iter(lambda: source.readline(MAX_LINE_CHARACTERS + 1), "")
            for number, line in enumerate(lines, 1):
                rest = line
                if number == 1 and "\0" in line:
                    raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")
                while rest and not rest.endswith("\n"):  # skip what is past the limit
                    rest = next(lines, "")
                if line.strip():
                    yield number, line
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error


async def _run_lines(
    orchestra: Orchestra,
    agent: Agent[Any, Any],
    lines: list[tuple[int, str]],
    timeout: float | None,
) -> list[dict[str, Any]]:
    results: dict[int, dict[str, Any]] = {}
    fatal: list[ModelLoadError] = []

    async def run_line(number: int, line: str) -> None:
        output = message = None
        start = time.perf_counter()
        try:
            result = await orchestra.run(agent, agent.parse(_decode_line(line)), timeout=timeout)
            output = agent.dump(result.output)
        except ModelLoadError as error:  # no later line could do better
            fatal.append(error)
        except Exception as error:
            is_ours = isinstance(error, OrchestraError | TimeoutError)
            message = f"Line {number}: {error if is_ours else repr(error)}"
        latency = round(1000 * (time.perf_counter() - start), 2)
        results[number] = {"output": output, "error": message, "latency_ms": latency}

    async with anyio.create_task_group() as tasks:
        for number, line in lines:
            tasks.start_soon(run_line, number, line)
    if fatal:
        raise fatal[0]
    return [results[number] for number, _ in lines]


def _decode_line(line: str) -> Any:
    if len(line) > MAX_LINE_CHARACTERS:
        raise InputError(f"It is over the limit of {MAX_LINE_CHARACTERS:,} characters. Shorten it.")
    try:
        line.encode()
    except UnicodeEncodeError as error:
        raise InputError("It is not UTF-8 text. Save the file as UTF-8.") from error
    return _decode(line.rstrip("\n"), "Give one JSON object a line.")


def _decode(text: str, remedy: str = "Give one JSON list.") -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " * (error.lineno > 1) + f"column {error.colno}"
        raise InputError(f"It is not JSON ({error.msg}: {place}). {remedy}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            "Its JSON is nested too deeply or has a huge number. Simplify it."
        ) from error
