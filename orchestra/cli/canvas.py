"""Shows a canvas denoising, live, in the terminal."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import anyio
from rich.console import Console
from rich.live import Live
from rich.text import Text

from orchestra.cli.common import printable
from orchestra_engine.completion import Cell, Chunk, Completion
from orchestra_engine.errors import ModelError

NOISE = "\N{MEDIUM SHADE}" * 2
STYLES = {"noise": "bright_black", "draft": "yellow", "pinned": "cyan", "settled": "green"}
PLAIN_FRAMES = 8


async def watch(stream: AsyncGenerator[Chunk, None], *, pause: float = 0.0) -> Completion:
    """Draws each canvas of a stream on stderr, and returns the completion.

    `pause` is the seconds to show each canvas; it slows the drawing but not the engine. If stderr
    is not a terminal, the first few canvases are printed, one per line.
    """
    console = Console(stderr=True, highlight=False)
    text, printed, drawn = "", 0, 0.0
    async with aclosing(stream):
        with Live(console=console, auto_refresh=False, transient=True) as live:
            async for chunk in stream:
                if chunk.completion is not None:
                    return chunk.completion
                text += chunk.text
                if not console.is_terminal:
                    if chunk.canvas and (printed := printed + 1) <= PLAIN_FRAMES:
                        console.print(_plain(text, chunk.canvas), markup=False, soft_wrap=True)
                elif pause or time.monotonic() - drawn > 1 / 30:  # drawing takes the engine's CPU
                    live.update(_coloured(text, chunk.canvas or ()), refresh=True)
                    drawn = time.monotonic()
                    await anyio.sleep(pause)
    raise ModelError("The model's stream ended without a completion. Try the request again.")


def speed_line(completion: Completion) -> str:
    usage, timings = completion.usage, completion.timings
    facts = [f"{usage.output_tokens} tokens"]
    if usage.passes:
        facts[0] += f" in {usage.passes} passes"
        facts.append(f"{usage.output_tokens / usage.passes:.2f} tokens a pass")
    if usage.output_tokens > 1 and usage.passes != 1 and timings.denoise:
        facts.append(f"{(usage.output_tokens - 1) / timings.denoise:.0f} tokens a second")
    if usage.pinned_tokens:
        facts.append(f"{usage.pinned_tokens} pinned")
    facts.append(f"prompt of {usage.input_tokens} read in {timings.prefill * 1000:.0f} ms")
    return ", ".join(facts)


def _coloured(text: str, cells: Sequence[Cell]) -> Text:
    parts = [(printable(cell.text) or NOISE, STYLES[cell.state]) for cell in cells]
    return Text.assemble(printable(text), *parts)


def _plain(text: str, cells: Sequence[Cell]) -> str:
    marks = {"noise": NOISE, "draft": "[{}]", "pinned": "{}", "settled": "{}"}
    line = text[-40:] + "".join(marks[cell.state].format(cell.text) for cell in cells)
    return "  " + printable(line).replace("\n", "\N{RETURN SYMBOL}")
