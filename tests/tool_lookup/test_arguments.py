from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra import ModelError, Orchestra, ToolLookup
from orchestra.testing import ScriptedModel, tool_call
from orchestra.tools import Tool, ToolQuery
from orchestra_agents.tool_lookup.form import Form
from orchestra_agents.tool_lookup.numbers import find_numbers
from orchestra_agents.tool_lookup.revision import revise

pytestmark = pytest.mark.anyio


def tool(required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return Tool("book_hotel", "Book a hotel room.", schema)


def text(description=""):
    return {"type": "string", "description": description}


NUMBER = {"type": "integer"}
HOTEL = tool(["city", "nights"], city=text("The city."), nights={**NUMBER, "minimum": 1})


def filling(query, tool=HOTEL):
    return ToolQuery(query=query, tools=[tool], fill_arguments=True)


async def test_the_engine_fills_what_is_given_and_reports_what_is_not(small_model):
    queries = ["Book a hotel in Lisbon for three nights.", "Book a hotel in Lisbon."]
    async with Orchestra(small_model) as orchestra:
        whole, partial = (await orchestra.map(ToolLookup(), map(filling, queries))).output
    assert (whole.arguments, whole.missing) == ({"city": "Lisbon", "nights": 3}, [])
    assert (partial.arguments, partial.missing) == ({"city": "Lisbon"}, ["nights"])


@pytest.mark.parametrize(
    ("query", "written", "kept"),
    [
        ("Lisbon, 2 nights", {"city": "Lisbon", "nights": 2}, ["city", "nights"]),
        ("A hotel for 2 nights", {"city": "Paris", "nights": 2}, ["nights"]),
        ("A hotel in Lisbon", {"city": "Lisbon", "nights": 1}, ["city"]),
        ("Lisbon, 0 nights", {"city": "Lisbon", "nights": 0}, ["city"]),
    ],
)
async def test_a_hosted_models_invented_or_invalid_value_is_missing(ask, query, written, kept):
    found = await ask(
        ToolLookup(), filling(query), ScriptedModel([tool_call("fill_in", **written)])
    )
    assert found.arguments == {name: written[name] for name in kept}
    assert found.missing == [name for name in written if name not in kept]


async def test_a_hosted_model_that_calls_nothing_is_an_error(ask):
    with pytest.raises(ModelError, match="no arguments"):
        await ask(ToolLookup(), filling("Lisbon"), ScriptedModel(["Sure!"]))


async def test_a_huge_request_is_read_at_its_ends(ask):
    model = ScriptedModel([tool_call("fill_in", city="Lisbon", nights=2)])
    found = await ask(ToolLookup(), filling(f"Lisbon. {'Well. ' * 9000} 2 nights."), model)
    assert found.arguments == {"city": "Lisbon", "nights": 2}
    assert "start and end" in found.notes[0]


@pytest.mark.parametrize(
    ("query", "schema", "written", "expected"),
    [
        ("Show it in Kelvin", text("'Celsius' (default) or 'Kelvin'."), "Celsius", "Kelvin"),
        ("Show it", text("'Celsius' (default) or 'Kelvin'."), "Celsius", None),
        ("A quiet suite", text("The room, e.g. single, suite etc."), "single", "suite"),
        ("On March 3rd, 2027", text("As DD/MM/YYYY."), "2027-03-03", "03/03/2027"),
        ("On 9 May 2027", {**text(), "format": "date"}, "9 May", "2027-05-09"),
        ("On 01/02/2027", text("As YYYY-MM-DD."), "01/02/2027", "01/02/2027"),
        ("A hotel in .", text(), ".", None),
        ("A volume in m^3", NUMBER, 3, None),
        ("Order AB12", NUMBER, 12, None),
        ("On 9 May 2027", NUMBER, 9, None),
        ("Compare the two hotels", NUMBER, 2, None),
        ("Show two hotels", {**NUMBER, "description": "How many."}, 2, 2),
        ("Spa and pool", {"items": {"enum": ["pool", "gym", "spa"]}}, ["spa"] * 2, ["spa", "pool"]),
    ],
)
def test_the_request_corrects_an_optional_value(query, schema, written, expected):
    assert revise({"x": written}, query, tool(x=schema)).get("x") == expected


def test_a_parameters_own_name_is_not_its_value():
    assert revise({"guest_name": "guest"}, "Book for a guest", tool(guest_name=text())) == {}


def test_a_number_is_used_once():
    both = tool(["rooms", "deposit"], rooms=NUMBER, deposit=NUMBER)
    assert revise({"rooms": 2, "deposit": 2}, "2 rooms", both) == {"rooms": 2}
    revised = revise({"rooms": 2, "deposit": 2}, "2 rooms with a deposit of $1,500", both)
    assert revised == {"rooms": 2, "deposit": 1500}


@pytest.mark.parametrize(
    ("words", "value"),
    [
        ("$1,200.50", "1200.5"),
        ("twenty-one", "21"),
        ("2.5 million", "2500000"),
        ("5%", "0.05"),
        ("-3", "-3"),
        ("6.6 x 10^-11", "6.6e-11"),
    ],
)
def test_numbers_are_read_as_people_write_them(words, value):
    [mention] = find_numbers(f"about {words} in all")
    assert Decimal(value) in mention


def test_a_form_cut_short_keeps_its_whole_values():
    assert Form("Lisbon, 2", HOTEL).read('# a\ncity = "Lisbon"\n# b\nnigh') == {"city": "Lisbon"}


def test_a_schema_that_refers_to_itself_makes_a_finite_form():
    form = Form("Lisbon", tool(city=text(), inner={"$ref": "#"}))
    assert list(form.patterns) == ["city", "inner"]


@given(
    st.lists(st.sampled_from(["May", "marches", "31", "2027", "-", "/", ",", " ", "1e9", "x"])),
    st.one_of(st.text(max_size=8), st.integers()),
)
def test_revision_never_gives_a_number_that_the_request_lacks(pieces, written):
    query = "".join(pieces)
    schema = text("YYYY-MM-DD") if isinstance(written, str) else NUMBER
    value = revise({"x": written}, query, tool(["x"], x=schema)).get("x")
    assert not isinstance(value, int) or any(value in found for found in find_numbers(query))
