"""Which fields get slots, and that a plan's slots give its records back. No model runs."""

import datetime
import random
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from orchestra.teaching.planning import plan_slots
from orchestra.teaching.variations import Variations
from orchestra_agents.skills.phrasing import Phrasing
from orchestra_agents.skills.plan import Filled
from orchestra_agents.skills.readers import IndexedText
from orchestra_agents.skills.shorthand import Shorthand
from orchestra_engine.local.records.layout import Layout
from orchestra_engine.schema_faults import schema_faults
from orchestra_engine.slots import SlotReading
from tests.teaching.toy import Errand, errands


def planned(kind, pairs):
    shorthand = Shorthand(kind if isinstance(kind, dict) else TypeAdapter(kind).json_schema())
    return plan_slots(shorthand.fields, [(text, shorthand.record(value)) for text, value in pairs])


def read(plan, text, answers):
    """As if the denoiser had been certain of these answers."""
    shown = Layout(plan.slots).shown(answers)
    readings = [
        SlotReading(answers[i] if slot.many else answers[i][:1], [1.0]) if i in shown else None
        for i, slot in enumerate(plan.slots)
    ]
    filled = Filled(IndexedText(text), readings)
    return plan.record.read(filled, ""), filled


def pointing_at(plan, text, words):
    record, filled = read(plan, text, {0: [(text.index(words), text.index(words) + len(words))]})
    return record["answer"], bool(filled.doubts)


def numbered(text, value):
    return [(text.format(n=n), value(n)) for n in range(13, 29)]


@pytest.mark.parametrize(
    ("kind", "pairs", "text", "words", "expected"),
    [
        (int, numbered("{n} seats", int), "about twenty-five seats", "five", (25, False)),
        (
            int,
            numbered("pay ${n}.50", lambda n: 100 * n + 50),
            "pay $1,200",
            "200",
            (120000, False),
        ),
        (float, numbered("{n}% off", lambda n: n / 100), "7.5% off", "7.5%", (0.075, False)),
        (float, numbered("net {n}.25", lambda n: n + 0.25), "net ($3.10)", "3.10", (3.1, True)),
        (float, numbered("net (${n})", lambda n: -n), "net ($3.10)", "3.10", (-3.1, False)),
        (float, numbered("net {n}", int), "net -€ 64,20", "64,20", (-64.2, False)),
        (
            str,
            numbered("to\n{n} Elm\nRd", "{} Elm Rd".format),
            "9\nOak",
            "9\nOak",
            ("9 Oak", False),
        ),
        (str, numbered("code ab{n}", "AB{}".format), "code xy1", "xy1", ("XY1", False)),
        (str, numbered("at 7:{n}pm", "19:{}".format), "at 9am", "9am", ("09:00", False)),
        (
            datetime.date,
            numbered("on {n} May 2030", "2030-05-{}".format),
            *("on 03/04/2030", "03/04", ("2030-04-03", True)),
        ),
        (
            datetime.date,
            [(f"on {n:02}/01/2030", f"2030-{n:02}-01") for n in range(2, 13)],
            *("on 03/04/2030", "03/04", ("2030-03-04", False)),
        ),
        (
            Annotated[str, Field(pattern=r"^INV-\d+$")],
            numbered("see INV-{n}", "INV-{}".format),
            *("see nothing", "nothing", ("INV-00", True)),
        ),
        (Annotated[int, Field(ge=5)], numbered("{n} seats", int), "2 seats", "2", (5, True)),
    ],
)
def test_words_are_converted_as_the_examples_do_or_doubted(kind, pairs, text, words, expected):
    assert pointing_at(planned(kind, pairs), text, words) == expected


class Line(BaseModel):
    sku: str


class Ticket(BaseModel):
    who: str
    team: str
    tags: list[Literal["bug", "ui", "slow"]]
    summary: str
    lines: list[Line]
    extras: dict[str, int]
    unused: str | None


def test_each_field_goes_where_it_can_be_filled():
    def ticket(n):
        return {
            "who": f"user{n}",
            "team": ["billing", "search"][n % 2],
            "tags": ["ui", "bug", "slow"][n % 3 :],
            "summary": f"Problem number {n}",
            "lines": [{"sku": "a"}],
            "extras": {f"k{n}": n},
            "unused": None,
        }

    pairs = [(f"user{n} cannot log in", ticket(n)) for n in range(30)]
    plan = planned(Ticket, pairs)
    assert plan.fields == {
        **{"who": "pointed at", "team": "chosen", "tags": "chosen", "unused": "constant"},
        **dict.fromkeys(["summary", "lines", "extras"], "written"),
    }
    for text, record in pairs:
        kept = {name: value for name, value in record.items() if name not in plan.written}
        assert read(plan, text, plan.sample(text, record).answers)[0] == kept


def test_a_tools_name_brings_only_its_own_arguments():
    arguments = {f"{tool}{n}": {"type": "string"} for tool in "abc" for n in range(4)}
    properties = {"name": {"enum": [*"abc"]}, "arguments": {"properties": arguments}}
    pairs = [(f"{a} x", {"name": a[0], "arguments": {a: "x"}}) for a in arguments]
    plan = planned({"properties": properties, "required": [*properties]}, pairs)
    shown = [plan.slots[i].name for i in Layout(plan.slots).shown({0: [1]})]
    assert shown == ["name", *(f"arguments.b{n}" for n in range(4))]
    assert all(read(plan, t, plan.sample(t, r).answers)[0] == r for t, r in pairs)


def test_samples_and_their_variations_read_back():
    pairs = [(row["text"], row["expected"]) for row in errands(60)]
    plan = planned(Errand, pairs)
    samples = [plan.sample(*pair) for pair in pairs]
    assert [read(plan, each.text, each.answers)[0] for each in samples] == [r for _, r in pairs]
    varied = Variations(plan.slots, samples).epoch(0)
    assert {each.text for each in varied} - {text for text, _ in pairs}
    for sample in varied:
        record, filled = read(plan, sample.text, sample.answers)
        assert not filled.doubts and plan.sample(sample.text, record) == sample


@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_slots_hold_the_record_is_valid(seed):
    plan = planned(Errand, [(row["text"], row["expected"]) for row in errands(60)])
    draw, text = random.Random(seed), "buy 2 figs on 31.02.2031, or 1.2.3"

    def any_value(slot):
        places = [tuple(sorted(draw.sample(range(len(text)), 2)))] * slot.points
        return draw.choice([*range(len(slot.options)), *places])

    answers = {i: [any_value(s) for _ in range(3)] for i, s in enumerate(plan.slots)}
    answers[0] = answers[0][:1]
    record, _ = read(plan, text, answers)
    assert not schema_faults(Errand.model_json_schema(), record, formats=True)


@pytest.mark.parametrize(
    ("text", "new"),
    [
        ("fix the wheel for $75, not urgent", None),
        ("not urgent, fix the wheel for $75", None),
        ("fix the wheel, not the bell, for $75", 'a negation that the examples lack: "not the"'),
        ("fix the wheel for $75, $80", '"<price> #"'),
        ("fix the wheel for 75p", '"<price>p"'),
    ],
)
def test_a_negation_a_rival_or_a_unit_that_no_example_had_is_doubted(text, new):
    schema = {"properties": {"part": {"type": "string"}, "price": {"type": "integer"}}}
    pairs = [
        (f"fix the {part} for ${n}{', not urgent' * (n % 2)}", {"part": part, "price": n})
        for part in ("chain", "bell")
        for n in range(10)
    ]
    plan = planned(schema, pairs)
    phrasing = Phrasing.of([plan.marked(*pair) for pair in pairs])
    _, filled = read(plan, text, plan.sample(text, {"part": "wheel", "price": 75}).answers)
    found = phrasing.why_unfamiliar(text, filled.places)
    assert new in found if new else found is None
