import json
from decimal import Decimal
from typing import Literal

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, computed_field

from orchestra import (
    Completion,
    Context,
    Escalate,
    Evaluation,
    Extractor,
    InputError,
    ModelAgent,
    ModelLoadError,
    Orchestra,
    Router,
    ToolLookup,
    Triage,
    agent,
    evaluate,
)
from orchestra.evaluation.result import Share
from orchestra.testing import FunctionModel, ScriptedModel
from orchestra_engine.completion import Usage


def score(subject, examples, model=None, deep_model=None, **options):
    async def main():
        async with Orchestra(model, deep_model) as orchestra:
            return await evaluate(orchestra, subject, examples, **options)

    return anyio.run(main)


class Parcel(BaseModel):
    city: str
    weight: Decimal | None = Field(None, alias="kg")
    why: str = "Because."
    sure: bool = True


@agent
async def parcel(ctx: Context, text: str) -> Parcel:
    """The text is the answer, so that each test says what the agent gets wrong."""
    if text == "slow":
        await anyio.sleep(60)
    return Parcel(**json.loads(text))


def row(answer, **expected):
    return {"text": json.dumps(answer), "expected": expected}


@agent
async def echo(ctx, text):
    return json.loads(text)


def test_records_fields_and_sureness_are_counted():
    result = score(
        parcel,
        [
            row({"city": "Rome", "sure": False}, city="Oslo", kg=1),
            row({"city": "new  york.", "kg": "2.50"}, city="New York", kg=2.5),
            {"text": "not JSON", "expected": {"city": "Oslo", "kg": None}},
            row({"city": "Oslo", "kg": 3}, city="Oslo") | {"id": "invented"},
            row({"city": "Oslo"}, city="Oslo"),
        ],
    )
    assert (result.rows, result.errors, result.accuracy, result.field_accuracy) == (5, 1, 0.4, 0.5)
    assert {name: each.right.count for name, each in result.fields.items()} == {"city": 3, "kg": 2}
    assert (result.sure.value, result.sure_error.count, result.sure_error.total) == (0.6, 1, 3)
    assert [each.place for each in result.worst] == ["Example 4", "Example 3", "Example 1"]
    assert result.notes == ["These fields are not scored in rows that leave them out: why."]
    assert 'Example 4 (invented), given as sure: {"city"' in str(result)
    assert 'kg: expected null, got "3"' in str(result)


def test_an_error_is_wrong_even_where_nothing_is_expected():
    rows = [{"text": text, "expected": {"kg": None}} for text in ("slow", 7, '{"city": "Oslo"}')]
    result = score(parcel, rows, timeout=0.2)
    assert [each.right for each in result.results] == [False, False, True]
    assert result.errors == 2 and "input of parcel" in result.results[1].error


@given(st.lists(st.sampled_from(["1", "2", "oops"]), min_size=1, max_size=8), st.integers(1, 4))
def test_no_row_vanishes_or_moves(texts, concurrency):
    result = score(echo, [(text, 1) for text in texts], concurrency=concurrency)
    assert [(r.input, r.right) for r in result.results] == [(text, text == "1") for text in texts]
    assert (result.accuracy, result.errors) == (texts.count("1") / len(texts), texts.count("oops"))
    assert result.sure is None and result.right.low <= result.accuracy <= result.right.high


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("true", 1), ('"5"', 5), ("[2, 1]", [1, 2]), ("null", {"a": None}), ('{"a": 1}', {})],
)
def test_what_only_looks_alike_is_wrong(answer, expected):
    assert score(echo, [(answer, expected)]).accuracy == 0


def test_the_interval_is_clopper_and_pearsons():
    share = Share.of([True] * 8 + [False] * 2)
    assert (share.low, share.high) == pytest.approx((0.4439, 0.9748), abs=1e-4)
    assert (Share.of([False] * 10).low, Share.of([True] * 10).high) == (0, 1)


def test_an_escalating_agent_is_scored_on_its_value_and_its_cost():
    sort = ModelAgent("sort", "Which team?", output=Literal["billing", "shipping"])
    checked = Escalate(sort, check=lambda ctx, text, team: team in text)
    model = FunctionModel(lambda request: Completion(text='"billing"', usage=Usage(cost=1)))
    rows = [("billing", "BILLING"), ("a refund", "billing"), ("no billing", "shipping")]
    result = score(checked, rows, model)
    assert [(r.right, r.sure) for r in result.results] == [
        (True, True),
        (True, False),
        (False, True),
    ]
    assert result.cost == 3


def test_an_unknown_price_is_not_shown_as_free():
    model = FunctionModel(lambda _: Completion(text="billing", usage=Usage(unpriced_calls=1)))
    result = score(ModelAgent("sort", "Which team?"), [("a refund", "billing")], model)
    assert result.cost is None and "Cost: an unknown amount" in str(result)


def test_an_extractor_is_held_to_every_field_of_each_rows_schema():
    text = {"type": ["string", "null"]}
    schema = {"type": "object", "properties": {"city": text, "name": text}}
    rows = [
        {"text": "Ann, Oslo", "expected": {"City": "Oslo"}, "source": "mail"},
        {"text": "Ann", "schema": {"properties": {"who": text}}, "expected": {"WHO": "Ann"}},
    ]
    model = ScriptedModel(['{"city": "Oslo", "name": "Ann"}', '{"who": "Ann"}'])
    result = score(Extractor(schema), rows, model)
    right = {name: each.right.value for name, each in result.fields.items()}
    assert right == {"city": 1, "name": 0, "who": 1}
    assert result.notes == ["Left out, since the agent takes no such input: source."]


def test_built_in_agents_are_scored_on_their_answer_or_on_the_fields_named(encoders):
    log = "==== 3 passed in 0.3s ===="
    rows = [(log, "PASSED"), (log, {"tests": {"passed": 3, "failed": 1}}), ("hm", "passed")]
    results = score(Triage(), rows).results
    assert [(r.right, r.sure) for r in results] == [(True, True), (False, True), (False, False)]
    router = Router([{"name": "greet", "examples": ["hi"]}, {"name": "leave", "examples": ["bye"]}])
    rows = [("hi", "greet"), {"task": "bye", "expected": {"route": "leave"}}, (" ", None)]
    assert score(router, rows).accuracy == 1
    lookup = ToolLookup([{"name": name, "description": name} for name in ("get_time", "send")])
    rows = [("get_time", "get_time"), ("send", {"name": "send", "arguments": {}}), ("send", None)]
    assert [r.right for r in score(lookup, rows).results] == [True, True, False]


class Ticket(BaseModel):
    id: int
    subject: str


class Sorted(BaseModel):
    team: Literal["billing", "shipping"]


@agent
async def by_id(ctx: Context, ticket: Ticket) -> Sorted:
    return Sorted(team="billing" if ticket.id < 10 else "shipping")


def test_a_typed_input_comes_from_columns_keys_or_a_recording(tmp_path):
    (tmp_path / "rows.csv").write_text("ID;Subject;Team\n1;a;Billing\n1.200;b;billing\n")
    table = score(by_id, tmp_path / "rows.csv")
    assert [each.right for each in table.results] == [True, False]
    rows = [
        {"text": {"id": 1200, "subject": "b"}, "expected": {"team": "billing"}},
        {"subject": "a", "id": 1, "expected": "billing"},
    ]
    change = score(by_id, rows, compare=table).comparison
    assert (change.rows, change.fixed, change.broken, change.p_value) == (2, [], [], 1)


def test_a_cell_of_no_type_may_stand_for_a_number(tmp_path):
    (tmp_path / "rows.csv").write_text("text,expected\n12,12\ntrue,TRUE\n12,13")
    assert [each.right for each in score(echo, tmp_path / "rows.csv").results] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("expected", "fault"),
    [("biling", "team: 'biling' is not one of"), ({"floor": 2}, "there is no field 'floor'")],
)
def test_a_label_that_cannot_be_answered_is_refused(expected, fault):
    with pytest.raises(InputError, match=f"Example 1: .* breaks the schema .{fault}"):
        score(by_id, [{"id": 1, "subject": "a", "expected": expected}])


def test_a_label_that_breaks_the_schema_costs_no_call():
    model, schema = ScriptedModel([]), {"properties": {"tags": {"type": "array"}}}
    with pytest.raises(InputError, match=r"Example 2: .*tags: 'a' is not of type 'array'"):
        score(Extractor(schema), [("a", {"tags": ["a"]}), ("b", {"tags": "a"})], model)
    assert model.requests == []


def test_a_computed_field_may_be_expected():
    class Square(BaseModel):
        side: int

        @computed_field
        def area(self) -> int:
            return self.side**2

    square = ModelAgent("square", "Which?", output=Square)
    assert score(square, [("a", {"side": 3, "area": 9})], ScriptedModel(['{"side": 3}'])).accuracy


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no examples"),
        ([("a", "billing"), "b", "c"], "Example 2 has no answer.* 1 more"),
        ([{"question": "a", "expected": "billing"}], 'refused every row.*no "text"'),
    ],
)
def test_a_bad_file_costs_no_call(rows, message):
    model = ScriptedModel([])
    with pytest.raises(InputError, match=message):
        score(ModelAgent("sort", "Which team?"), rows, model)
    assert model.requests == []


def test_a_model_that_cannot_load_ends_the_run():
    model = ScriptedModel([ModelLoadError("It is not there.")])
    with pytest.raises(ModelLoadError):
        score(ModelAgent("sort", "Which team?"), [("a", "b"), ("c", "d")], model)


def test_a_saved_result_is_compared_row_by_row(tmp_path):
    rows, ask = [(f"{n} \udc80", "yes") for n in range(9)], ModelAgent("ask", "Is it?")
    score(ask, rows[:8], ScriptedModel(["no"] * 7 + ["yes"])).save(tmp_path / "before.json")
    earlier = Evaluation.load(tmp_path / "before.json")
    replies = ["yes", "no", *["yes"] * 7]
    change = score(ask, rows[::-1], ScriptedModel(replies), compare=earlier).comparison
    assert (change.rows, change.accuracy_before, change.accuracy) == (8, 1 / 8, 7 / 8)
    assert (len(change.fixed), change.broken) == (7, ["Example 2"])
    assert change.p_value == pytest.approx(2 * 9 / 256)
    with pytest.raises(InputError, match="none of these rows"):
        score(ask, rows[8:], ScriptedModel([]), compare=earlier)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": "orchestra-eval/2"}', "Upgrade"),
        ('{"format": "orchestra-eval/1"}', "damaged"),
        ("[]", "--save"),
        ('{"format": "orch', "not JSON"),
    ],
)
def test_a_file_that_is_no_result_is_named(tmp_path, content, message):
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(InputError, match=message):
        Evaluation.load(tmp_path / "result.json")


def test_a_result_of_the_first_format_is_still_read(request):
    earlier = Evaluation.load(request.path.with_name("result-1.json"))
    assert score(echo, [("1", 1), ("2", 3)], compare=earlier).comparison.accuracy_before == 0.5
