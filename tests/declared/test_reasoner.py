import json

import pytest

from orchestra import InputError, Orchestra
from orchestra.testing import Capabilities, FunctionModel, ScriptedModel, tool_call
from orchestra_agents.compactor import check_request, count_tokens
from orchestra_agents.declared import ModelAgent
from orchestra_agents.reasoner import Reasoner
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_engine.completion import Completion
from orchestra_engine.errors import ContextWindowError

pytestmark = pytest.mark.anyio

STATUS = "Order 4417 was shipped on Monday."


def order_status(number: int) -> str:
    """Look up where an order is."""
    if number != 4417:
        raise LookupError(f"no order {number}")
    return STATUS


def read_file(path: str) -> str:
    """Read a file."""
    return "\n".join(f"line {n} of {path} holds the value {n * 7919}" for n in range(60))


def names(request):
    return [tool["function"]["name"] for tool in request.tools]


async def run(reasoner, deep, task="Where is order 4417?", fast=None):
    deep = ScriptedModel(deep) if isinstance(deep, list) else deep
    async with Orchestra(fast, deep, encoders=False) as orchestra:
        return (await orchestra.run(reasoner, task)).output, deep and deep.requests


async def test_a_failing_tool_is_seen_and_the_answer_is_verified():
    script = [tool_call("order_status", number=1), tool_call("order_status", number=4417), STATUS]
    reasoning, requests = await run(Reasoner(tools=[order_status]), script)
    assert requests[1].messages[-1]["content"] == "Error: LookupError: no order 1"
    assert (reasoning.value, reasoning.verified, reasoning.rung) == (STATUS, True, "deep")
    assert reasoning.turns == 3


@pytest.mark.parametrize("second", [STATUS, "Order 4417 is in parcel 99881."])
async def test_an_invented_fact_is_sent_back_once(second):
    script = [tool_call("order_status", number=4417), "Order 4417 is in parcel 99881.", second]
    reasoning, requests = await run(Reasoner(tools=[order_status]), script)
    assert "'99881' is not in the source" in requests[2].messages[-1]["content"]
    assert (reasoning.value, reasoning.verified) == (second, second == STATUS)


async def test_a_claim_of_passing_tests_is_held_against_the_last_run():
    def bash(command: str) -> str:
        return "FAILED tests/test_a.py::test_a\n1 failed, 2 passed in 0.1s"

    script = [tool_call("bash", command="pytest"), "The tests pass."]
    reasoning, _ = await run(Reasoner(tools=[bash], revisions=0), script)
    assert reasoning.reasons == ["The last run of the tests failed."]


async def test_without_tools_or_a_deep_model_the_answer_says_so():
    reasoning, _ = await run(Reasoner(), None, fast=ScriptedModel(["Somewhere."]))
    assert (reasoning.rung, reasoning.verified) == ("fast", False)
    assert "No tool was called" in reasoning.reasons[0]


async def test_only_the_leads_own_words_are_streamed():
    helper = ModelAgent("helper", "Help.")
    deep = ScriptedModel(
        [Completion(text="I will ask.", tool_calls=[tool_call("helper", input="x")]), "It is done."]
    )
    async with (
        Orchestra(ScriptedModel(["private words"]), deep, encoders=False) as orchestra,
        orchestra.stream(Reasoner(agents=[helper], check=None), "Go") as stream,
    ):
        assert "".join([text async for text in stream]) == "I will ask.\n\nIt is done."
    assert deep.requests[1].messages[-1]["content"] == "private words"


async def test_a_large_toolbox_is_searched_and_the_offer_only_grows():
    async def handler(arguments):
        return "Sunny."

    others = [Tool(f"widget_{n}", f"Polish widget {n}.", handler=handler) for n in range(40)]
    weather = Tool("forecast", "Get the weather forecast.", handler=handler)
    reasoner = Reasoner(tools=[*others, weather, order_status], max_tools=3)
    script = [tool_call("find_tools", query="weather"), tool_call("forecast"), "Sunny."]
    reasoning, requests = await run(reasoner, script)
    first, second = names(requests[0]), names(requests[1])
    assert first[:2] == ["find_tools", "order_status"]
    assert len(first) == 4 and "forecast" not in first
    assert second[:5] == [*first, "forecast"]
    assert reasoning.verified


def reader(limit=None, files=12):
    """Reads files, recalls the first, and answers. Refuses a prompt of more than `limit` tokens."""
    script = [tool_call("read_file", path=f"src/part_{n}.py") for n in range(files)]
    script += [tool_call("recall", step=1, query="line 41 "), "Done."]

    def reply(request):
        assert check_request(request.messages) == []
        if limit and count_tokens(request.messages) > limit:
            return ContextWindowError("Too long.")
        return script.pop(0)

    return reply


@pytest.mark.parametrize(
    ("options", "window", "limit"),
    [({"compact_at": 4000}, None, None), ({}, 6000, None), ({}, None, 4000)],
    ids=["given", "from the window", "learned from a refusal"],
)
async def test_the_history_is_compacted_and_can_be_recalled(options, window, limit):
    model = FunctionModel(reader(limit), capabilities=Capabilities(context_window=window))
    reasoning, requests = await run(Reasoner(tools=[read_file], check=None, **options), model)
    assert reasoning.compactions >= 2
    assert limit or max(count_tokens(request.messages) for request in requests) <= 4000
    assert (names(requests[0]), names(requests[-1])) == (["read_file"], ["read_file", "recall"])
    assert f"holds the value {41 * 7919}" in requests[-1].messages[-1]["content"]
    assert reasoning.messages[2]["content"] == read_file("src/part_0.py")


async def test_only_calls_on_a_compacted_history_are_marked_so():
    async with Orchestra(None, FunctionModel(reader()), encoders=False) as orchestra:
        result = await orchestra.run(Reasoner(tools=[read_file], check=None, compact_at=4000), "Go")
    calls = [step for step in result.steps if step.kind == "chat"]
    marks = [call.attributes.get("gen_ai.conversation.compacted", False) for call in calls]
    assert marks == sorted(marks) and set(marks) == {False, True}


async def test_a_task_above_the_trigger_still_reaches_the_model():
    reasoning, requests = await run(Reasoner(compact_at=200), ["Done."], "word " * 500)
    assert (reasoning.value, requests[0].messages[1]["content"]) == ("Done.", "word " * 500)


async def test_a_task_too_long_for_any_compaction_is_the_models_own_error():
    with pytest.raises(ContextWindowError, match="Too long"):
        await run(Reasoner(), FunctionModel(reader(100)), "word " * 500)


async def test_a_conversation_goes_on_and_the_output_is_typed():
    reasoner = Reasoner(tools=[order_status], output=list[int])
    first, _ = await run(reasoner, [tool_call("order_status", number=4417), {"answer": [4417]}])
    more = [*first.messages, {"role": "user", "content": "Again?"}]
    second, requests = await run(reasoner, [{"answer": [4417]}], more)
    assert (second.value, second.verified) == ([4417], True)
    assert requests[0].messages[1:] == more
    assert "messages" not in json.dumps(reasoner.dump(second))


@pytest.mark.parametrize("task", ["", [], [{"role": "tool", "tool_call_id": "1", "content": "x"}]])
async def test_a_wrong_task_is_refused(task):
    with pytest.raises(InputError):
        await run(Reasoner(), [], task)


@pytest.mark.parametrize("second", ["Right.", "Wrong again."])
async def test_a_rejected_draft_is_neither_streamed_nor_kept(second):
    def look() -> str:
        return "Found."

    looking = Completion(text="I will look.", tool_calls=[tool_call("look")])
    deep = ScriptedModel(["Wrong.", looking, second])
    reasoner = Reasoner(tools=[look], check=lambda ctx, messages, value: value == "Right.")
    async with Orchestra(None, deep) as orchestra, orchestra.stream(reasoner, "Go") as stream:
        streamed = "".join([text async for text in stream])
    reasoning = stream.result.output
    last = "Right." if second == "Right." else "I could not find an answer that I can confirm."
    assert (reasoning.value, reasoning.verified) == (second, second == "Right.")
    assert streamed == f"I will look.\n\n{last}"
    assert [each["content"] for each in reasoning.messages] == [
        "Go",
        "I will look.",
        "Found.",
        last,
    ]
