"""`orchestra distill`: train a denoiser for a causal model on your own prompts."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestra.cli.common import new_app, read_text
from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.hub import DEFAULT_MODEL
from orchestra_engine.settings import read_settings
from orchestra_engine.training.drafter.prompts import parse_prompts

app = new_app()


@app.command()
def distill(
    files: Annotated[
        list[str], typer.Argument(help='JSON lines with "messages", or "instruction" and "input".')
    ],
    model: Annotated[
        str | None, typer.Option(help="A hub id or a folder. By default, the fast model.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="By default, where the engine finds it for this model.")
    ] = None,
    work: Annotated[
        Path | None, typer.Option(help="The folder for answers and training state.")
    ] = None,
    epochs: Annotated[float, typer.Option(min=0.01, max=100, help="Rounds over the answers.")] = 2,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first N prompts.")] = None,
) -> None:
    """Generate answers, train a denoiser on them, and evaluate it. Run it again to resume."""
    requests = [request for file in files for request in parse_prompts(read_text(file), file)]
    try:
        from orchestra_engine.local.causal.denoiser_file import own_denoisers
        from orchestra_engine.training.drafter import pipeline
    except ModuleNotFoundError as error:
        raise ModelLoadError(
            f"Training needs the package {error.name}. Install Orchestra with its `local` extra."
        ) from error
    model = model or read_settings().model or DEFAULT_MODEL
    output = output or own_denoisers() / (re.sub(r"\W+", "-", model).strip("-") + ".safetensors")
    if output.suffix != ".safetensors":
        raise InputError(f"--output is {output}. Give a name that ends in .safetensors.")
    work = work or read_settings().cache_dir / "distill"
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        card = pipeline.distill(model, requests[:limit], output, work, epochs)
    except OSError as error:
        raise InputError(f"Cannot write there ({error}). Change --output or --work.") from error
    print(card, end="")
    print(f"Wrote {output}. The files in {work} can be deleted.", file=sys.stderr)
