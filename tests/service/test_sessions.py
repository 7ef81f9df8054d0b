import asyncio

import anyio
import pytest

from orchestra import Context, InputError, ModelAgent, ModelError, Reasoner, agent
from orchestra.testing import FunctionModel, ScriptedModel, tool_call
from orchestra.tools import as_tool
from orchestra.tracing.store import RunFilter, TraceStore
from orchestra_agents.compactor import check_request, count_tokens

pytestmark = pytest.mark.anyio

chat = ModelAgent("chat", "Help.")


def contents(messages):
    return [message.get("content") for message in messages if message["role"] != "system"]


async def test_requests_at_once_take_turns_and_are_found_by_their_session(process):
    async def count(request):
        await anyio.sleep(0.01)
        return str(len(request.messages) // 2)

    orchestra = process.start(FunctionModel(count), chat)
    results = await asyncio.gather(*(orchestra.run(chat, "Hi", session="é/1") for _ in range(4)))
    assert sorted(result.output for result in results) == ["1", "2", "3", "4"]
    assert (await orchestra.run(chat, "Hi", session="other")).output == "1"
    orchestra = await process.restart()
    assert contents(await orchestra.history("é/1"))[1::2] == ["1", "2", "3", "4"]
    assert [run.output for run in await orchestra.runs("é/1")] == ["1", "2", "3", "4"]
    await orchestra.forget("é/1")
    assert (await orchestra.history("é/1"), await orchestra.runs("é/1")) == ([], [])
    assert len(await orchestra.history("other")) == 2
    await orchestra.aclose()
    traced = TraceStore(process.traces).runs(RunFilter(session="é/1"))
    assert {run.id for run in traced} == {result.id for result in results}


async def test_the_conversation_goes_on_while_a_run_waits(process):
    def look() -> str:
        return "Found."

    def pay() -> str:
        return "Paid."

    model = ScriptedModel([tool_call("look"), tool_call("pay"), "Not yet.", "It is paid."])
    support = ModelAgent("support", "Help.", tools=[look, as_tool(pay, approval=True)])
    orchestra = process.start(model, support)
    result = await orchestra.run(support, "Pay me", session="s")
    await orchestra.run(support, "Any news?", session="s")
    orchestra = await process.restart()
    await orchestra.approve(result.approvals[0].id)
    history = await orchestra.history("s")
    assert contents(history) == [
        *("Pay me", None, "Found.", "This waits for a person's approval: pay"),
        *("Any news?", "Not yet.", None, "Paid.", "It is paid."),
    ]
    assert check_request(history) == []


async def test_who_sees_the_conversation(plain):
    model = FunctionModel(lambda request: str(len(request.messages)))

    @agent
    async def pipeline(ctx: Context, text: str) -> str:
        private = await ctx.run(chat, text, history=False)
        return " ".join([await ctx.run(chat, text), private, *await ctx.map(chat, [text])])

    @agent
    async def counter(ctx: Context, messages: list[dict]) -> int:
        return len(messages)

    orchestra = plain.start(model)
    assert (await orchestra.run(pipeline, "a", session="s")).output == "2 2 2"
    assert (await orchestra.run(pipeline, "b", session="s")).output == "4 2 2"
    assert (await orchestra.run(Reasoner(), "c", session="s")).text == "6"
    message = {"role": "user", "content": "d"}
    assert (await orchestra.run(counter, [message], session="s")).output == 7
    assert (await orchestra.run(chat, "e", history=[message])).output == "3"


async def test_a_failed_run_leaves_the_conversation_as_it_was(plain):
    orchestra = plain.start(ScriptedModel(["One.", ModelError("down"), "Two."]))
    for text in "abc":
        await orchestra.try_run(chat, text, session="s")
    assert contents(await orchestra.history("s")) == ["a", "One.", "c", "Two."]
    assert [run.status for run in await orchestra.runs("s")] == ["ok", "error", "ok"]
    for wrong in ("", "a\nb", "x" * 257, 7):
        with pytest.raises(InputError, match="The session's id is"):
            await orchestra.run(chat, "a", session=wrong)


async def test_a_long_conversation_is_compacted(plain):
    model = FunctionModel(lambda _: "It left on Monday. " + "We are sorry for the wait. " * 5)
    orchestra = plain.start(model, compact_at=600)
    asked = ["My name is Ada.", *(f"Where is my order {4000 + n}, please?" for n in range(60))]
    for text in asked:
        await orchestra.run(chat, text, session="s")
    for request, text in zip(model.requests[2:], asked[1:], strict=False):
        assert count_tokens(request.messages[1:-1]) <= 600
        assert check_request(request.messages) == []
        said = contents(request.messages)
        assert (said[0], said[-3]) == ("My name is Ada.", text)


async def test_a_run_that_fails_after_its_decision_is_no_longer_said_to_wait(process):
    @agent
    async def billing(ctx: Context, _: str) -> str:
        await ctx.approve("Pay?")
        raise ValueError("a secret")

    orchestra = process.start(None, billing)
    [approval] = (await orchestra.run(billing, "Pay", session="s")).approvals
    orchestra = await process.restart()
    assert (await orchestra.approve(approval.id)).status == "error"
    assert contents(await orchestra.history("s")) == [
        "Pay",
        "This waits for a person's approval: Pay?",
        "The request that waited for an approval has failed. Part of it may have been done.",
    ]
