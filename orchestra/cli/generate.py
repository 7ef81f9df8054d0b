"""`orchestra generate`: one request, with its canvas shown live if you like."""

from __future__ import annotations

import json
import sys
from contextlib import aclosing
from typing import Annotated

import anyio
import typer

from orchestra.cli.canvas import speed_line, watch
from orchestra.cli.common import ModelOption, new_app, printable, read_text
from orchestra.runtime import Orchestra
from orchestra_agents.context import Context
from orchestra_engine.completion import Completion
from orchestra_engine.errors import InputError, ModelError
from orchestra_engine.request import Choices, Effort, Format, JsonSchema, Regex, Request

app = new_app()


@app.command()
def generate(
    prompt: Annotated[str, typer.Argument(help="The user's message, or - for stdin.")],
    model: ModelOption = "default",
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, with no template.")
    ] = False,
    suffix: Annotated[str | None, typer.Option(help="Fill in the middle, up to this.")] = None,
    max_tokens: int = 256,
    temperature: float | None = None,
    top_p: float = 1.0,
    seed: int | None = None,
    stop: Annotated[list[str] | None, typer.Option(help="End before this text.")] = None,
    effort: Annotated[Effort | None, typer.Option(help="For diffusion checkpoints.")] = None,
    schema: Annotated[str | None, typer.Option(metavar="FILE", help="A JSON Schema.")] = None,
    regex: Annotated[str | None, typer.Option(help="A pattern that the output matches.")] = None,
    choice: Annotated[list[str] | None, typer.Option(help="An allowed answer; repeat it.")] = None,
    canvas: Annotated[bool, typer.Option("--canvas", help="Show the canvas denoising.")] = False,
    pause: Annotated[float, typer.Option(min=0, max=5, help="Seconds to show each canvas.")] = 0.02,
) -> None:
    """Generate text on stdout, and report its speed on stderr."""
    text = read_text("-") if prompt == "-" else prompt
    raw = raw or suffix is not None
    if raw and system:
        raise InputError("--system needs the chat template. Leave out --raw and --suffix.")
    turns = [("system", system)] * bool(system) + [("user", text)]
    request = Request(
        messages=[] if raw else [{"role": role, "content": content} for role, content in turns],
        prompt=text if raw else None,
        suffix=suffix,
        max_tokens=max_tokens,
        temperature=temperature,
        top_p=top_p,
        seed=seed,
        stop=stop or (),
        effort=effort,
        format=_format(schema, regex, choice),
        show_canvas=canvas,
    )

    async def main() -> Completion:
        async with (
            Orchestra(model=model, deep_model=None, store=True) as orchestra,
            orchestra.context("generate") as ctx,
        ):
            if not canvas:
                return await _print_stream(ctx, request)
            await ctx.capabilities()  # its progress bars come before the canvas
            completion = await watch(ctx.stream(request), pause=pause)
            _write(completion.text)
            return completion

    completion = anyio.run(main)
    print(flush=True)
    cut = "; cut off by --max-tokens" * (completion.finish_reason == "length")
    closed = "; closed early to fit --max-tokens" * completion.closed_early
    print(speed_line(completion) + cut + closed, file=sys.stderr)


async def _print_stream(ctx: Context, request: Request) -> Completion:
    completion = None
    async with aclosing(ctx.stream(request)) as stream:
        async for chunk in stream:
            _write(chunk.text)
            completion = chunk.completion
    if completion is None:
        raise ModelError("The model's stream ended without a completion. Try the request again.")
    return completion


def _write(text: str) -> None:
    print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)


def _format(schema: str | None, regex: str | None, choices: list[str] | None) -> Format | None:
    if sum(option is not None for option in (schema, regex, choices or None)) > 1:
        raise InputError("--schema, --regex and --choice exclude each other. Give one of them.")
    if schema is None:
        return Choices(choices) if choices else None if regex is None else Regex(regex)
    text = read_text(schema)
    try:
        return JsonSchema(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{schema} is not JSON ({error}). Give a JSON Schema.") from error
