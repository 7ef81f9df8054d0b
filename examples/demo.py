"""`make demo`: one request denoising, then a compaction with its ledger, and their latency."""

import sys
from pathlib import Path

import anyio
from rich.console import Console

from orchestra import Orchestra, OrchestraError, Request
from orchestra.cli.canvas import STYLES, speed_line, watch
from orchestra.cli.common import printable
from orchestra.compaction import Compaction, CompactionInput, Compactor, check_request
from orchestra_agents.compactor.header import write_header

SAMPLE = Path(__file__).parent / "sample" / "scripted_agent.json"
BUDGET = 3500
PROMPT = """Add a docstring to this function.

def spread_discount(discount, line_amounts):
    subtotal = sum(line_amounts)
    return [round_cents(discount * amount / subtotal) for amount in line_amounts]"""

console = Console(highlight=False)


def heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def show(text: str, style: str = "") -> None:
    console.print(printable(text), style=style, markup=False)


async def denoise_one_request(orchestra: Orchestra) -> None:
    heading("1. One request, denoising")
    show(PROMPT, "dim")
    legend = ", ".join(f"[{style}]{state}[/]" for state, style in STYLES.items())
    console.print(f"\nThe canvas ({legend if console.is_terminal else 'drafts in brackets'}):")
    messages = [{"role": "user", "content": PROMPT}]
    request = Request(messages=messages, max_tokens=128, stop=["\n```\n"], show_canvas=True)
    async with orchestra.context("demo") as ctx:
        completion = await watch(ctx.stream(request), pause=0.06)
    show(completion.text)
    show(f"\n{speed_line(completion)}", "green")


def show_compaction(compaction: Compaction) -> None:
    before, after = compaction.tokens_before, compaction.tokens_after
    faults = " ".join(check_request(compaction.request)) or "The result is a valid request."
    show(f"{before:,} tokens before, {after:,} after, for a budget of {BUDGET:,}.", "green")
    show("\n".join([faults, *compaction.warnings]))
    heading("The state of the work, taken from the tool calls. It needs no model.")
    show(write_header(compaction.ledger))


async def main() -> None:
    async with Orchestra(store=True) as orchestra:
        show("Loading the model. The first run downloads it (0.7 GB).", "dim")
        await orchestra.load()
        await denoise_one_request(orchestra)
        heading("2. Compacting a coding agent's transcript")
        show("The sample is a scripted agent that ran real commands on a small repository.", "dim")
        task = CompactionInput(messages=SAMPLE.read_text("utf-8"), budget=BUDGET)
        result = await orchestra.run(Compactor(), task)
    show_compaction(result.output)
    heading("3. Where the time went")
    console.print(result.steps)
    heading("Next")
    for command, purpose in (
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
