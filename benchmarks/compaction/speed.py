"""Model-free speed and memory at growing sizes, and a running agent's wait at the trigger.

python -m benchmarks.compaction.speed
"""

from __future__ import annotations

import argparse
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import anyio

from benchmarks.compaction.corpus import FOLDER, transcript_files
from orchestra.compaction import RollingCompactor, compact, count_tokens
from orchestra_agents.coding.transcripts import Turn, load_transcript

CHARACTERS_PER_TOKEN = 2.7
TRIGGER, TARGET = 40_000, 12_000
RUNNING_AGENTS = (
    "anthropic-messages/ARMmbed__mbed-tools-91.json",
    "claude-code/networkx__networkx-5394.jsonl",
    "mini-swe-agent/pytest-dev__pytest-6197.traj.json",
)


def public_steps() -> list[Turn]:
    logs = (load_transcript(path.read_text("utf-8"), to="chat") for path in transcript_files())
    steps = [step for log in logs for step in log.steps if not step.is_pending]
    return [step for step in steps if step.calls and step.calls[0].source]


def long_conversation(steps: list[Turn], tokens: int) -> list[dict]:
    """Real steps, over and over. Each round renames things, so that little is seen twice."""
    messages, room = [{"role": "user", "content": "Fix the bugs."}], tokens * CHARACTERS_PER_TOKEN
    for index in count():
        step, round = steps[index % len(steps)], index // len(steps)
        texts = {text: text.value.replace("_", f"{round or ''}_") for text in step.texts}
        messages += step.rewritten(texts)
        if (room := room - sum(map(len, texts.values()))) < 0:
            break
    return messages


def measure(file: Path, budget: int) -> tuple[int, float, float, float]:
    """In a process of its own: tokens, seconds, CPU seconds, and peak megabytes."""
    count_tokens([{"role": "user", "content": "Load the tokenizer."}])
    began, cpu = time.perf_counter(), time.process_time()
    result = compact(file.read_text("utf-8"), budget)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return result.tokens_before, seconds, cpu, peak / (1e6 if sys.platform == "darwin" else 1e3)


def print_scaling(sizes: list[int]) -> None:
    steps = public_steps()
    print("| Input tokens | Seconds | Tokens a second | Tokens a CPU second | Peak memory |")
    print("|--:|--:|--:|--:|--:|")
    # A fork server is small, so its children's peak memory is their own.
    pool = ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, pool:
        file = Path(folder, "conversation.json")
        for size in sizes:
            file.write_text(json.dumps(long_conversation(steps, size)))
            tokens, seconds, cpu, peak = pool.submit(measure, file, size // 10).result()
            rates = f"{round(tokens / seconds, -3):,.0f} | {round(tokens / cpu, -3):,.0f}"
            print(f"| {tokens:,} | {seconds:.1f} | {rates} | {peak:,.0f} MB |", flush=True)


async def print_waits() -> None:
    """The pause between calls stands for the agent's model, which takes seconds to answer."""
    waits: dict[bool, list[float]] = {True: [], False: []}
    for name in RUNNING_AGENTS:
        transcript = load_transcript((FOLDER / name).read_text("utf-8"))
        rolling, pieces = RollingCompactor(trigger=TRIGGER, target=TARGET), []
        for turn in transcript.turns:
            if turn.role == "agent":
                request = transcript.document(transcript.dialect.join(pieces))
                compactions, began = rolling.compactions, time.perf_counter()
                await rolling.fit(request)
                waits[rolling.compactions > compactions].append(time.perf_counter() - began)
                await rolling.idle()
            pieces += turn.messages
    print(f"\n| `fit`, from {TRIGGER:,} tokens to {TARGET:,} | Calls | Median | Longest |")
    print("|---|--:|--:|--:|")
    for label, seconds in (("At the trigger", waits[True]), ("Other calls", waits[False][1:])):
        cells = f"{1000 * median(seconds):.0f} ms | {1000 * max(seconds):.0f} ms"
        print(f"| {label} | {len(seconds)} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="*", default=[250_000, 1_000_000, 4_000_000])
    print_scaling(parser.parse_args().sizes)
    anyio.run(print_waits)


if __name__ == "__main__":
    main()
