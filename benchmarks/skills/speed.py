"""Skills against their peers. Keep the machine idle.

    python -m benchmarks.skills.speed FOLDER [--earlier SKILL]

FOLDER holds what `benchmarks.skills.scores` taught. SKILL is the bookings as orchestra-skill/1.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
import numpy as np

from benchmarks.engine.bench import print_table, seconds
from benchmarks.peers.llama_cpp import LlamaCpp
from benchmarks.peers.onnx_runtime import OnnxRuntime
from benchmarks.skills.scores import DATA, rows_of
from orchestra import Extractor, Orchestra, Skill
from orchestra_engine.hub import DEFAULT_MODEL
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.hardware import thread_count
from orchestra_engine.local.options import Options
from orchestra_engine.local.records.engine import RecordEngine

BOOKINGS, TIMED, ROUNDS, AT_ONCE = "book-restaurant", 40, 5, 32
SERVED = (BOOKINGS, "play-music", "assistant-calls", "entities")
SERVING = """
import json, re, sys
from pathlib import Path
from orchestra.server.spec import ServerSpec
import anyio

async def main(work):
    backend = ServerSpec(skills=[*map(Path, work)]).build()
    await backend.start()
    for folder, texts in work.items():
        await backend.orchestra.map(backend.agents[Path(folder).name], texts)
    print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

anyio.run(main, json.load(sys.stdin))
"""


def ratio_row(label: str, ours: float, theirs: float) -> list[str]:
    return [label, f"{1e3 * ours:.1f}", f"{1e3 * theirs:.1f}", f"{theirs / ours:.2f}"]


async def warm_seconds(orchestra: Orchestra, skill: Skill, texts: list[str]) -> float:
    agent = Extractor(skill=skill)
    return statistics.median([(await orchestra.run(agent, text)).steps.duration for text in texts])


def llama_seconds(rows: list[dict], skill: Skill) -> tuple[float, float]:
    """The bare text in and the right record out, a token a pass: whole, and without its nulls."""
    chat, found = Chat(DEFAULT_MODEL), []
    for flash in (True, False):
        peer = LlamaCpp(DEFAULT_MODEL, thread_count(Options()), flash=flash)

        def write(row: dict, answer: str, peer: LlamaCpp = peer) -> None:
            peer.prefill(chat.encode_messages([{"role": "user", "content": row["text"]}]))
            for token in chat.encode(answer):
                peer.run({0: [token]})

        whole = [seconds(partial(write, row, json.dumps(row["expected"]))) for row in rows[:5]]
        short = [
            seconds(partial(write, row, skill.shorthand.write(row["text"], row["expected"])))
            for row in rows[:15]
        ]
        found.append((statistics.median(whole), statistics.median(short)))
        peer.close()
    return min(found)


async def one_request(folder: Path, earlier: Path | None) -> None:
    rows, skill = rows_of(DATA / BOOKINGS)[:TIMED], Skill(folder / BOOKINGS)
    texts, table = [row["text"] for row in rows], []
    async with Orchestra(deep_model="none") as orchestra:
        ours = [await warm_seconds(orchestra, skill, texts)]
        if earlier:
            theirs = await warm_seconds(orchestra, Skill(earlier), texts)
            ours.append(await warm_seconds(orchestra, skill, texts))
            table.append(ratio_row("a skill of the first format", statistics.fmean(ours), theirs))
        whole, short = llama_seconds(rows, skill)
        ours.append(await warm_seconds(orchestra, skill, texts))
    table.append(ratio_row("llama.cpp, the whole record", statistics.fmean(ours), whole))
    table.append(ratio_row("llama.cpp, without null fields", statistics.fmean(ours), short))
    print_table("A warm booking, ms", ["Against", "Orchestra", "peer", "ratio"], table)


def one_pass(folder: Path) -> None:
    """The peer runs the bare backbone. Ours adds a skill's head, with its adapter and without."""
    request = Skill(folder / BOOKINGS).request("")
    engine = RecordEngine(request.form.backbone, Options(device="cpu"))
    prepared, table = engine.prepare(request, print).skill.prepared, []
    bare = replace(prepared, adapter=np.zeros(64, np.int8))  # every rank is 0
    peer = OnnxRuntime(request.form.backbone, thread_count(Options()))
    ids = engine.tokenizer(" ".join(row["text"] for row in rows_of(DATA / BOOKINGS)[:40])).ids
    for length in (30, 350):
        rows = engine.backend.embedding[ids[:length]].astype(np.float32)
        runs = [partial(engine.backend.run, [(rows, skill)]) for skill in (bare, prepared)]
        runs.append(partial(peer.run, ids[:length]))
        rounds = []
        for run in runs * ROUNDS:
            time.sleep(0.3)  # so that the other's threads have stopped spinning
            rounds.append(statistics.median(seconds(run) for _ in range(7)))
        plain, adapted, theirs = (statistics.median(rounds[n::3]) for n in range(3))
        table.append(ratio_row(f"{length}, the same network", plain, theirs))
        table.append(ratio_row(f"{length}, with a skill's adapter", adapted, theirs))
    engine.runner.close()
    print_table("One pass, ms", ["Positions", "Orchestra", "ONNX Runtime, int8", "ratio"], table)


async def many_requests(folder: Path) -> None:
    """Four copies of one skill are four adapters to the engine, with the same work to do."""
    texts = [row["text"] for row in rows_of(DATA / BOOKINGS)[:AT_ONCE]]
    with tempfile.TemporaryDirectory() as scratch:
        copies = [shutil.copytree(folder / BOOKINGS, Path(scratch, str(n))) for n in range(4)]
        agents, rates = [Extractor(skill=copy) for copy in copies], {1: [], 4: []}
        async with Orchestra("none") as orchestra, orchestra.context("speed") as ctx:
            for count in [4, 1] * 2 * ROUNDS:
                began = time.perf_counter()
                await ctx.gather(*(ctx.run(agents[n % count], t) for n, t in enumerate(texts)))
                rates[count].append(len(texts) / (time.perf_counter() - began))
    one, four = (statistics.median(rates[count][1:]) for count in (1, 4))
    row = [f"{one:.0f}", f"{four:.0f}", f"{four / one:.2f}"]
    print_table(f"{AT_ONCE} at once, records a second", ["One skill", "four", "ratio"], [row])


def memory(folder: Path) -> None:
    work = {str(folder / n): [row["text"] for row in rows_of(DATA / n)[:64]] for n in SERVED}
    command = [sys.executable, "-c", SERVING]
    done = subprocess.run(
        command, input=json.dumps(work), capture_output=True, text=True, check=True
    )
    print(f"\nPeak memory, serving {len(work)} skills: {int(done.stdout) * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--earlier", type=Path)
    options = parser.parse_args()
    anyio.run(one_request, options.folder, options.earlier)
    one_pass(options.folder)
    anyio.run(many_requests, options.folder)
    memory(options.folder.absolute())
