"""`orchestra compact`: fit a conversation into a token budget."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import anyio
import typer
from rich.console import Console

from orchestra.cli.common import ModelOption, new_app, printable, read_bytes
from orchestra.runtime import Orchestra, Result
from orchestra_agents.coding.transcripts.dialects import DialectName
from orchestra_agents.coding.transcripts.text_mode import UserTurns
from orchestra_agents.compactor import Archive, Compactor, CompactorInput, CompactorOutput
from orchestra_agents.context import Tier
from orchestra_engine.hub import BUDGET_TOKENIZER
from orchestra_engine.settings import read_settings

app = new_app()

TokenizerOption = Annotated[
    str, typer.Option(help="Counts the tokens: a hub id, a folder or a tokenizer.json.")
]
UserTurnsOption = Annotated[
    UserTurns, typer.Option(help="Who wrote the user messages that follow an assistant's text.")
]


@app.command()
def compact(
    file: Annotated[str, typer.Argument(help="A message list, request body or log; - is stdin.")],
    budget: Annotated[int, typer.Option(min=1, help="The most tokens that the result may have.")],
    to: Annotated[DialectName | None, typer.Option(help="Convert to this format.")] = None,
    model: ModelOption = "default",
    deep_model: Annotated[
        str, typer.Option(help="Writes the hand-over notes; the same forms as --model.")
    ] = "default",
    tokenizer: TokenizerOption = BUDGET_TOKENIZER,
    archive: Annotated[
        Path | None, typer.Option(help="Add what was omitted to this file, for `orchestra recall`.")
    ] = None,
    user_turns: UserTurnsOption = "auto",
    keep_thinking: Annotated[
        bool, typer.Option("--keep-thinking", help="Keep the latest message's signed thinking.")
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(help="Seconds after which to go on without notes.")
    ] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Show each step's latency.")] = False,
) -> None:
    """Print the conversation in FILE, compacted to a token budget, as JSON."""
    task = CompactorInput(
        messages=read_bytes(file),
        budget=budget,
        to=to,
        user_turns=user_turns,
        keep_thinking=keep_thinking,
    )
    omitted = Archive.load(archive) if archive and archive.exists() else Archive()
    compactor = Compactor(tokenizer=tokenizer, notes_timeout=timeout)
    result = anyio.run(_run, compactor, task, model, deep_model)
    if archive:
        omitted.add(result.output.omitted)
        omitted.save(archive)
    _print_json(result.output.request)
    for line in (*result.output.warnings, _report(result.output, result.steps.duration)):
        print(printable(" ".join(line.split())), file=sys.stderr)
    if trace:
        Console(stderr=True).print(result.steps)


async def _run(
    compactor: Compactor, task: CompactorInput, model: str, deep_model: str
) -> Result[CompactorOutput]:
    is_built_in = model == "default" and not read_settings().model  # the built-in one is small
    models = ("none" if is_built_in else model, deep_model)
    async with Orchestra(*models, encoders=False, store=True) as orchestra:
        result = await orchestra.run(compactor, task)
        given: dict[Tier, str] = {"fast": model, "deep": deep_model}
        named = [tier for tier, name in given.items() if name not in ("default", "none")]
        if named and result.output.rung == "exact" and not _has_timed_out(result):
            async with orchestra.context("find the model") as ctx:
                for tier in named:  # a model that was named and cannot be found is a mistake
                    await ctx.is_small(tier)
        return result


def _has_timed_out(result: Result[CompactorOutput]) -> bool:
    return any("deadline" in warning for warning in result.output.warnings)


def _report(result: CompactorOutput, seconds: float) -> str:
    if result.tokens_after == result.tokens_before and not result.omitted:
        return f"{result.tokens_before:,} tokens: within the budget, so nothing was omitted."
    notes = f"with {len(result.notes)} notes" if result.rung != "exact" else "model-free"
    if result.note_sentences:
        notes += f" ({result.dropped_sentences} of {result.note_sentences} sentences refused)"
    return f"{result.tokens_before:,} -> {result.tokens_after:,} tokens, {notes}, {seconds:.1f} s."


def _print_json(value: Any) -> None:
    """Prints UTF-8 whatever the locale. A lone surrogate comes out as its JSON escape."""
    text = json.dumps(value, ensure_ascii=False, indent=1)
    if sys.stdout.isatty():
        text = printable(text)
    sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))
    sys.stdout.flush()
