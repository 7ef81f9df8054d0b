"""Many clients of mixed sub-agents against `orchestra serve`, and the same requests in process.

python -m benchmarks.load
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import anyio

from benchmarks.load_server import start_server
from benchmarks.load_work import KINDS, ROUND, ROUTES, TOOLS, request
from orchestra import Orchestra
from orchestra.catalog import builtin_agents
from orchestra.tracing.statistics import percentile

Call = Callable[[str, dict[str, Any]], Awaitable[None]]

HANG_UP_EVERY = 10
PATIENCE_SECONDS = (0.02, 0.25)


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)
    beat_the_hang_up: int = 0
    seconds: float = 0.0

    @property
    def rate(self) -> float:
        return self.outcomes["answered"] / self.seconds


async def drive(
    label: str, call: Call, numbers: Iterator[int], clients: int, kind: str | None = None
) -> Tally:
    """Of the mix, every tenth request is given up early. It never counts as answered."""
    tally, began = Tally(), time.perf_counter()

    async def client() -> None:
        for number in numbers:
            is_impatient = kind is None and number % HANG_UP_EVERY == 0
            patience = random.Random(number).uniform(*PATIENCE_SECONDS) if is_impatient else None
            outcome, sent = "hung up", time.perf_counter()
            with anyio.move_on_after(patience):
                try:
                    await call(*request(number, kind))
                    if is_impatient:
                        tally.beat_the_hang_up += 1
                    else:
                        outcome = "answered"
                        tally.latencies.append(time.perf_counter() - sent)
                except Exception as error:
                    outcome = "failed"
                    print(f"Request {number} failed: {error!r}", file=sys.stderr)
            tally.outcomes[outcome] += 1

    async def show_progress() -> None:
        while True:
            await anyio.sleep(10)
            elapsed = time.perf_counter() - began
            print(f"{label}: {elapsed:.0f} s, {dict(tally.outcomes)}", file=sys.stderr)

    async with anyio.create_task_group() as progress:
        progress.start_soon(show_progress)
        async with anyio.create_task_group() as group:
            for _ in range(clients):
                group.start_soon(client)
        progress.cancel_scope.cancel()
    tally.seconds = time.perf_counter() - began
    return tally


async def warm_up(call: Call) -> None:
    for kind in KINDS:
        await call(*request(-1, kind))


def for_seconds(seconds: float) -> Iterator[int]:
    """Ends with a whole round, so that the mix is exact."""
    end = time.perf_counter() + seconds
    return takewhile(lambda number: number % ROUND or time.perf_counter() < end, count())


async def measure_load(options: argparse.Namespace, folder: Path) -> bool:
    memory: list[float] = []

    async def watch_memory() -> None:
        while True:
            memory.append(server.process.memory_info().rss / 2**20)
            await anyio.sleep(options.seconds / 200)

    with start_server(folder, "--model", options.model) as server:
        await warm_up(server.call)
        async with anyio.create_task_group() as group:
            group.start_soon(watch_memory)
            remote = await drive(
                "Server", server.call, for_seconds(options.seconds), options.clients
            )
            group.cancel_scope.cancel()
        await anyio.sleep(1)  # for the last hang-ups to be noticed
        still_open = server.metric("orchestra_open_requests")
        counted = server.metric("orchestra_requests_total") - len(KINDS)

    agents = builtin_agents(tools=TOOLS, routes=ROUTES)
    async with Orchestra(options.model, store=folder / "local.db") as orchestra:

        async def call(agent: str, input: dict[str, Any]) -> None:
            await orchestra.run(agents[agent], agents[agent].parse(input))

        await warm_up(call)
        rounds = max(1, round(options.compared * remote.outcomes.total() / ROUND))
        same_requests = iter(range(rounds * ROUND))
        local = await drive("In process", call, same_requests, options.clients)

    print(f"| {options.clients} clients | Sent | Answered | Given up | Failed | Seconds ", end="")
    print("| Answers/s | p50 | p95 |\n|---|" + "--:|" * 8)
    for name, tally in {"`orchestra serve`": remote, "In process": local}.items():
        counts = [tally.outcomes[outcome] for outcome in ("answered", "hung up", "failed")]
        times = [f"{percentile(sorted(tally.latencies), share):.2f} s" for share in (0.5, 0.95)]
        cells = [name, sum(counts), *counts, f"{tally.seconds:.0f}", f"{tally.rate:.2f}", *times]
        print(f"| {' | '.join(map(str, cells))} |")
    fifths = [memory[i * len(memory) // 5 : (i + 1) * len(memory) // 5] for i in range(5)]
    print(f"\nThe server's throughput is {remote.rate / local.rate:.2f} of that in process.")
    print(f"Of the requests given up, {remote.beat_the_hang_up} were answered first.")
    print(f"The server counted {counted} requests, and {still_open} were left open.")
    peaks = ", ".join(f"{max(fifth):.0f}" for fifth in fifths)
    print(f"Its peak memory in each fifth of the run was {peaks} MiB.")
    return not remote.outcomes["failed"] and not still_open


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=300, help="how long requests are sent")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--model", default="default")
    parser.add_argument(
        "--compared", type=float, default=1, help="the share of the requests repeated in process"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        is_sound = anyio.run(measure_load, options, Path(folder))
    sys.exit(0 if is_sound else 1)


if __name__ == "__main__":
    main()
