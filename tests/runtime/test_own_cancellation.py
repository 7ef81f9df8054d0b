"""A child that raises CancelledError itself, as one does that awaits a cancelled asyncio task."""

import asyncio

import anyio
import pytest

from orchestra import Orchestra, OrchestraError, agent


@agent
async def child(ctx, kind):
    if kind == "raises":
        raise asyncio.CancelledError
    if kind == "cancels its task":
        asyncio.current_task().cancel()
    await anyio.sleep(3600 if kind == "hangs" else 0.01)
    return kind


def run(body):
    async def main():
        async with Orchestra(None) as orchestra, orchestra.context("test") as ctx:
            return await body(ctx)

    return asyncio.run(main())


@pytest.mark.parametrize("concurrency", [1, 64])
@pytest.mark.parametrize("kind", ["raises", "cancels its task"])
def test_try_map_keeps_its_siblings(kind, concurrency):
    a, lost, b = run(lambda ctx: ctx.try_map(child, ["a", kind, "b"], concurrency=concurrency))
    assert (a.output, b.output) == ("a", "b")
    assert "cancelled task" in str(lost.error)


def test_a_race_goes_on_and_a_map_fails():
    assert run(lambda ctx: ctx.race(ctx.run(child, "raises"), ctx.run(child, "b"))) == "b"
    with pytest.raises(OrchestraError, match="cancelled task"):
        run(lambda ctx: ctx.map(child, ["hangs", "raises"]))


def test_cancelling_the_fan_out_still_cancels_it():
    with pytest.raises(TimeoutError):
        run(lambda ctx: asyncio.wait_for(ctx.try_map(child, ["hangs"] * 9, concurrency=2), 0.05))
