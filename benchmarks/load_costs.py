"""What each kind of request costs a server, and how many cores 1,000 a second would take.

python -m benchmarks.load_costs               each sub-agent alone, on the default model
python -m benchmarks.load_costs --overhead    what HTTP and Ray add, on requests that need no model
"""

from __future__ import annotations

import argparse
import math
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from benchmarks.load import drive, warm_up
from benchmarks.load_server import Server, start_server
from benchmarks.load_work import KINDS, ROUND

CLIENTS = 8
TARGET_RATE = 1000
UTILISATION = 0.7
CHEAPEST = "validator, schema"


def cpu_seconds(*processes: psutil.Process) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # Ray ends its idle workers
            total += sum(process.cpu_times()[:2])
    return total


async def send(server: Server, kind: str, numbers: range) -> float:
    """The seconds that it took."""
    tally = await drive(kind, server.call, iter(numbers), CLIENTS, kind)
    if tally.outcomes["failed"]:
        sys.exit(1)
    return tally.seconds


async def measure_agents(model: str, folder: Path) -> None:
    costs = {}  # by kind: its share of the mix, and its wall and CPU seconds
    with start_server(folder, "--model", model) as server:
        await warm_up(server.call)
        for kind, (share, _, _) in KINDS.items():
            before, sent, seconds = cpu_seconds(server.process), 0, 0.0
            while seconds < 2:
                seconds += await send(server, kind, range(sent, sent + CLIENTS))
                sent += CLIENTS
            cpu = cpu_seconds(server.process) - before
            costs[kind] = share / ROUND, seconds / sent, cpu / sent
    mixed = [sum(cost[0] * cost[column] for cost in costs.values()) for column in (1, 2)]
    print("| Request | Share | Per second, one server | CPU ms each | Cores for 1,000/s |")
    print("|---|--:|--:|--:|--:|")
    for kind, (part, wall, cpu) in {**costs, "**the mix**": (1, *mixed)}.items():
        cores = math.ceil(TARGET_RATE * cpu / UTILISATION)
        print(f"| {kind} | {part:.0%} | {1 / wall:,.1f} | {1e3 * cpu:,.1f} | {cores:,} |")


async def measure_overhead(folder: Path, total: int = 400) -> None:
    print("| CPU ms for a request | In the HTTP process | In Ray's processes |\n|---|--:|--:|")
    for name, options in {"`orchestra serve`": [], "`--replicas 1`": ["--replicas", "1"]}.items():
        with start_server(folder, "--model", "none", *options) as server:
            await send(server, CHEAPEST, range(40))
            groups = [server.process], server.process.children(recursive=True)
            before = [cpu_seconds(*group) for group in groups]
            await send(server, CHEAPEST, range(total))
            await anyio.sleep(1)  # for the traces to be written
            spent = [cpu_seconds(*group) - old for group, old in zip(groups, before, strict=True)]
        print(f"| {name} | {' | '.join(f'{1e3 * cpu / total:.1f}' for cpu in spent)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="default")
    parser.add_argument("--overhead", action="store_true", help="what HTTP and Ray add")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.overhead:
            anyio.run(measure_overhead, Path(folder))
        else:
            anyio.run(measure_agents, options.model, Path(folder))


if __name__ == "__main__":
    main()
