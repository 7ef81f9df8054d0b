"""Whatever a table states is scored, or the table is refused."""

from typing import Literal

import pytest
from pydantic import BaseModel

from orchestra import Context, InputError, agent
from tests.evaluation.test_evaluate import score
from tests.evaluation.test_reading import read


class Place(BaseModel):
    town: str | None
    shelf: int | None


class Order(BaseModel):
    gift: bool = False
    goods: list[Literal["tea", "figs"]] = []
    pickup: Place = Place(town=None, shelf=None)


@agent
async def order(ctx: Context, text: str) -> Order:
    return Order(goods=["tea"], pickup=Place(town="York", shelf=None))


@pytest.fixture
def rights(tmp_path):
    def rights(content):
        (tmp_path / "rows.csv").write_text(content)
        return [row.right for row in score(order, tmp_path / "rows.csv").results]

    return rights


def test_an_empty_list_or_object_is_scored(rights):
    assert rights('text;gift;goods\na;no;\nb;no;["tea"]') == [False, True]
    assert rights('text;gift;pickup\na;no;\nb;no;{"town": "York"}') == [False, True]


def test_dotted_columns_are_scored(rights):
    rows = "a;no;York;\nb;no;Leeds;\nc;no;York;2\nd;no;;"
    assert rights(f"text;gift;Pickup.Town;pickup.shelf\n{rows}") == [True, False, False, False]
    assert rights("text;pickup;pickup.town\na;;Leeds\nb;;York") == [False, True]
    assert rights('text;expected;gift\na;{"goods": ["tea"]};yes') == [False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text;gift;goods\na;no;[]\nb;;[]", "Line 3: 'gift' is empty.*yes or no"),
        ("text;gift;goods\na;null;[]", "Line 2: 'gift' is empty"),
        ("text;pickup.town\na;York", "no column 'pickup.shelf'"),
        ("text;pickup;pickup.twon\na;;York", "'pickup.twon' names no field.*town, shelf"),
        ("text;pickup;pikup.town\na;;York", "has 'pikup' and no 'pickup'"),
        ("text;gift;goods.0\na;no;tea", "'goods.0' names no field"),
        ("text;pickup;Town\na;;York", "Name it 'pickup.town'"),
        ("text;gift;expected.gift\na;no;no", "hold the same field"),
        ('text;pickup;pickup.town\na;{"town": "Ely"};York', "Line 2: .* pickup.town in two ways"),
    ],
)
def test_what_cannot_be_scored_is_refused(rights, content, message):
    with pytest.raises(InputError, match=message):
        rights(content)


class Chain(BaseModel):
    weight: float
    next: "Chain | None"


def test_teaching_reads_dotted_columns_at_any_depth():
    content = "text;expected.weight;next.weight;next.next.weight;next.next.next\n"
    content += "a;1;2,5;1.000;\nb;1;;;"
    last = {"weight": 1000, "next": None}
    assert read(content, Chain.model_json_schema()) == {
        "a": {"weight": 1, "next": {"weight": 2.5, "next": last}},
        "b": {"weight": 1},
    }


def test_teaching_reads_empty_cells_as_eval_does():
    schema = Order.model_json_schema() | {"required": ["gift", "goods", "pickup"]}
    record = {"gift": True, "goods": [], "pickup": {"town": None, "shelf": None}}
    assert read("text,gift,goods,pickup\na,yes,,", schema) == {"a": record}


def test_a_plain_list_is_scored_as_a_list(rights):
    assert rights("text;goods\na;tea\nb;TEA\nc;tea, figs") == [True, True, False]


def listed(items, cell):
    schema = {"properties": {"all": {"type": "array", "items": items}}}
    return read(f"text\tall\na\t{cell}", schema)["a"]["all"]


@pytest.mark.parametrize(
    ("items", "cell", "value"),
    [
        ({"enum": ["tea", "figs"]}, "Figs; tea", ["figs", "tea"]),
        ({"enum": ["salt, fine", "tea"]}, "salt, fine", ["salt, fine"]),
        ({"type": "string"}, "007", ["007"]),
        ({"type": "integer"}, "1, 2", [1, 2]),
        ({"type": "string", "format": "date"}, "2031-01-02|3.4.2031", ["2031-01-02", "2031-04-03"]),
    ],
)
def test_a_plain_list_with_one_reading(items, cell, value):
    assert listed(items, cell) == value


@pytest.mark.parametrize(
    ("items", "cell", "message"),
    [
        ({"type": "string"}, "Smith, Ann", "one item or several"),
        ({"type": "integer"}, "1,200", "one item or several"),
        ({"enum": ["tea", "figs"]}, "tea, soap", "'soap' is not one of"),
    ],
)
def test_any_other_plain_list_is_refused(items, cell, message):
    with pytest.raises(InputError, match=f"Line 2, column 'all': .*{message}"):
        listed(items, cell)
