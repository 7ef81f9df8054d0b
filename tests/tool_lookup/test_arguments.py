import math

import pytest

from orchestra import ModelError, Orchestra, ToolLookup, agent
from orchestra.testing import Capabilities, FunctionModel, ScriptedModel, tool_call
from orchestra.tools import Tool, ToolLookupInput
from orchestra_agents.tool_lookup.arguments import fill_arguments
from orchestra_engine.completion import Completion, TokenLogprob

pytestmark = pytest.mark.anyio


def tool(required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return Tool("book_hotel", "Book a hotel room.", schema)


def text(description=""):
    return {"type": "string", "description": description}


NUMBER, FLAG = {"type": "integer"}, {"type": "boolean"}
HOTEL = tool(["city", "nights"], city=text("The city."), nights={**NUMBER, "minimum": 1})


def small(chance, **values):
    call = tool_call("book_hotel", **values)
    tokens = [TokenLogprob(call.arguments, math.log(chance))]
    completion = Completion(text="", tool_calls=[call], logprobs=tokens)
    return FunctionModel(lambda _: completion, capabilities=Capabilities(small=True))


async def fill(model, query, tool=HOTEL):
    @agent
    async def filling(ctx, notes):
        return await fill_arguments(ctx, query, tool, notes), notes

    async with Orchestra(model, encoders=False) as orchestra:
        return (await orchestra.run(filling, [])).output


async def test_the_engine_fills_what_is_given_and_reports_what_is_not(small_model):
    queries = ["book_hotel in Lisbon for 3 nights.", "book_hotel in Lisbon."]
    inputs = [ToolLookupInput(query=query, tools=[HOTEL], fill_arguments=True) for query in queries]
    async with Orchestra(small_model, encoders=False) as orchestra:
        whole, partial = (await orchestra.map(ToolLookup(), inputs)).output
    assert (whole.arguments, whole.missing) == ({"city": "Lisbon", "nights": 3}, [])
    assert (partial.arguments, partial.missing) == ({"city": "Lisbon"}, ["nights"])


@pytest.mark.parametrize(
    ("query", "schema", "written", "chance", "expected"),
    [
        ("Pay two hundred fifty dollars", NUMBER, 250, 0.6, 250),
        ("Push, but avoid using force", FLAG, False, 0.6, False),
        ("A hotel in Chicago", text(), "Chicago, IL", 0.6, "Chicago, IL"),
        ("On March 3rd, 2027", text("As DD/MM/YYYY."), "2027-03-03", 0.6, "03/03/2027"),
        ("Write to ines@example.com", text(), "es@example.com", 0.6, "ines@example.com"),
        ("Pay in dollars", text("A currency code."), "USD", 0.99, "USD"),
        ("Commit it", text(), "/path/to/repo", 0.3, None),
        ("A hotel, please", NUMBER, 2, 0.5, None),
    ],
)
async def test_a_small_models_value_needs_support(query, schema, written, chance, expected):
    arguments, notes = await fill(small(chance, x=written), query, tool(["x"], x=schema))
    assert any("inferred" in note for note in notes) == (expected == "USD")
    assert arguments.get("x") == expected


@pytest.mark.parametrize(("query", "kept"), [("12 and what?", ["a"]), ("12 and 12", ["a", "b"])])
async def test_words_give_one_argument(query, kept):
    call = tool_call("book_hotel", a=12, b=12)
    tokens = [TokenLogprob('{"a": 12, "b": ', 0.0), TokenLogprob("12}", -1.0)]
    completion = Completion(text="", tool_calls=[call], logprobs=tokens)
    model = FunctionModel(lambda _: completion, capabilities=Capabilities(small=True))
    arguments, _ = await fill(model, query, tool(["a", "b"], a=NUMBER, b=NUMBER))
    assert list(arguments) == kept


async def test_a_repositorys_full_name_gives_its_owner():
    both = tool(["owner", "repo"], owner=text(), repo=text())
    arguments, _ = await fill(small(0.5, owner="me", repo="acme/shop"), "See acme/shop", both)
    assert arguments == {"owner": "acme", "repo": "shop"}


async def test_a_capable_model_is_never_overruled():
    model = ScriptedModel([tool_call("fill_in", city="Lisbon", nights=14)])
    arguments, _ = await fill(model, "A fortnight in Portugal's capital")
    assert arguments == {"city": "Lisbon", "nights": 14}
    assert model.requests[0].tools[0]["function"]["parameters"]["required"] == []


async def test_a_value_that_breaks_the_schema_is_left_out():
    model = ScriptedModel([tool_call("fill_in", city="Lisbon", nights=0)])
    arguments, [note] = await fill(model, "Lisbon, 0 nights")
    assert arguments == {"city": "Lisbon"} and "nights was left out" in note


async def test_a_faulty_schema_gives_a_note():
    arguments, [note] = await fill(ScriptedModel([]), "Lisbon", tool(city={"type": "town"}))
    assert arguments is None and "not valid" in note


async def test_a_model_that_calls_nothing_is_an_error():
    with pytest.raises(ModelError, match="no arguments"):
        await fill(ScriptedModel(["Sure!"]), "Lisbon")


async def test_a_huge_request_is_read_at_its_ends():
    model = ScriptedModel([tool_call("fill_in", city="Lisbon", nights=2)])
    arguments, notes = await fill(model, f"Lisbon. {'Well. ' * 9000} 2 nights.")
    assert arguments == {"city": "Lisbon", "nights": 2} and "start and end" in notes[0]
