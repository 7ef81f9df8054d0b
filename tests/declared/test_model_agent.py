import enum
import json
from dataclasses import dataclass
from typing import Literal

import anyio
import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from orchestra import InputError, Orchestra, Summarizer, agent
from orchestra.runtime.limits import Limits
from orchestra.testing import Capabilities, FunctionModel, ScriptedModel, Usage, tool_call
from orchestra_agents.context import LimitError
from orchestra_agents.declared import ModelAgent, OutputError
from orchestra_agents.forms.outputs import OutputForm
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_engine.completion import Completion, ToolCall

pytestmark = pytest.mark.anyio


class Team(enum.Enum):
    BILLING = "billing"
    SHIPPING = "shipping"


class Ticket(BaseModel):
    team: Team
    urgency: int = Field(ge=1, le=3, description="3 is most urgent")


class Tree(BaseModel):
    children: list["Tree"]


@dataclass
class Point:
    x: int


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def run(declared, input, *replies, **options):
    model = ScriptedModel(replies, **options)
    async with Orchestra(model, None, encoders=False) as orchestra:
        return await orchestra.run(declared, input), model.requests


def tool_results(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


@pytest.mark.parametrize(
    ("output", "reply", "value"),
    [
        (str, " Hello\n", "Hello"),
        (Ticket, 'Sure:\n```json\n{"team": "billing", "urgency": 2}\n```', None),
        (Literal["a", "b"], '{"answer": "b"}', "b"),
        (Literal["a", "b"], "b", "b"),
        (list[Point], '{"answer": [{"x": 1}]}', [Point(1)]),
        (list[Point], '[{"x": 1}]', [Point(1)]),
        (int | None, '{"answer": null}', None),
        (dict[str, int], '{"answer": 1}', {"answer": 1}),
        (Tree, '{"answer": {"children": []}}', Tree(children=[])),
    ],
)
async def test_the_reply_becomes_the_output_type(output, reply, value):
    result, requests = await run(ModelAgent("a", "Do it.", output=output), "x", reply)
    assert result.output == (Ticket(team="billing", urgency=2) if output is Ticket else value)
    assert output is str or requests[0].format.schema["type"] == "object"


@given(st.lists(st.tuples(st.text(), st.builds(Point))))
def test_an_example_is_valid_under_the_schema_and_reads_back(value):
    form = OutputForm(list[tuple[str, Point]])
    jsonschema.validate(json.loads(form.write(value)), form.format.schema)
    assert form.parse(form.write(value)) == value


async def test_a_constrained_model_gets_examples_and_the_schema_as_its_format():
    ticket = Ticket(team="billing", urgency=1)
    declared = ModelAgent("a", "Triage.", input=Point, output=Ticket, examples=[(Point(1), ticket)])
    _, [request] = await run(declared, Point(2), ticket, capabilities=Capabilities(grammars=True))
    assert [message["content"] for message in request.messages] == [
        "Triage.",
        '{"x":1}',
        '{"team": "billing", "urgency": 1}',
        '{"x":2}',
    ]
    assert request.format.schema == Ticket.model_json_schema()


async def test_an_invalid_reply_is_sent_back_and_then_raises():
    declared = ModelAgent("a", "Triage.", output=Ticket)
    wrong, right = {"team": "billing", "urgency": 9}, {"team": "billing", "urgency": 3}
    result, requests = await run(declared, "x", wrong, right)
    assert result.output.urgency == 3
    assert "urgency: Input should be less than" in requests[1].messages[-1]["content"]
    with pytest.raises(OutputError, match=r"no valid output\. urgency"):
        await run(declared, "x", wrong, wrong)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Completion(text="Half an", finish_reason="length"), "while answering"),
        (Completion(text="", finish_reason="length", usage=Usage(reasoning_tokens=9)), "reasoning"),
        (Completion(text="Filler", closed_early=True), "while answering"),
        (Completion(text="No.", finish_reason="content_filter"), "refused"),
    ],
)
async def test_an_unfinished_reply_is_not_an_output(reply, words):
    with pytest.raises(OutputError, match=words):
        await run(ModelAgent("a", "Do it."), "x", reply)


async def test_the_format_waits_until_the_tools_are_done():
    declared = ModelAgent("a", "Sum.", output=int, tools=[add], retries=0)
    result, requests = await run(
        declared, "x", tool_call("add", a=2, b=3), "It is 5.", {"answer": 5}
    )
    assert (result.output, tool_results(requests[1])) == (5, ["5"])
    assert [(r.tool_choice, r.format is None) for r in requests] == [
        ("auto", True),
        ("auto", True),
        ("none", False),
    ]


async def test_every_kind_of_failing_call_is_a_result():
    def crash():
        raise KeyError("gone")

    def leave():
        raise SystemExit(2)

    async def never(arguments):
        pytest.fail("called with invalid arguments")

    remote = Tool("a.b", "", {"type": "object", "required": ["id"]}, handler=never)
    calls = [
        *map(tool_call, ("crash", "leave", "invented", "a_b")),
        tool_call("add", a="two", b=1),
        ToolCall("cut", "add", '{"a": 1'),
        tool_call("add", a=1, b=1),
    ]
    declared = ModelAgent("a", "Do it.", tools=[add, crash, leave, remote])
    result, requests = await run(declared, "x", calls, "Done.")
    expected = [
        "KeyError: 'gone'",
        "status 2",
        "no tool",
        "'id'",
        "valid integer",
        "not a JSON",
        "2",
    ]
    assert all(a in b for a, b in zip(expected, tool_results(requests[1]), strict=True))
    assert requests[1].messages[2]["tool_calls"][5]["function"]["arguments"] == "{}"
    tools = [step for step in result.steps if step.kind == "tool"]
    assert sorted(step.status for step in tools) == ["error"] * 6 + ["ok"]
    assert "invented" not in {step.name for step in tools}


async def test_a_limit_inside_a_tool_ends_the_run():
    inner = ModelAgent("inner", "Talk.")
    model = ScriptedModel([tool_call("inner", input="x"), "never reached", "nor this"])
    async with Orchestra(model, None, limits=Limits(tokens=3)) as orchestra:
        with pytest.raises(LimitError):
            await orchestra.run(ModelAgent("a", "Do it.", tools=[inner]), "x")


@pytest.mark.parametrize(("parallel", "order"), [(True, "(())"), (False, "()()")])
async def test_calls_run_together_unless_told_otherwise(parallel, order):
    events, both_began = [], anyio.Event()

    async def work():
        events.append("(")
        if events.count("(") == 2:
            both_began.set()
        await (both_began.wait() if parallel else anyio.sleep(0))
        events.append(")")

    declared = ModelAgent("a", "Do it.", tools=[work], parallel_tools=parallel)
    await run(declared, "x", [tool_call("work"), tool_call("work")], "Done.")
    assert "".join(events) == order


async def test_agents_are_tools_with_their_own_input_schemas():
    @agent
    async def double(ctx, number: int) -> Point:
        """Double a number."""
        return Point(2 * number)

    declared = ModelAgent("a", "Do it.", tools=[double, Summarizer()])
    calls = [tool_call("double", input=4), tool_call("summarizer", text="Short text.")]
    _, requests = await run(declared, "x", calls, "Done.", "Done.")
    schemas = [tool["function"]["parameters"] for tool in requests[0].tools]
    assert [schema["required"] for schema in schemas] == [["input"], ["text"]]
    doubled, summary = map(json.loads, tool_results(requests[-1]))
    assert (doubled, summary["summary"]) == ({"x": 8}, "Short text.")


async def test_a_servers_own_fields_go_back_with_its_calls():
    call = ToolCall("1", "add", '{"a": 1, "b": 1}', extra={"extra_content": {"signature": "s"}})
    reply = Completion(text="", tool_calls=[call], extra={"reasoning_content": "Hm"})
    _, requests = await run(ModelAgent("a", "Sum.", tools=[add]), "x", reply, "2")
    sent = requests[1].messages[2]
    assert sent["reasoning_content"] == "Hm"
    assert sent["tool_calls"][0]["extra_content"] == {"signature": "s"}


async def test_the_last_turn_must_answer():
    model = FunctionModel(lambda request: tool_call("add", a=1, b=1))
    async with Orchestra(model, None) as orchestra:
        with pytest.raises(OutputError, match="after 3 turns"):
            await orchestra.run(ModelAgent("a", "Sum.", tools=[add], max_turns=3), "x")
    assert [request.tool_choice for request in model.requests] == ["auto", "auto", "none"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tools": [add, add]}, "Two tools"),
        ({"tools": [{"name": "f"}]}, "only a definition"),
        ({"output": anyio.Event}, "output type"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_turns": 0}, "max_turns"),
        ({"tier": "slow"}, "tier"),
    ],
)
def test_a_wrong_declaration_fails_at_once(options, words):
    with pytest.raises(InputError, match=words):
        ModelAgent("a", "Do it.", **options)
