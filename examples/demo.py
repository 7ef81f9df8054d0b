"""`make demo`: records denoising in one batch, a compaction with its ledger, and their latency."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import anyio
from rich.console import Console
from rich.live import Live
from rich.text import Text

from orchestra import Orchestra, OrchestraError, Skill
from orchestra.cli.canvas import NOISE, STYLES
from orchestra.cli.common import printable
from orchestra.compaction import Compactor, CompactorInput, CompactorOutput, check_request
from orchestra_agents.coding.compaction.header.text import write_header
from orchestra_engine.completion import Cell

SKILL = Path(__file__).parent / "skills" / "operations"
SAMPLE = Path(__file__).parent / "sample" / "scripted_agent.json"
BUDGET = 3500
REQUESTS = [
    "Ship fraud-api v3.2.0 to prod please",
    "scale tracking-worker from 4 to twelve pods in eu-west",
    "Page security and networking right now",
    "is ledger-web 1.9.4 on staging yet?",
    "What will the weather be in Lisbon tomorrow?",
]
SLOT_SECONDS = 0.15

console = Console(highlight=False)


def heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def show(text: str, style: str = "") -> None:
    console.print(printable(text), style=style, markup=False, soft_wrap=True)


def drawn(canvases: Sequence[Sequence[Cell]]) -> Text:
    lines = Text()
    for request, cells in zip(REQUESTS, canvases, strict=True):
        lines.append(f"{request}\n ", STYLES["pinned"])
        for cell in cells:
            lines.append(f"  {str(cell.slot).rpartition('.')[2]}: ", "dim")
            lines.append(NOISE if cell.state == "noise" else cell.text, STYLES[cell.state])
        lines.append("\n")
    return lines


async def replay(histories: list[list[Sequence[Cell]]]) -> None:
    """A terminal shows each pass one slot at a time. A pipe gets the canvases after each pass."""
    shown = [list(history[0]) for history in histories]
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for number in range(1, max(map(len, histories))):
            for cells, history in zip(shown, histories, strict=True):
                for at, cell in enumerate(history[min(number, len(history) - 1)]):
                    if cells[at : at + 1] != [cell]:
                        cells[at : at + 1] = [cell]
                        live.update(drawn(shown), refresh=True)
                        await anyio.sleep(SLOT_SECONDS * console.is_terminal)
            if not console.is_terminal:
                console.print(f"After pass {number}:", drawn(shown), sep="\n")
    if console.is_terminal:
        console.print(drawn(shown))


async def denoise_records(orchestra: Orchestra) -> None:
    heading("1. Records, denoising in one batch")
    show("A skill has one slot for each field. Its first run downloads an encoder (0.3 GB).", "dim")
    skill, histories = Skill(SKILL), [[] for _ in REQUESTS]
    async with orchestra.context("records") as ctx:
        await skill.attempt(ctx, "load the encoder")
        began = time.perf_counter()
        pairs = zip(REQUESTS, histories, strict=True)
        attempts = await ctx.gather(*(skill.attempt(ctx, t, watch=h.append) for t, h in pairs))
        seconds = time.perf_counter() - began
    await replay(histories)
    for attempt in attempts:
        verdict = f"unsure. {attempt.doubt}" if attempt.doubt else "sure"
        show(f"{json.dumps(attempt.record['command'])}  {verdict}")
    show(f"\n{len(REQUESTS)} records took {1000 * seconds:.0f} ms in all.", "green")


def show_compaction(compaction: CompactorOutput) -> None:
    before, after = compaction.tokens_before, compaction.tokens_after
    faults = " ".join(check_request(compaction.request)) or "The result is a valid request."
    show(f"{before:,} tokens before, {after:,} after, for a budget of {BUDGET:,}.", "green")
    show("\n".join([faults, *compaction.warnings]))
    heading("The state of the work, taken from the tool calls. It needs no model.")
    show(write_header(compaction.ledger))


async def main() -> None:
    async with Orchestra("none", store=True) as orchestra:
        await denoise_records(orchestra)
        heading("2. Compacting a coding agent's transcript")
        show("The sample is a scripted agent that ran real commands on a small repository.", "dim")
        task = CompactorInput(messages=SAMPLE.read_text("utf-8"), budget=BUDGET)
        result = await orchestra.run(Compactor(), task)
    show_compaction(result.output)
    heading("3. Where the time went")
    console.print(result.steps)
    heading("Next")
    for command, purpose in (
        ('generate "Name three rivers." --canvas', "free text, on the causal model (0.7 GB)"),
        (f"compact examples/sample/{SAMPLE.name} --budget {BUDGET}", "the whole result"),
        ("wrap claude", "Claude Code, compacted as it goes"),
        ("replay ~/.claude/projects", "your own logs, with no model"),
    ):
        console.print(f".venv/bin/orchestra {command}  # {purpose}", soft_wrap=True)


if __name__ == "__main__":
    try:
        anyio.run(main)
    except OrchestraError as error:
        print(f"demo: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
