"""Compacts a coding agent's transcript on the local engine, and shows where the time went.

python examples/compact_coding_agent.py [FILE [BUDGET]]
"""

import sys
from pathlib import Path

import anyio
from rich.console import Console

from orchestra import Orchestra, Request
from orchestra.cli.canvas import speed_line, watch
from orchestra.compaction import CompactionInput, Compactor, check_request

SAMPLE = Path(__file__).parent / "sample" / "scripted_agent.json"  # a scripted agent's run


async def main(file=SAMPLE, budget=3500):
    task = CompactionInput(messages=Path(file).read_text("utf-8"), budget=int(budget))
    question = [{"role": "user", "content": "Write a Python function that rounds to whole cents."}]

    async with Orchestra() as orchestra:
        await orchestra.load()
        async with orchestra.context("one request") as ctx:
            request = Request(messages=question, max_tokens=48, show_canvas=True)
            print(speed_line(await watch(ctx.stream(request))))
        result = await orchestra.run(Compactor(), task)

    compaction = result.output
    assert not check_request(compaction.request)  # send `compaction.request` to your provider
    print(f"{compaction.tokens_before:,} -> {compaction.tokens_after:,} tokens")
    for note in compaction.notes:
        print(f"Steps {note.first}-{note.last}: {note.text}")
    Console().print(result.steps)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:3])
