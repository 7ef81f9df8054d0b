"""Compacts a coding agent's transcript: once, with a trace, and then as it goes."""

import json
from pathlib import Path

import anyio
from rich.console import Console

from orchestra import Orchestra
from orchestra.compaction import Compactor, CompactorInput, RollingCompactor, check_request

SAMPLE = Path(__file__).parent / "sample" / "scripted_agent.json"  # a scripted agent's run


async def compact_once():
    task = CompactorInput(messages=SAMPLE.read_text("utf-8"), budget=3500)
    async with Orchestra() as orchestra:
        result = await orchestra.run(Compactor(), task)

    compaction = result.output
    assert not check_request(compaction.request)  # send `compaction.request` to your provider
    print(f"{compaction.tokens_before:,} -> {compaction.tokens_after:,} tokens")
    Console().print(result.steps)


async def compact_as_it_goes():
    """In a running agent, `fit` goes before each model call. The sample plays the model here."""
    history, rolling = [], RollingCompactor(trigger=6000, target=2500)
    for message in json.loads(SAMPLE.read_text("utf-8"))["messages"]:
        if message["role"] == "assistant":
            history = await rolling.fit(history)
        history.append(message)
    print(f"Compacted {rolling.compactions} times on the way, and can recall what was omitted:")
    print(rolling.archive.recall(query="AssertionError"))


if __name__ == "__main__":
    anyio.run(compact_once)
    anyio.run(compact_as_it_goes)
