"""`orchestra recall`: the `recall` tool, for an agent that has only a shell."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from orchestra.cli.common import new_app, printable
from orchestra_agents.compactor import Archive
from orchestra_engine.errors import InputError

app = new_app()


@app.command()
def recall(
    archive: Annotated[Path, typer.Argument(help="The file of `orchestra compact --archive`.")],
    step: Annotated[int | None, typer.Argument(help="The step that a marker names.")] = None,
    query: Annotated[str | None, typer.Option(help="Only lines with all of these words.")] = None,
    offset: Annotated[int, typer.Option(min=0, help="Where to go on in a long answer.")] = 0,
) -> None:
    """Print a step that a compaction omitted, or search all of them."""
    omitted = Archive.load(archive)
    if step is None and not query:
        raise InputError("There is nothing to look for. Give a step number or --query.")
    if step is not None and step not in omitted.steps:
        raise InputError(f"{archive} does not hold step {step}. Give a step that a marker names.")
    print(printable(omitted.recall(step, query, offset).replace("\r\n", "\n")))
