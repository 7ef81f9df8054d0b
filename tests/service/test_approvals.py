import asyncio
import random
from datetime import date

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

from orchestra import (
    Context,
    DeniedError,
    InputError,
    LimitError,
    Limits,
    ModelAgent,
    ModelError,
    Orchestra,
    Reasoner,
    Request,
    agent,
)
from orchestra.runtime.approvals import ConflictError, NotFoundError
from orchestra.testing import FunctionModel, ScriptedModel, tool_call
from orchestra.tools import as_tool
from orchestra.tracing.store import TraceStore

pytestmark = pytest.mark.anyio


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(order: int, amount: float = 100) -> str:
        paid.append((order, amount))
        return f"Refunded {amount:g}."

    return as_tool(refund, approval=lambda amount: amount > 50)


async def ask(ctx, text):
    return (await ctx.complete(Request(messages=[{"role": "user", "content": text}]))).text


async def test_a_tool_waits_and_then_runs_once_in_the_same_trace(process, refund, paid):
    model = ScriptedModel([tool_call("refund", order="7"), "It is done."])
    support = ModelAgent("support", "Help.", tools=[refund])
    waiting = await process.start(model, support).run(support, "Refund order 7")
    [approval] = waiting.approvals
    assert (waiting.status, waiting.ok, paid) == ("waiting", False, [])
    assert (approval.name, approval.arguments) == ("refund", {"order": 7, "amount": 100})
    with pytest.raises(InputError, match=f"waits for the approval of 'refund' .{approval.id}"):
        _ = waiting.output

    orchestra = await process.restart()
    assert await orchestra.approvals() == [approval]
    with pytest.raises(InputError, match="amount: 'lots' is not of type"):
        await orchestra.approve(approval.id, {"amount": "lots"})
    with pytest.raises(InputError, match="no argument 'sum'"):
        await orchestra.approve(approval.id, {"sum": 5})
    with pytest.raises(NotFoundError, match=f"waits for are: {approval.id}"):
        await orchestra.approve(waiting.id)
    outcomes = await asyncio.gather(
        *(orchestra.approve(approval.id, {"amount": 60}) for _ in range(3)), return_exceptions=True
    )
    [done] = [each for each in outcomes if not isinstance(each, ConflictError)]
    assert (done.output, done.id, paid) == ("It is done.", waiting.id, [(7, 60)])
    assert model.requests[1].messages[-1]["content"] == (
        '[A person changed the arguments: {"amount":60}]\nRefunded 60.'
    )
    with pytest.raises(ConflictError, match="was edited already"):
        await orchestra.deny(approval.id)
    assert await orchestra.approvals() == []
    assert (await orchestra.result(done.id)).output == "It is done."

    await orchestra.aclose()
    store = TraceStore(process.traces)
    [row] = store.runs()
    assert (row.id, row.status, row.usage) == (done.id, "ok", done.usage)
    assert done.usage.output_tokens > waiting.usage.output_tokens > 0
    for root in (done.steps, store.tree(done.id)):
        steps = [step for step in root if step.kind != "load"]
        assert [step.kind for step in steps] == ["agent", "chat", "approval", "tool", "chat"]
        assert {(step.status, step.trace_id) for step in root} == {("ok", waiting.steps.trace_id)}
        assert steps[2].attributes == {"approval": approval.id, "decision": "edited"}
    assert store.query("SELECT count(*) FROM steps WHERE kind != 'load'") == [(5,)]


async def test_calls_are_decided_one_by_one_and_the_others_run_once(plain, refund, paid):
    calls = [tool_call("refund", order=n, amount=amount) for n, amount in enumerate([5, 70, 80])]
    model = ScriptedModel([calls, "Done."])
    orchestra = plain.start(model)
    result = await orchestra.run(ModelAgent("support", "Help.", tools=[refund]), "Go")
    first, second = result.approvals
    assert paid == [(0, 5)]
    assert (await orchestra.deny(second.id, "Too late.")).approvals == [first]
    assert (await orchestra.approve(first.id)).output == "Done."
    assert paid == [(0, 5), (1, 70)]
    assert [message["content"] for message in model.requests[1].messages[-3:]] == [
        "Refunded 5.",
        "Refunded 70.",
        "Error: A person denied 'refund'. Too late.",
    ]


@pytest.mark.parametrize("fan_out", ["model", "gather", "map", "own tasks"])
async def test_approvals_are_listed_in_the_order_of_their_calls_whatever_the_timing(
    process, fan_out
):
    async def later_orders_ask_sooner(order: int) -> bool:
        await anyio.sleep((4 - order) / 100)
        return True

    def ship(order: int) -> None: ...

    tool = as_tool(ship, approval=later_orders_ask_sooner)

    @agent
    async def one(ctx: Context, order: int) -> None:
        await ctx.call(tool, order)

    @agent
    async def shipping(ctx: Context, _: str) -> None:
        if fan_out == "model":
            await ctx.run(ModelAgent("clerk", "Ship.", tools=[tool]), "Go")
        elif fan_out == "map":
            await ctx.map(one, range(4))
        else:
            gather = ctx.gather if fan_out == "gather" else asyncio.gather
            await gather(*(ctx.call(tool, order) for order in range(4)))

    def orders(result):
        return [approval.arguments["order"] for approval in result.approvals]

    model = ScriptedModel([[tool_call("ship", order=order) for order in range(4)]])
    result = await process.start(model, shipping).run(shipping, "")
    assert orders(result) == [0, 1, 2, 3]
    orchestra = await process.restart()
    assert orders(await orchestra.result(result.id)) == [0, 1, 2, 3]
    assert orders(await orchestra.approve(result.approvals[1].id)) == [0, 2, 3]


@pytest.mark.parametrize("slow", ["rule", "listener"])
async def test_a_pause_waits_for_a_call_that_has_not_come_to_its_tool_yet(process, paid, slow):
    async def is_large(amount: int) -> bool:
        await anyio.sleep(0.1 if slow == "rule" and amount <= 50 else 0)
        return amount > 50

    async def hear(event):
        if slow == "listener" and event.get("arguments") == {"amount": 5}:
            await anyio.sleep(0.1)

    def pay(amount: int) -> None:
        paid.append(amount)

    tool = as_tool(pay, approval=is_large)

    @agent
    async def paying(ctx: Context, _: str) -> None:
        await asyncio.gather(ctx.call(tool, 5), ctx.call(tool, 70))

    result = await process.start(None, paying).run(paying, "", on_event=hear)
    await anyio.sleep(0.2)
    result = await (await process.restart()).approve(result.approvals[0].id)
    assert (result.status, paid) == ("ok", [5, 70])


class Offer(BaseModel):
    until: date
    codes: list[str]


async def test_a_pipeline_asks_and_replays_results_with_their_types(process):
    made = []

    def make_offer(days: int) -> Offer:
        made.append(days)
        return Offer(until=date(2030, 1, days), codes=["a", "b"])

    def missing() -> None:
        made.append("missing")
        raise KeyError("gone")

    @agent
    async def offer(ctx: Context, days: int) -> str:
        found = await ctx.call(make_offer, days)
        code = found.codes.pop()
        with pytest.raises(KeyError, match="'gone'"):
            await ctx.call(missing)
        await ctx.emit("Asking. ")
        terms = await ctx.approve("Send it?", percent=20)
        await ctx.emit("Sent.")
        try:
            await ctx.approve("Another?")
        except DeniedError as denial:
            return f"{code} {terms['percent']} {found.until:%d} {denial.reason}"

    events = []

    async def hear(event):
        events.append(event)

    result = await process.start(None, offer).run(offer, 9, on_event=hear)
    orchestra = await process.restart()
    result = await orchestra.approve(result.approvals[0].id, {"percent": 5}, on_event=hear)
    result = await orchestra.deny(result.approvals[0].id, "No.", on_event=hear)
    assert (result.output, made) == ("b 5 09 No.", [9, "missing"])
    assert [event.get("text") or event["type"] for event in events] == [
        *("run", "tool_call", "tool_result", "tool_call", "tool_result", "Asking. ", "approval"),
        *("run", "Sent.", "approval", "run"),
    ]


async def test_no_fan_out_repeats_or_swaps_a_call_whatever_the_timing(process):
    """Each call's answer is a new number, so a repeat or a swap would change what is seen."""
    chance, numbers, seen = random.Random(0), iter(range(10**6)), {}

    async def fresh() -> int:
        await anyio.sleep(chance.random() / 500)
        return next(numbers)

    async def reply(request):
        return str(await fresh())

    async def work(ctx, place):
        found = [await ask(ctx, "same"), await ctx.call(fresh), await ask(ctx, "same")]
        assert seen.setdefault(place, found) == found

    async def own_task(ctx, place):
        found = [await ask(ctx, f"{place} one"), await ask(ctx, f"{place} two")]
        assert seen.setdefault(place, found) == found

    @agent
    async def branch(ctx: Context, index: int) -> None:
        await ctx.gather(*(work(ctx, (index, inner)) for inner in range(3)))
        await asyncio.gather(*(own_task(ctx, (index, name)) for name in "ab"))
        if index % 2:
            await ctx.approve("Go on?", index=index)
        await work(ctx, index)

    @agent
    async def tree(ctx: Context, width: int) -> int:
        return len(await ctx.map(branch, range(width), concurrency=3))

    result = await process.start(FunctionModel(reply), tree).run(tree, 6)
    assert sorted(approval.arguments["index"] for approval in result.approvals) == [1, 3, 5]
    orchestra = await process.restart()
    while result.approvals:
        result = await orchestra.approve(chance.choice(result.approvals).id)
    assert result.output == 6
    assert next(numbers) == sum(map(len, seen.values())) == 6 * 16
    assert sum(step.kind in ("chat", "tool") for step in result.steps) == 6 * 16


async def test_a_replay_goes_the_way_that_failures_timeouts_and_races_went(process):
    is_first = True

    async def reply(request):
        text = request.messages[0]["content"]
        if is_first and text == "slow":
            await anyio.sleep(60)
        return ModelError("down") if is_first and text == "fail" else text

    @agent
    async def say(ctx: Context, text: str) -> str:
        return await ask(ctx, text)

    @agent
    async def ways(ctx: Context, _: str) -> list[str]:
        taken = [await ctx.race(ask(ctx, "slow"), ask(ctx, "quick"))]
        for text, timeout in (("slow", 0.05), ("fail", None)):
            try:
                taken.append(await ctx.run(say, text, timeout=timeout))
            except (TimeoutError, ModelError) as error:
                taken.append(type(error).__name__)
        taken += [str(each.ok) for each in await ctx.try_map(say, ["slow"], timeout=0.05)]
        await ctx.approve("Go on?")
        return taken

    result = await process.start(FunctionModel(reply), ways).run(ways, "")
    is_first = False
    result = await (await process.restart()).approve(result.approvals[0].id)
    assert result.output == ["quick", "TimeoutError", "ModelError", "False"]


async def test_a_pause_cannot_be_swallowed(plain, refund, paid):
    @agent
    async def careless(ctx: Context, _: str) -> str:
        try:
            await asyncio.gather(ctx.call(refund, 1), ctx.call(refund, 2), return_exceptions=True)
        finally:
            await ctx.call(refund, 3, 1)
        return "done"

    orchestra = plain.start()
    result = await orchestra.run(careless, "")
    assert (len(result.approvals), paid) == (2, [])
    while result.approvals:
        result = await orchestra.approve(result.approvals[0].id)
    assert (result.output, sorted(paid[:2]), paid[2:]) == ("done", [(1, 100), (2, 100)], [(3, 1)])


async def test_a_question_is_withdrawn_when_another_branch_settles_the_matter(plain):
    async def fail():
        await anyio.sleep(0.01)
        raise ValueError("no")

    @agent
    async def racing(ctx: Context, _: str) -> object:
        with pytest.raises(ValueError, match="no"):
            await ctx.gather(ctx.approve("One?"), fail())
        return await ctx.race(ctx.approve("Two?"), ask(ctx, "quick"))

    orchestra = plain.start(FunctionModel(lambda _: "won"))
    assert (await orchestra.run(racing, "")).output == "won"
    assert await orchestra.approvals() == []


async def test_a_tool_gets_ctx_and_deps_that_no_model_or_database_sees(durable, tmp_path):
    async def balance(ctx: Context, account: str) -> str:
        await ctx.approve("Show it?", account=account)
        return f"{len(ctx.deps)} in {ctx.session}"

    model = ScriptedModel([tool_call("balance", account="main"), "Done."])
    bank = ModelAgent("bank", "Help.", tools=[balance])
    result = await durable.start(model, bank).run(bank, "Go", deps="hunter2", session="s")
    orchestra, approval = await durable.restart(), result.approvals[0].id
    with pytest.raises(InputError, match="began with deps of its own"):
        await orchestra.approve(approval)
    assert (await orchestra.approve(approval, deps="hunter2")).output == "Done."
    assert model.requests[1].messages[-1]["content"] == "7 in s"
    assert list(model.requests[0].tools[0]["function"]["parameters"]["properties"]) == ["account"]
    await orchestra.aclose()
    assert "hunter2" not in repr(model.requests)
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir())


async def test_a_sub_agents_tool_pauses_the_whole_run(plain, refund, paid):
    clerk = ModelAgent("clerk", "Refund.", tools=[refund])
    replies = [tool_call("clerk", input="Order 1"), tool_call("refund", order=1), "Paid.", "Over."]
    orchestra = plain.start(ScriptedModel(replies))
    result = await orchestra.run(Reasoner(agents=[clerk], check=None), "Go")
    assert (await orchestra.approve(result.approvals[0].id)).output.value == "Over."
    assert paid == [(1, 100)]


async def test_a_history_that_ends_in_a_call_has_it_answered_first(plain, refund, paid):
    call = {"name": "refund", "arguments": '{"order": 3}'}
    messages = [
        {"role": "user", "content": "Refund order 3"},
        {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": call}]},
    ]
    model = ScriptedModel(["Done."])
    orchestra = plain.start(model)
    result = await orchestra.run(Reasoner(tools=[refund], check=None), messages)
    assert (model.requests, paid) == ([], [])
    await orchestra.approve(result.approvals[0].id)
    answer = {"role": "tool", "tool_call_id": "a", "content": "Refunded 100."}
    assert model.requests[0].messages[-1] == answer


async def test_limits_cover_all_attempts(plain):
    @agent
    async def spender(ctx: Context, _: str) -> None:
        await ask(ctx, "one two three")
        await ctx.approve("More?")
        await ask(ctx, "one two three")

    orchestra = plain.start(FunctionModel(lambda _: "a b c"))
    result = await orchestra.run(spender, "", limits=Limits(tokens=10))
    assert isinstance((await orchestra.approve(result.approvals[0].id)).error, LimitError)


async def test_what_cannot_be_asked_is_refused(plain, refund, paid):
    orchestra = plain.start()
    for unknown in ("nonsense", "0123456789abcdef-1", "\0"):
        with pytest.raises(NotFoundError, match="There is no approval"):
            await orchestra.approve(unknown)
    with pytest.raises(NotFoundError, match="There is no run"):
        await orchestra.result("0123456789abcdef")
    with pytest.raises(InputError, match="takes 'sum', which the tool does not"):
        as_tool(refund, approval=lambda sum: True)
    with pytest.raises(InputError, match="needs a run"):
        await refund.call({"order": 1})
    with pytest.raises(InputError, match="cannot pause"):
        async with orchestra.context("block") as ctx:
            await ctx.call(refund, 1)
    assert paid == []


def test_approvals_work_on_trio(refund, paid):
    @agent
    async def both(ctx: Context, _: str) -> object:
        return await ctx.gather(ctx.call(refund, 1), ctx.call(refund, 2, 5))

    async def main():
        async with Orchestra(None, None) as orchestra:
            result = await orchestra.run(both, "")
            return (await orchestra.approve(result.approvals[0].id)).output

    assert anyio.run(main, backend="trio") == ("Refunded 100.", "Refunded 5.")
    assert paid == [(2, 5), (1, 100)]


async def test_a_listener_may_decide_at_once_and_spans_stay_in_one_trace(plain, refund, paid):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    model = ScriptedModel([tool_call("refund", order=1), "Done."])
    orchestra = plain.start(model, tracer_provider=provider)

    async def decide(event):
        if event["type"] == "approval":
            await orchestra.approve(event["id"])

    support = ModelAgent("support", "Help.", tools=[refund])
    result = await orchestra.run(support, "Go", session="s", on_event=decide)
    assert ((await orchestra.result(result.id)).output, paid) == ("Done.", [(1, 100)])
    found = spans.get_finished_spans()
    assert {f"{span.context.trace_id:032x}" for span in found} == {result.steps.trace_id}
    first, second = (span for span in found if span.name == "invoke_agent support")
    assert second.parent.span_id == first.context.span_id
    assert second.attributes["gen_ai.conversation.id"] == "s"
    assert sum(span.name == "chat fake" for span in found) == 2


async def test_changing_a_listed_approval_changes_nothing_until_it_is_sent_as_an_edit(
    process, refund, paid
):
    @agent
    async def billing(ctx: Context, order: int) -> str:
        return await ctx.call(refund, order)

    orchestra = process.start(None, billing)
    [approval] = (await orchestra.run(billing, 1)).approvals
    approval.arguments["amount"] = 60
    (await orchestra.approvals())[0].arguments.clear()
    assert (await orchestra.approvals())[0].arguments == {"order": 1, "amount": 100}
    result = await orchestra.approve(approval.id, approval.arguments)
    assert (result.status, paid) == ("ok", [(1, 60)])


@pytest.mark.parametrize(("proposed", "edit"), [(1, True), (False, 0), ([1], [True])])
async def test_an_edit_counts_though_python_finds_it_equal(process, proposed, edit):
    received = []

    def configure(value: bool | int | list[bool | int]) -> None:
        received.append(value)

    admin = ModelAgent("admin", "Help.", tools=[as_tool(configure, approval=True)])
    orchestra = process.start(ScriptedModel([tool_call("configure", value=proposed), "Ok."]), admin)
    [approval] = (await orchestra.run(admin, "Set it")).approvals
    await orchestra.approve(approval.id, {"value": edit})
    assert repr(received) == repr([edit])
