"""What a step costs in Orchestra, LangGraph and pydantic-ai when the step itself does nothing.

python -m benchmarks.overhead
"""

from __future__ import annotations

import argparse
import asyncio
import gc
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypedDict

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from orchestra import Agent, Context, Orchestra, Request, agent
from orchestra.testing import FunctionModel

CHAIN_LENGTH = 100

Work = Callable[[int], Awaitable[None]]
"""Runs that many steps, and returns when their traces are out."""


class Spans(SpanExporter):
    """The SDK's batching pipeline, with an exporter that only counts."""

    def __init__(self) -> None:
        self._count = 0
        self.provider = TracerProvider()
        self.provider.add_span_processor(BatchSpanProcessor(self, max_queue_size=1_000_000))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._count += len(spans)
        return SpanExportResult.SUCCESS

    def drain(self, at_least: int) -> None:
        self.provider.force_flush()
        count, self._count = self._count, 0
        assert count >= at_least, f"{count} spans were exported for {at_least} steps"


@agent
async def increment(ctx: Context, number: int) -> int:
    return number + 1


@agent
async def ask(ctx: Context, number: int) -> int:
    await ctx.complete(Request(messages=[{"role": "user", "content": "Hello"}]))
    return number + 1


def sequence_of(step: Agent[int, int]) -> Agent[int, int]:
    @agent
    async def sequence(ctx: Context, length: int) -> int:
        number = 0
        for _ in range(length):
            number = await ctx.run(step, number)
        return number

    return sequence


@agent
async def fan_out(ctx: Context, length: int) -> int:
    return (await ctx.map(increment, range(length)))[-1]


def orchestra_work(
    pipeline: Agent[int, int], *, run_length: int, traced: bool = True, **options: Any
) -> Work:
    spans = Spans()

    async def work(steps: int) -> None:
        model = FunctionModel(lambda request: "Hi")
        provider = spans.provider if traced else None
        async with Orchestra(model, tracer_provider=provider, **options) as orchestra:
            for _ in range(steps // run_length):
                assert (await orchestra.run(pipeline, run_length)).output == run_length
        spans.drain(steps if traced else 0)

    return work


def langgraph_work() -> Work:
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        number: int

    async def node(state: State) -> State:
        return {"number": state["number"] + 1}

    builder = StateGraph(State)
    names = [f"step{index}" for index in range(CHAIN_LENGTH)]
    for name in names:
        builder.add_node(name, node)
    for source, target in pairwise([START, *names, END]):
        builder.add_edge(source, target)
    graph = builder.compile()

    async def work(steps: int) -> None:
        for _ in range(steps // CHAIN_LENGTH):
            state = await graph.ainvoke({"number": 0}, {"recursion_limit": CHAIN_LENGTH + 1})
            assert state["number"] == CHAIN_LENGTH

    return work


def pydantic_ai_work(*, traced: bool) -> Work:
    import pydantic_ai
    from pydantic_ai.messages import ModelResponse, TextPart
    from pydantic_ai.models import function

    async def reply(messages: object, info: object) -> ModelResponse:
        return ModelResponse(parts=[TextPart("Hi")])

    spans = Spans()
    peer = pydantic_ai.Agent(function.FunctionModel(reply), name="ask")
    peer.instrument = traced and pydantic_ai.InstrumentationSettings(
        tracer_provider=spans.provider, include_content=False
    )

    async def work(steps: int) -> None:
        for _ in range(steps):
            assert (await peer.run("Hello")).output == "Hi"
        spans.drain(steps if traced else 0)

    return work


@dataclass
class Case:
    step: str
    system: str
    tracing: str
    work: Work
    share: float = 1.0
    """Of the steps in a round: a slow case runs fewer."""


async def microseconds_per_step(work: Work, steps: int) -> float:
    """In CPU time of the whole process, so that exporting and writing threads count too."""
    gc.collect()
    start = time.process_time()
    await work(steps)
    return (time.process_time() - start) / steps * 1e6


async def compare(steps: int, rounds: int, store: Path) -> None:
    def ours(step: Agent[int, int], **options: Any) -> Work:
        return orchestra_work(sequence_of(step), run_length=CHAIN_LENGTH, **options)

    meters = MeterProvider([InMemoryMetricReader()])
    everything = ours(increment, meter_provider=meters, store=store)
    cases = [
        Case("function", "LangGraph", "none", langgraph_work()),
        Case("function", "Orchestra", "latency tree", ours(increment, traced=False)),
        Case("function", "Orchestra", "tree and spans", ours(increment)),
        Case("function", "Orchestra", "tree, spans, metrics and SQLite", everything),
        Case("model call", "pydantic-ai", "none", pydantic_ai_work(traced=False), share=0.2),
        Case("model call", "pydantic-ai", "spans", pydantic_ai_work(traced=True), share=0.2),
        Case("model call", "Orchestra", "tree and spans", ours(ask)),
    ]
    for case in cases:
        await case.work(round(CHAIN_LENGTH * case.share))
    gc.freeze()  # the peers' modules would otherwise be scanned at the expense of whoever runs
    samples: list[list[float]] = [[] for _ in cases]
    for number in range(rounds):  # interleaved, so that a slow spell falls on all alike
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for case, sample in zip(cases, samples, strict=True):
            sample.append(await microseconds_per_step(case.work, round(steps * case.share)))

    print("| Step | System | Tracing | µs a step | Against the peer |\n|---|---|---|--:|--:|")
    peers: dict[str, float] = {}
    for case, cost in zip(cases, map(statistics.median, samples), strict=True):
        ratio = cost / peers.setdefault(case.step, cost)
        print(f"| {case.step} | {case.system} | {case.tracing} | {cost:,.0f} | {ratio:.2f} |")


async def scale(longest: int) -> None:
    lengths = [longest // 100, longest // 10, longest]
    headings = " | ".join(f"{length:,} steps" for length in lengths)
    print(f"\n| µs a step in one run, with spans | {headings} |\n|---|--:|--:|--:|")
    for pipeline in (sequence_of(increment), fan_out):
        costs = []
        for length in lengths:
            print(f"{pipeline.name} of {length:,}", file=sys.stderr)
            work = orchestra_work(pipeline, run_length=length)
            costs.append(await microseconds_per_step(work, max(length, longest // 10)))
        cells = " | ".join(f"{cost:.0f}" for cost in costs)
        print(f"| {pipeline.name.replace('_', '-')} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=10, help="chains of 100 steps in a round")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--longest", type=int, default=100_000, help="steps in the longest run")
    arguments = parser.parse_args()
    if min(arguments.chains, arguments.rounds, arguments.longest // 100) < 1:
        parser.error("Give at least 1 chain, 1 round and a longest run of 100 steps.")
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "traces.db")
        asyncio.run(compare(arguments.chains * CHAIN_LENGTH, arguments.rounds, store))
    asyncio.run(scale(arguments.longest))


if __name__ == "__main__":
    main()
