"""`orchestra teach`: train a skill on examples, and write it to a folder."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import anyio
import typer

from orchestra.cli.common import ModelOption, new_app, printable, read_text
from orchestra.cli.run import read_schema
from orchestra.runtime import Orchestra
from orchestra.teaching.chore import TeachingTask
from orchestra.teaching.examples import parse_examples
from orchestra.teaching.report import TeachingReport
from orchestra.teaching.run import CONFIDENCE, TeachingRun
from orchestra_engine.errors import InputError
from orchestra_engine.slots import DEFAULT_BACKBONE

app = new_app()


@app.command()
def teach(
    file: Annotated[
        str, typer.Argument(help='JSON Lines or CSV with "text" and "expected"; - for stdin.')
    ],
    schema: Annotated[str, typer.Option(metavar="FILE", help="The JSON Schema of an answer.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The skill's folder.")],
    error_rate: Annotated[
        float, typer.Option(help="The most that may be wrong, of the answers given as sure.")
    ] = 0.05,
    confidence: Annotated[
        float, typer.Option(help="How certain it must be that the error rate holds.")
    ] = CONFIDENCE,
    backbone: Annotated[
        str, typer.Option(help="The ModernBERT encoder to teach: a hub id or a folder.")
    ] = DEFAULT_BACKBONE,
    model: ModelOption = "default",
    deep_model: Annotated[
        str, typer.Option(help="Labels the rows without an answer, and is compared with.")
    ] = "default",
) -> None:
    """Teach one chore from examples. Run it again to resume."""
    if file == schema == "-":
        raise InputError("Only one file can be read from stdin. Give the other as a path.")
    chore, content = TeachingTask(read_schema(schema)), read_text(file)

    async def main() -> TeachingReport:
        async with Orchestra(model, deep_model) as orchestra:
            can_label = orchestra.model("deep") is not None
            teaching = TeachingRun(orchestra, chore, output, error_rate, confidence, backbone)
            return await teaching.run(parse_examples(content, chore.shorthand, can_label=can_label))

    print(printable(str(anyio.run(main))))
    print(printable(f"\nUse it with: orchestra run extractor FILE --skill {output}"))
