"""`orchestra eval`: score an agent on rows that have expected answers."""

from __future__ import annotations

import math
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import anyio
import typer

from orchestra.cli.common import DeepModelOption, ModelOption, new_app, printable, read_text
from orchestra.cli.run import (
    AgentArgument,
    AgentOptions,
    AuditOption,
    BatchOption,
    RoutesOption,
    SchemaOption,
    SettingsOption,
    SkillOption,
    SourceOption,
    TimeoutOption,
    ToolsOption,
    TranscriptOption,
)
from orchestra.evaluation import Evaluation
from orchestra.evaluation.running import Evaluator
from orchestra.examples.reading import parse_rows
from orchestra_engine.errors import InputError

app = new_app()


@app.command("eval")
def evaluate(
    agent: AgentArgument,
    file: Annotated[
        str, typer.Argument(help='JSON Lines or CSV of inputs, each with "expected"; - for stdin.')
    ],
    min_accuracy: Annotated[
        float, typer.Option(min=0, max=1, help="Exit 1 if a lower share of the rows is right.")
    ] = 0,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the result, to compare with later.")
    ] = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A result that was saved earlier.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    tools: ToolsOption = None,
    routes: RoutesOption = None,
    schema: SchemaOption = None,
    skill: SkillOption = None,
    audit: AuditOption = 0,
    source: SourceOption = None,
    transcript: TranscriptOption = None,
    settings: SettingsOption = None,
    model: ModelOption = "default",
    deep_model: DeepModelOption = "default",
    batch: BatchOption = 1,
    timeout: TimeoutOption = None,
) -> int:
    """Score an agent or a skill on the rows of FILE. A row that fails counts as wrong."""
    if math.isnan(min_accuracy):
        raise InputError("--min-accuracy is nan. Give a share from 0 to 1.")
    earlier = Evaluation.load(compare) if compare else None
    if save:
        _require_writable(save)
    options = AgentOptions(
        tools, routes, schema, skill, audit, source, transcript, settings, model, deep_model
    )

    async def main() -> Evaluation:
        setup = options.setup(agent, file)
        evaluator = Evaluator(setup.agent, setup.shared, setup.skill_name)
        rows = parse_rows(read_text(file), evaluator.layout)
        async with setup.open_orchestra() as orchestra:
            return await evaluator.run(orchestra, rows, earlier, batch, timeout)

    with redirect_stdout(sys.stderr):  # what a user's agent prints is no part of the result
        result = anyio.run(main)
    shown, encoding = result.to_json() if as_json else str(result), sys.stdout.encoding or "utf-8"
    try:
        print(printable(shown).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    finally:  # save the result even if the output pipe was closed early
        if save:
            result.save(save)
    if result.errors:
        _say(f"{result.errors:,} of {result.rows:,} rows gave an error, and count as wrong.")
    if result.accuracy < min_accuracy:
        _say(
            f"The accuracy is {result.accuracy:.4g} ({result.right.count:,} of {result.rows:,}), "
            f"below the floor of {min_accuracy:g}."
        )
        return 1
    return 0


def _require_writable(path: Path) -> None:
    """Checks that the result can be saved, before the long evaluation starts.

    An existing file may be overwritten only if it is empty or holds an earlier result.
    """
    target = path.expanduser().resolve()
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise InputError(f"Cannot write in the folder of {path}. Create it, or choose another.")
    if target.exists() and not (target.is_file() and _is_result_or_empty(target)):
        raise InputError(
            f"{path} exists, and is no result of this release. Choose another name for --save."
        )


def _is_result_or_empty(path: Path) -> bool:
    try:
        return not path.stat().st_size or bool(Evaluation.load(path))
    except InputError:
        return False


def _say(message: str) -> None:
    print(f"orchestra: {message}", file=sys.stderr)
