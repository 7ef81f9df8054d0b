"""Many clients of mixed sub-agents against `orchestra serve`, and the same requests in process.

python -m benchmarks.load            five minutes on the server, then about as long in process
python -m benchmarks.load --costs    what each kind of request costs, for sizing a deployment
"""

from __future__ import annotations

import argparse
import json
import math
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any

import anyio
import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.load_work import KINDS, ROUTES, TOOLS, request
from orchestra import Orchestra
from orchestra.catalog import builtin_agents
from orchestra.tracing.statistics import percentile

Call = Callable[[str, dict[str, Any]], Awaitable[None]]

HANG_UP_SHARE = 0.1
LONGEST_PATIENCE_SECONDS = 0.25
UTILISATION = 0.7


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def rate(self) -> float:
        return self.outcomes["answered"] / self.seconds


async def drive(
    label: str, call: Call, numbers: Iterator[int], clients: int, kind: str | None = None
) -> Tally:
    """Of the mix, a tenth of the requests are given up unless they are answered almost at once."""
    tally, began = Tally(), time.perf_counter()

    async def client() -> None:
        for number in numbers:
            rng, sent = random.Random(number), time.perf_counter()
            is_impatient = kind is None and rng.random() < HANG_UP_SHARE
            patience = rng.uniform(0.2, 1) * LONGEST_PATIENCE_SECONDS if is_impatient else None
            outcome = "hung up"
            with anyio.move_on_after(patience):
                try:
                    await call(*request(number, kind))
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
    end = time.perf_counter() + seconds
    return takewhile(lambda _: time.perf_counter() < end, count())


class Server:
    def __init__(self, url: str, process: psutil.Process) -> None:
        self.url, self.process = url, process
        self._idle: list[httpx.AsyncClient] = []  # one pool for all costs CPU that the engine needs

    async def call(self, agent: str, input: dict[str, Any]) -> None:
        if not self._idle:
            self._idle.append(httpx.AsyncClient(timeout=None, verify=False, trust_env=False))
        client = self._idle.pop()
        try:
            (await client.post(f"{self.url}/v1/agents/{agent}", json=input)).raise_for_status()
        finally:
            self._idle.append(client)

    def metric(self, name: str) -> int:
        text = httpx.get(f"{self.url}/metrics", trust_env=False, timeout=60).text
        families = text_string_to_metric_families(text)
        return int(sum(s.value for family in families for s in family.samples if s.name == name))


@contextmanager
def start_server(model: str, folder: Path) -> Iterator[Server]:
    command = [str(Path(sys.executable).with_name("orchestra")), "serve", "--model", model]
    for name, content in {"tools": TOOLS, "routes": ROUTES}.items():
        (folder / name).write_text(json.dumps(content))
        command += [f"--{name}", str(folder / name)]
    command += ["--port", "0", "--store", str(folder / "server.db")]
    environment = {**os.environ, "ORCHESTRA_API_KEY": ""}
    log = folder / "log"
    with log.open("w") as out, subprocess.Popen(command, stderr=out, env=environment) as process:
        try:
            print("Starting the server.", file=sys.stderr)
            while not (ready := re.search(r"Ready.* (http://\S+)/v1", log.read_text())):
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.2)
            yield Server(ready[1], psutil.Process(process.pid))
        finally:
            process.terminate()


async def measure_load(options: argparse.Namespace, folder: Path) -> bool:
    memory: list[float] = []

    async def watch_memory() -> None:
        while True:
            memory.append(server.process.memory_info().rss / 2**20)
            await anyio.sleep(options.seconds / 200)

    with start_server(options.model, folder) as server:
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
        same_requests = islice(count(), remote.outcomes.total())
        local = await drive("In process", call, same_requests, options.clients)

    print(f"| {options.clients} clients | Sent | Answered | Hung up | Failed | Seconds ", end="")
    print("| Answers/s | p50 | p95 |\n|---|" + "--:|" * 8)
    for name, tally in {"`orchestra serve`": remote, "In process": local}.items():
        counts = [tally.outcomes[outcome] for outcome in ("answered", "hung up", "failed")]
        times = [f"{percentile(sorted(tally.latencies), share):.2f} s" for share in (0.5, 0.95)]
        cells = [name, sum(counts), *counts, f"{tally.seconds:.0f}", f"{tally.rate:.2f}", *times]
        print(f"| {' | '.join(map(str, cells))} |")
    fifths = [memory[i * len(memory) // 5 : (i + 1) * len(memory) // 5] for i in range(5)]
    print(f"\nThe server's throughput is {remote.rate / local.rate:.2f} of that in process.")
    print(f"It counted {counted} requests, and {still_open} were left open.")
    peaks = ", ".join(f"{max(fifth):.0f}" for fifth in fifths)
    print(f"Its peak memory in each fifth of the run was {peaks} MiB.")
    return not remote.outcomes["failed"] and not still_open


async def measure_costs(options: argparse.Namespace, folder: Path) -> bool:
    failures = 0
    with start_server(options.model, folder) as server:
        await warm_up(server.call)
        print("| Request | Per second, one engine | CPU ms each | Engines for 1,000/s |")
        print("|---|--:|--:|--:|")
        for kind in KINDS:
            before = sum(server.process.cpu_times()[:2])
            tally = await drive(kind, server.call, for_seconds(options.seconds / 60), 8, kind)
            cpu = (sum(server.process.cpu_times()[:2]) - before) / tally.outcomes.total()
            engines = math.ceil(1000 / (UTILISATION * tally.rate))
            print(f"| {kind} | {tally.rate:,.2f} | {1e3 * cpu:,.1f} | {engines:,} |")
            failures += tally.outcomes["failed"]
    return not failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=300, help="how long requests are sent")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--model", default="default")
    parser.add_argument("--costs", action="store_true", help="each kind alone, for SECONDS/60")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        is_sound = anyio.run(
            measure_costs if options.costs else measure_load, options, Path(folder)
        )
    sys.exit(0 if is_sound else 1)


if __name__ == "__main__":
    main()
