import asyncio
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import MockClock

from orchestra import (
    Completion,
    InputError,
    LimitError,
    Limits,
    ModelError,
    Orchestra,
    OrchestraError,
    Request,
    agent,
)
from orchestra.testing import FunctionModel, ScriptedModel, Usage
from orchestra_engine.hosted import Prices

pytestmark = pytest.mark.anyio


async def shout(request):
    if request.prompt == "hang":
        await anyio.sleep_forever()
    if request.prompt == "fail":
        await anyio.wait_all_tasks_blocked()
        raise ModelError("No.")
    return request.prompt.upper()


@agent
async def ask(ctx, text: str) -> str:
    return (await ctx.complete(Request(prompt=text))).text


@pytest.fixture
def model():
    return FunctionModel(shout)


@pytest.fixture
def orchestra(model):
    return Orchestra(model)


def statuses(result, name="ask"):
    return [step.status for step in result.steps if step.name == name]


async def test_a_sequence_gives_its_output_usage_and_tree(orchestra):
    @agent
    async def twice(ctx, text):
        return await ctx.run(ask, await ctx.run(ask, text) + " c")

    result = await orchestra.run(twice, "a b")
    assert result.output == "A B C"
    assert result.usage == Usage(input_tokens=5, output_tokens=5)
    assert [s.label for s in result.steps] == ["twice", "ask", "chat fake", "ask", "chat fake"]
    first, second = result.steps.children
    assert result.steps.start_ns <= first.start_ns <= first.end_ns <= second.start_ns


@given(st.lists(st.integers(0, 4), max_size=20), st.integers(1, 8))
def test_map_keeps_order_and_its_bound(turns, concurrency):
    running, most = set(), 0

    @agent
    async def wait(ctx, index):
        nonlocal most
        running.add(index)
        most = max(most, len(running))
        for _ in range(turns[index]):
            await anyio.lowlevel.checkpoint()
        running.remove(index)
        return index

    fan_out = Orchestra(None).map(wait, iter(range(len(turns))), concurrency=concurrency)
    assert asyncio.run(fan_out).output == list(range(len(turns)))
    assert most <= concurrency


async def test_mapped_calls_reach_the_model_together():
    all_in = anyio.Event()

    async def barrier(request):
        if model.running == 10:
            all_in.set()
        await all_in.wait()
        return "x"

    model = FunctionModel(barrier)
    assert (await Orchestra(model).map(ask, ["a"] * 10, timeout=60)).output == ["x"] * 10


async def test_a_failure_cancels_its_siblings_and_is_not_grouped(orchestra, model):
    @agent
    async def both(ctx, _):
        return await ctx.map(ask, ["hang", "fail"])

    result = await orchestra.try_run(both, None)
    assert isinstance(result.error, ModelError)
    assert sorted(statuses(result)) == ["cancelled", "error"]
    assert model.running == 0
    with pytest.raises(ModelError):
        _ = result.output
    with pytest.raises(ModelError):
        await orchestra.run(both, None)


async def test_try_map_keeps_the_siblings_of_a_failure(orchestra):
    async with orchestra.context("keep") as ctx:
        failed, kept = await ctx.try_map(ask, ["fail", "a"], concurrency=1)
    assert (type(failed.error), kept.ok, kept.output) == (ModelError, True, "A")


def test_try_map_gives_an_outcome_to_what_its_timeout_cut_off(orchestra, model):
    @agent
    async def keep(ctx, inputs):
        return await ctx.try_map(ask, inputs, concurrency=1, timeout=60)

    inputs, clock = ["a", "hang", "never begun"], MockClock(autojump_threshold=0)
    done, *late = trio.run(orchestra.run, keep, inputs, clock=clock).output
    assert done.output == "A"
    assert [type(outcome.error) for outcome in late] == [TimeoutError, TimeoutError]
    assert model.running == 0


async def test_a_race_goes_to_the_first_success(orchestra, model):
    @agent
    async def hedge(ctx, texts):
        return await ctx.race(*(ctx.run(ask, text) for text in texts))

    result = await orchestra.run(hedge, ["hang", "fail", "a"])
    assert result.output == "A"
    assert model.running == 0
    assert "running" not in statuses(result)
    with pytest.raises(ModelError) as caught:
        await orchestra.run(hedge, ["fail", "fail"])
    assert "Call 2 of the race" in caught.value.__notes__[0]


async def test_gather_runs_different_calls(orchestra):
    async with orchestra.context("both") as ctx:
        text, completion = await ctx.gather(ctx.run(ask, "a"), ctx.complete(Request(prompt="b")))
        assert (text, completion.text) == ("A", "B")
        assert await ctx.gather() == ()


async def test_timeouts_are_inherited(orchestra, model):
    @agent
    async def remaining(ctx, _):
        return ctx.remaining

    @agent
    async def nested(ctx, timeout):
        return await ctx.run(remaining, None, timeout=timeout)

    assert (await orchestra.run(nested, None)).output is None
    assert 0 < (await orchestra.run(nested, 1000, timeout=100)).output <= 100
    assert 0 < (await orchestra.run(nested, 100, timeout=1000)).output <= 100
    with anyio.fail_after(100):
        assert 0 < (await orchestra.run(nested, None)).output <= 100

    result = await orchestra.try_run(ask, "hang", timeout=0.05)
    assert "ask did not finish within 0.05 s" in str(result.error)
    assert {step.status for step in result.steps} == {"timeout"}
    assert model.running == 0


async def test_a_loop_that_never_waits_still_times_out():
    @agent
    async def nothing(ctx, _):
        pass

    @agent
    async def spin(ctx, _):
        while True:
            await ctx.run(nothing, None)

    with pytest.raises(TimeoutError):
        await Orchestra(None).run(spin, None, timeout=0.02)


async def test_cancelling_a_run_ends_every_step(orchestra, model):
    ended = []
    orchestra.watch(ended.append)
    async with anyio.create_task_group() as group:
        group.start_soon(orchestra.map, ask, ["hang"] * 3)
        while model.running < 3:
            await anyio.lowlevel.checkpoint()
        group.cancel_scope.cancel()
    assert [step.status for step in ended] == ["cancelled"] * 7
    assert model.running == 0


def test_a_stray_asyncio_cancellation_is_not_a_missing_output():
    @agent
    async def stray(ctx, _):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    with pytest.raises(OrchestraError, match="cancelled task"):
        asyncio.run(Orchestra(None).map(stray, [1, 2]))


async def test_a_stream_left_half_read_is_closed_with_its_agent(orchestra, model):
    @agent
    async def first_word(ctx, text):
        return (await anext(ctx.stream(Request(prompt=text)))).text

    result = await orchestra.run(first_word, "a b c")
    assert (result.output, model.running, statuses(result, "fake")) == ("A", 0, ["cancelled"])


@agent
async def speak(ctx, text):
    async for chunk in ctx.stream(Request(prompt=text)):
        await ctx.emit(chunk.text)
    return ctx.streaming


async def test_only_the_root_and_whom_it_names_reach_the_stream(orchestra):
    @agent
    async def lead(ctx, _):
        await ctx.emit("> ")
        await ctx.map(speak, ["mapped"])
        return await ctx.run(speak, "hidden"), await ctx.run(speak, "a b", stream=True)

    async with orchestra.stream(lead, None) as stream:
        assert [text async for text in stream] == ["> ", "A", " B"]
    assert stream.result.output == (False, True)
    assert (await orchestra.run(lead, None)).output == (False, False)


async def test_a_stream_raises_ungrouped_and_leaving_it_cancels(orchestra, model):
    with pytest.raises(ModelError):
        async with orchestra.stream(speak, "fail") as stream:
            await anext(stream)
    with pytest.raises(KeyError):
        async with orchestra.stream(speak, "hang"):
            raise KeyError
    async with orchestra.stream(speak, "word " * 5000) as stream:
        await anext(stream)
    assert model.running == 0
    with pytest.raises(InputError, match="not finished"):
        _ = stream.result


@agent
async def forever(ctx, _):
    while True:
        await ctx.complete(Request(prompt="a", max_tokens=50))


@pytest.mark.parametrize(
    ("limits", "calls", "word"),
    [
        (Limits(steps=3), 3, "steps"),
        (Limits(tokens=20), 2, "tokens"),
        (Limits(tokens=25), 3, "tokens"),
        (Limits(cost=0.035), 4, "cost"),
    ],
)
async def test_limits(limits, calls, word):
    usage = Usage(input_tokens=4, output_tokens=6, cost=0.01)
    model = FunctionModel(lambda request: Completion(text="x", usage=usage))
    orchestra = Orchestra(model, limits=limits)
    for run in (1, 2):  # each run has the whole allowance
        result = await orchestra.try_run(forever, None)
        assert isinstance(result.error, LimitError) and word in str(result.error)
        assert len(model.requests) == calls * run
        assert result.usage.output_tokens == 6 * calls
    assert model.requests[0].max_tokens == (limits.tokens or 50)


@pytest.mark.parametrize("limits", [Limits(tokens=1000), Limits(cost=1000)])
async def test_a_fan_out_passes_a_limit_by_at_most_one_call(limits):
    peak = 0

    async def reply(request):
        nonlocal peak
        await anyio.wait_all_tasks_blocked()
        peak = max(peak, model.running)
        return Completion(text="x", usage=Usage(input_tokens=4, output_tokens=256, cost=256))

    model = FunctionModel(reply)
    model.prices = Prices(input=0, output=1e6)
    with pytest.raises(LimitError):
        await Orchestra(model, limits=limits).map(ask, ["a"] * 64)
    assert (len(model.requests), peak, model.running) == (4, 3, 0)


async def test_calls_that_wait_for_room_all_finish_if_they_spend_little():
    result = await Orchestra(FunctionModel(shout), limits=Limits(tokens=600)).map(ask, ["a"] * 64)
    assert result.output == ["A"] * 64


async def test_a_reader_never_waits_for_its_own_stream_or_a_cancelled_call():
    async with Orchestra(FunctionModel(shout)).context("x", limits=Limits(tokens=100)) as ctx:
        with pytest.raises(TimeoutError):
            await ctx.run(ask, "hang", timeout=0.01)
        texts = [await ctx.run(ask, c.text) async for c in ctx.stream(Request(prompt="a b"))]
    assert texts == ["A", " B", ""]


async def test_deep_swaps_the_model_for_a_whole_subtree():
    @agent
    async def outer(ctx, text):
        return await ctx.map(ask, [text])

    async with Orchestra(ScriptedModel(["fast"]), ScriptedModel(["deep"])).context("x") as ctx:
        assert await ctx.run(outer, "a", deep=True) == ["deep"]
        assert await ctx.run(outer, "a") == ["fast"]


async def test_one_tree_across_tasks_and_threads(orchestra):
    @agent
    async def spread(ctx, _):
        def work(name):
            with ctx.step(name):
                ctx.annotate(remaining=ctx.remaining)

        with ctx.step("outer"):
            await anyio.to_thread.run_sync(work, "inheriting thread")
            async with anyio.create_task_group() as group:
                group.start_soon(ctx.run, ask, "a")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work, "bare thread").result()

    outer, bare = (await orchestra.run(spread, None, timeout=100)).steps.children
    assert [step.name for step in outer.children] == ["inheriting thread", "ask"]
    assert 0 < bare.attributes["remaining"] <= 100


async def test_mistakes_are_named(orchestra):
    async def undecorated(ctx, text):
        pass

    for call, message in [
        (lambda: orchestra.run(undecorated, "a"), "undecorated is not an agent"),
        (lambda: orchestra.map(ask, "text"), "one string"),
        (lambda: orchestra.map(ask, ["a"], concurrency=0), "concurrency is 0"),
        (lambda: orchestra.run(ask, "a", timeout=float("nan")), "timeout is nan"),
        (lambda: Orchestra("none").run(ask, "a"), "needs a fast model"),
    ]:
        with pytest.raises(InputError, match=message):
            await call()
    with pytest.raises(InputError, match="limit on cost"):
        Limits(cost=-1)
