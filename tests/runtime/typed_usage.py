"""Checked by mypy and never run. Strict mode fails on an ignore that was not needed."""

from typing import assert_type

from orchestra import Completion, Context, Orchestra, Request, Result, agent
from orchestra.testing import ScriptedModel


@agent
async def length(ctx: Context, text: str) -> int:
    return len(text)


@agent
async def pipeline(ctx: Context, texts: list[str]) -> float:
    assert_type(await ctx.run(length, "a"), int)
    assert_type(await ctx.map(length, texts), list[int])
    assert_type((await ctx.try_map(length, texts))[0].output, int)
    assert_type(await ctx.race(ctx.run(length, "a"), ctx.run(length, "b")), int)
    both = await ctx.gather(ctx.run(length, "a"), ctx.complete(Request(prompt="a")))
    assert_type(both, tuple[int, Completion])
    await ctx.run(length, 3)  # type: ignore[misc]
    return 0.0


async def main() -> None:
    async with Orchestra(ScriptedModel(["a"])) as orchestra:
        assert_type(await orchestra.run(pipeline, ["a"]), Result[float])
        assert_type((await orchestra.map(length, ["a"])).output, list[int])
        assert_type(orchestra.run_sync(length, "a").output, int)
        async with orchestra.stream(length, "a") as stream:
            assert_type([text async for text in stream], list[str])
        assert_type(stream.result.output, int)
        await orchestra.run(pipeline, "a")  # type: ignore[misc]
