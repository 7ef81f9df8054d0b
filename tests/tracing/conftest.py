import anyio
import pytest

from orchestra import Orchestra, Request, agent
from orchestra.testing import FunctionModel, Usage
from orchestra.tracing.step import Step
from orchestra_engine.completion import Completion, Timings


async def answer(request):
    await anyio.sleep(0.01)
    return Completion(
        text="secret answer",
        usage=Usage(input_tokens=10, output_tokens=6, cached_tokens=4, passes=3, cost=0.5),
        timings=Timings(queue=0.001, retry=0.0005, prefill=0.002, denoise=0.004, batch_size=2.0),
    )


@agent
async def triage(ctx, text):
    request = Request(messages=[{"role": "user", "content": text}])
    with ctx.step("select", lines=3):
        await ctx.complete(request)
    try:
        with ctx.tool("search", call_id="c1"):
            ctx.capture(input={"query": text})
            raise LookupError(text)
    except LookupError:
        with ctx.fallback("low confidence"):
            return (await ctx.complete(request, tier="deep")).text


@pytest.fixture
def run_triage():
    """One run with a step of most kinds, on an orchestra that is closed afterwards."""

    def run(traceparent=None, **options):
        async def main():
            models = FunctionModel(answer, name="small"), FunctionModel(answer, name="big")
            async with Orchestra(*models, **options) as orchestra:
                return await orchestra.run(triage, "secret question", traceparent=traceparent)

        return anyio.run(main)

    return run


@pytest.fixture(scope="session")
def make_step():
    """A finished step, from times in milliseconds."""
    numbers = iter(range(1, 10**9))

    def make(name, start, end, *children, kind="agent", status="ok", **fields):
        span_id = f"{next(numbers):016x}"[::-1]
        step = Step(kind, name, start * 10**6, span_id=span_id, status=status, **fields)
        step.duration_ns, step.children = (end - start) * 10**6, list(children)
        step.trace_id = span_id * 2
        for child in children:
            child.parent_id = span_id
        return step

    return make
