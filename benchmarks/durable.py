"""What a durable step costs in Orchestra, and in LangGraph with its SQLite checkpointer.

python -m benchmarks.durable

Each step adds one to a number. Both write to a SQLite file in WAL mode, with SQLite's own setting
for syncing. Orchestra commits a call before the next begins, as LangGraph's "sync" mode does.
LangGraph's default, "async", begins the next step first, and so may repeat one after a crash.
"""

from __future__ import annotations

import argparse
import asyncio
import gc
import operator
import os
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, TypedDict

from orchestra import Context, Orchestra, Request, agent
from orchestra.testing import FunctionModel

Work = Callable[[], Awaitable[None]]
STEPS = 100


class Chain(TypedDict):
    number: int


class Fan(TypedDict):
    numbers: Annotated[list[int], operator.add]


async def increment(number: int) -> int:
    return number + 1


@agent
async def tool_chain(ctx: Context, length: int) -> int:
    number = 0
    for _ in range(length):
        number = await ctx.call(increment, number)
    return number


@agent
async def model_chain(ctx: Context, length: int) -> int:
    request = Request(messages=[{"role": "user", "content": "Hello"}])
    return sum([int((await ctx.complete(request)).text) for _ in range(length)])


@agent
async def fan_out(ctx: Context, length: int) -> int:
    return (await ctx.gather(*(ctx.call(increment, number) for number in range(length))))[-1]


def langgraph_cases(saver: Any) -> dict[tuple[str, str], Work]:
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Send

    async def link(state: Chain) -> Chain:
        return {"number": state["number"] + 1}

    async def branch(state: Chain) -> Fan:
        return {"numbers": [state["number"] + 1]}

    def chain_of(length: int) -> Any:
        builder, names = StateGraph(Chain), [f"step{index}" for index in range(length)]
        for name in names:
            builder.add_node(name, link)
        for source, target in pairwise([START, *names, END]):
            builder.add_edge(source, target)
        return builder.compile(saver)

    def loop_of(length: int) -> Any:
        builder = StateGraph(Chain).add_node("step", link).add_edge(START, "step")
        builder.add_conditional_edges("step", lambda s: "step" if s["number"] < length else END)
        return builder.compile(saver)

    fan = StateGraph(Fan).add_node("branch", branch)
    fan.add_conditional_edges(
        START, lambda _: [Send("branch", {"number": n}) for n in range(STEPS)]
    )

    def work(graph: Any, input: Any, output: Any, mode: str, runs: int = 1) -> Work:
        async def run() -> None:
            for _ in range(runs):
                config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 999}
                assert await graph.ainvoke(input, config, durability=mode) == output

        return run

    zero, done = {"number": 0}, {"number": STEPS}
    fanned = {"numbers": list(range(1, STEPS + 1))}
    return {
        ("sequence", "LangGraph, a loop, async"): work(loop_of(STEPS), zero, done, "async"),
        ("sequence", "LangGraph, a loop, sync"): work(loop_of(STEPS), zero, done, "sync"),
        ("sequence", "LangGraph, a chain, async"): work(chain_of(STEPS), zero, done, "async"),
        ("fan-out", "LangGraph, async"): work(fan.compile(saver), {"numbers": []}, fanned, "async"),
        ("runs of one step", "LangGraph, async"): work(
            chain_of(1), zero, {"number": 1}, "async", STEPS
        ),
    }


def orchestra_cases(orchestra: Orchestra) -> dict[tuple[str, str], Work]:
    def work(pipeline: Any, length: int) -> Work:
        async def run() -> None:
            for _ in range(STEPS // length):
                assert (await orchestra.run(pipeline, length)).output == length

        return run

    return {
        ("sequence", "Orchestra, tool calls"): work(tool_chain, STEPS),
        ("sequence", "Orchestra, calls to a fake model"): work(model_chain, STEPS),
        ("fan-out", "Orchestra"): work(fan_out, STEPS),
        ("runs of one step", "Orchestra"): work(tool_chain, 1),
    }


async def compare(folder: Path, rounds: int) -> None:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with (
        AsyncSqliteSaver.from_conn_string(str(folder / "langgraph.db")) as saver,
        Orchestra(FunctionModel(lambda _: "1"), durable=folder / "runs.db") as orchestra,
    ):
        cases = langgraph_cases(saver) | orchestra_cases(orchestra)
        for work in cases.values():
            await work()
        gc.freeze()
        samples: dict[tuple[str, str], list[tuple[float, float]]] = {case: [] for case in cases}
        for number in range(rounds):  # interleaved, so that a slow spell falls on all alike
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            for case, work in cases.items():
                wall, cpu = time.perf_counter(), time.process_time()
                await work()
                samples[case].append((time.perf_counter() - wall, time.process_time() - cpu))

    print("| Shape | System | µs a step | Of that, CPU | Against LangGraph's best |")
    print("|---|---|--:|--:|--:|")
    medians = {
        case: [statistics.median(column) / STEPS * 1e6 for column in zip(*rows, strict=True)]
        for case, rows in samples.items()
    }
    for shape in dict.fromkeys(shape for shape, _ in cases):
        rows = {system: times for (own, system), times in medians.items() if own == shape}
        best = min(times[0] for system, times in rows.items() if system.startswith("LangGraph"))
        for system, (wall, cpu) in rows.items():
            print(f"| {shape} | {system} | {wall:,.0f} | {cpu:,.0f} | {wall / best:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("Give at least 1 round.")
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        asyncio.run(compare(Path(folder), arguments.rounds))


if __name__ == "__main__":
    main()
