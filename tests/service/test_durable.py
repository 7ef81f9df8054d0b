import asyncio
import math
import sqlite3
from dataclasses import dataclass

import anyio
import pytest

from orchestra import (
    Context,
    InputError,
    ModelAgent,
    Orchestra,
    OrchestraError,
    Question,
    ReadRequest,
    Request,
    agent,
)
from orchestra.testing import ScriptedModel, tool_call
from orchestra.tools import as_tool
from orchestra_engine.completion import Completion, TokenLogprob, ToolCall, Usage
from orchestra_engine.slots import SlotReading

pytestmark = pytest.mark.anyio


def version(paid, amounts):
    def pay(amount: int) -> None:
        paid.append(amount)

    @agent
    async def billing(ctx: Context, _: str) -> str:
        await ctx.call(pay, amounts[0])
        for amount in amounts[1:]:
            await ctx.call(as_tool(pay, approval=True), amount)
        return "done"

    return billing


async def test_changed_code_stops_a_run_and_loses_nothing(durable):
    paid = []
    first = version(paid, [1, 2])
    result = await durable.start(None, first).run(first, "")
    approval = result.approvals[0].id

    orchestra = await durable.restart(ModelAgent("other", "Help."))
    with pytest.raises(InputError, match="'billing', which this orchestra does not have"):
        await orchestra.approve(approval)

    orchestra = await durable.restart(version(paid, [5, 2]))
    stopped = await orchestra.approve(approval)
    assert stopped.status == (await orchestra.result(result.id)).status == "interrupted"
    assert "called pay with other arguments before" in str(stopped.error)

    [stopped] = await (await durable.restart(version(paid, [1]))).recover()
    assert "no longer comes to the approved 'pay'" in str(stopped.error)

    orchestra = await durable.restart(version(paid, [1, 200]))
    [asking] = await orchestra.recover()
    assert (asking.approvals[0].arguments, paid) == ({"amount": 200}, [1])
    assert (await orchestra.approve(asking.approvals[0].id)).output == "done"
    assert (paid, await orchestra.recover()) == ([1, 200], [])


async def test_new_instructions_do_not_undo_an_approved_call(durable):
    def pay() -> str:
        return "Paid."

    tools, model = [as_tool(pay, approval=True)], ScriptedModel([tool_call("pay"), "Done."])
    old, new = (ModelAgent("support", text, tools=tools) for text in ("Old.", "New."))
    result = await durable.start(model, old).run(old, "Pay")
    result = await (await durable.restart(new)).approve(result.approvals[0].id)
    assert (result.output, model.requests[1].messages[0]["content"]) == ("Done.", "New.")


async def test_a_live_run_is_left_alone_and_a_cancelled_one_is_recovered(durable):
    has_begun, may_end = anyio.Event(), anyio.Event()

    @agent
    async def slow(ctx: Context, text: str) -> str:
        has_begun.set()
        await may_end.wait()
        return text + ctx.deps

    orchestra = durable.start(None, slow)
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: orchestra.map(slow, ["a\0\ud800", "b"], deps="!"))
        await has_begun.wait()
        assert await orchestra.recover() == []
        group.cancel_scope.cancel()
    may_end.set()
    orchestra = await durable.restart()
    [refused] = await orchestra.recover()
    assert (refused.status, "deps of its own" in str(refused.error)) == ("interrupted", True)
    [result] = await orchestra.recover(deps=lambda run: "?")
    assert result.output == ["a\0\ud800?", "b?"]


@dataclass
class Point:
    x: int


async def test_what_cannot_be_kept_is_refused(durable, tmp_path):
    @agent
    async def untyped(ctx, value):
        return value or object()

    orchestra = durable.start()
    with pytest.raises(InputError, match="a Point, would not come back from JSON"):
        await orchestra.run(untyped, Point(1))
    with pytest.raises(InputError, match="The output of untyped cannot be kept as JSON"):
        await orchestra.run(untyped, 0)
    assert (await orchestra.run(untyped, Point(1), durable=False)).output == Point(1)
    with pytest.raises(InputError, match="can have only one such database"):
        await Orchestra(None, None, durable=tmp_path / "second.db").approvals()
    with pytest.raises(InputError, match="neither a path nor a Postgres URL"):
        Orchestra(None, None, durable="mysql://user:secret@127.0.0.1/runs")


async def test_a_later_or_foreign_database_is_refused_and_left_as_it_is(durable, tmp_path):
    await durable.start().approvals()
    await durable.orchestra.aclose()
    for name, statement in (
        ("runs.db", "UPDATE orchestra_format SET version = 2"),
        ("other.db", "CREATE TABLE mine (x)"),
    ):
        connection = sqlite3.connect(tmp_path / name, isolation_level=None)
        connection.execute(statement)
        connection.close()
    (tmp_path / "notes.txt").write_text("These are notes, and no database. " * 10)
    for name, message in (
        ("runs.db", "has version 2 of the format .* Upgrade Orchestra"),
        ("other.db", "holds other data"),
        ("notes.txt", "Cannot use .* for durable runs: file is not a database"),
    ):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(OrchestraError, match=message):
            await Orchestra(None, None, durable=tmp_path / name).run(ModelAgent("a", "b"), "c")
        assert (tmp_path / name).read_bytes() == before


async def test_a_process_that_has_lost_its_run_can_do_no_more(durable):
    has_begun, may_go_on, paid = anyio.Event(), anyio.Event(), []

    def pay() -> None:
        paid.append(1)

    @agent
    async def billing(ctx: Context, _: str) -> str:
        if not has_begun.is_set():
            has_begun.set()
            await may_go_on.wait()
        await ctx.call(as_tool(pay, approval=lambda: False))
        return "done"

    async def take_over():
        await has_begun.wait()
        [run] = await orchestra._database.unended()
        await orchestra._database.unlock(run.lock)  # as when its connection to Postgres breaks
        results = await orchestra.recover()
        may_go_on.set()
        return results

    orchestra = durable.start(None, billing)
    lost, [taken] = await asyncio.gather(orchestra.try_run(billing, ""), take_over())
    assert (taken.output, paid) == ("done", [1])
    assert "another process has taken it over" in str(lost.error)
    assert (await orchestra.result(lost.id)).output == "done"


async def test_every_part_of_a_models_answer_comes_back(durable):
    whole = Completion(
        text="é\0",
        tool_calls=[ToolCall("a", "f", "{}", {"signature": "s"})],
        logprobs=[TokenLogprob("é", -math.inf)],
        slots=[None, SlotReading([1, (2, 3)], [0.5, 0.25], [0.0, math.inf])],
        usage=Usage(input_tokens=3, cost=0.125),
        extra={"thinking": [{"text": "t"}]},
    )

    @agent
    async def asker(ctx: Context, _: str) -> bool:
        completion = await ctx.complete(Request(prompt="Hi"))
        reading = await ctx.read(ReadRequest(text="Hi", questions=[Question("Is it?")]))
        await ctx.approve("Go on?")
        assert (completion.extra, completion.tool_calls[0].extra) == (
            whole.extra,
            {"signature": "s"},
        )
        assert (completion.logprobs, completion.slots) == (whole.logprobs, whole.slots)
        assert (completion.text, completion.usage) == (whole.text, whole.usage)
        return reading.answers == [{"yes": 1, "no": 0}]

    model = ScriptedModel([whole], reader=lambda text, question: "yes")
    result = await durable.start(model, asker).run(asker, "")
    result = await (await durable.restart()).approve(result.approvals[0].id)
    assert (result.output, len(model.reads)) == (True, 1)


async def test_a_branch_that_ended_well_before_the_interruption_is_traced_as_ended(durable):
    may_end, has_ended = anyio.Event(), anyio.Event()

    def measure(bed: int) -> int:
        return 10 * bed

    @agent
    async def inspect(ctx: Context, bed: int) -> int:
        if bed == 2:
            await may_end.wait()
        value = await ctx.call(measure, bed)
        has_ended.set()
        return value

    orchestra = durable.start(None, inspect)
    async with anyio.create_task_group() as group:
        group.start_soon(orchestra.map, inspect, [1, 2])
        await has_ended.wait()
        await anyio.sleep(0.5)
        group.cancel_scope.cancel()
    may_end.set()
    [result] = await (await durable.restart()).recover()
    assert result.output == [10, 20]
    branches = sorted((step.status, len(step.children)) for step in result.steps.children)
    assert branches == [("interrupted", 0), ("ok", 1), ("ok", 1)]
