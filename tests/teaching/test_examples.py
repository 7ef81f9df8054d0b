import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra import InputError
from orchestra.teaching.examples import checked, parse_examples
from orchestra_agents.skills.profile import TrainingProfile
from orchestra_agents.skills.shorthand import Shorthand, agree
from orchestra_engine.schema_faults import schema_faults

TEXT = {"type": ["string", "null"]}
FIELDS = {"zip": TEXT, "a.b (c)": TEXT, "n": {"type": "integer"}, "paid": {"type": "boolean"}}
SHORTHAND = Shorthand({"type": "object", "properties": FIELDS, "required": ["zip", "n"]})
RECORD = {"zip": "01234", "a.b (c)": None, "n": 2, "paid": True}
ROW = {"text": "Zoë, 2\nparcels", "expected": {"zip": "01234", "n": 2, "paid": True}}
QUOTED = json.dumps(ROW["expected"]).replace('"', '""')


def read(content, shorthand=SHORTHAND, can_label=True):
    examples = checked(parse_examples(content, shorthand, can_label=can_label), shorthand)
    return [(example.text, example.record) for example in examples]


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff\n{json.dumps(ROW)}\r\n\r\n{json.dumps(ROW)}",
        json.dumps([ROW], indent=2),
        json.dumps(ROW | {"expected": json.dumps(ROW["expected"]), "id": 7}),
        f'text,expected\n"Zoë, 2\nparcels","{QUOTED}"\n',
        '\ufeffid,Text,ZIP,a.b (c),n,paid\r\n1,"Zoë, 2\nparcels",01234,,2,TRUE\r\n,,,,,\r\n',
        'sep=;\ntext;zip;a.b (c);n;paid\n"Zoë, 2\nparcels";01234;;2;true;;',
        'text\tzip\ta.b (c)\tn\tpaid\n"Zoë, 2\nparcels"\t01234\t\t2\tTrue',
    ],
)
def test_files_as_they_are_saved(content):
    assert read(content) == [(ROW["text"], RECORD)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": "a"}\n{"text": "b", ', "Line 2 is not JSON"),
        ('{"input": "a"}', 'Line 1 is .* with "text"'),
        ('\n{"text": "a", "expected": {"n": "two"}}', r"Line 2 breaks the schema \(n: 'two'"),
        ('{"text": " "}', "Line 1 has no text"),
        ("question,answer\na,b", 'Give a column "text"'),
        ("text,zip\na,b", "no column 'a.b"),
        ("text,expected\na,b,c", "Line 2 has 3 cells"),
        ('text,expected\na,\n"b,c', "Line 3 is not CSV"),
        ("t\0e\0x\0t\0", "not UTF-8"),
    ],
)
def test_a_bad_row_is_named(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_an_empty_row_of_a_table_is_labelled_if_it_can_be():
    shorthand = Shorthand({"properties": {"zip": TEXT}})
    assert read("text,zip\na,", shorthand) == [("a", None)]
    with pytest.raises(InputError, match=r"Line 2 has no answer.*write null"):
        read("text,zip\na,", shorthand, can_label=False)
    assert read("text,zip\na,null", shorthand, can_label=False) == [("a", {"zip": None})]


def test_a_label_needs_no_object():
    assert read("text,expected\na,1", Shorthand({"enum": ["1", "2"]})) == [("a", {"answer": "1"})]


MAYBE = st.none() | st.text(max_size=5)


@given(st.text(), st.fixed_dictionaries({"zip": MAYBE, "a.b (c)": MAYBE, "n": st.integers()}))
def test_what_is_written_is_in_the_grammar_and_reads_back(text, record):
    written = SHORTHAND.write(text, record)
    assert not schema_faults(SHORTHAND.request(text).format.schema, json.loads(written))
    assert SHORTHAND.read(written) == record


def test_agreeing():
    assert agree({"a": "New  York.", "b": None, "c": [1]}, {"c": [1.0], "a": "new york"})
    assert not agree({"a": 1}, {"a": True}) and not agree([1, 2], [2, 1])


TRIPS = [(f"fly from {a} to {b}", {"from": a, "to": b}) for a in ("Oslo", "Rome") for b in "XYZ"]


def test_a_profile_allows_new_values_but_no_invented_ones_or_other_chores():
    why_unfamiliar = TrainingProfile.of(TRIPS, ["from", "to"]).why_unfamiliar
    assert why_unfamiliar("fly from Lima to Quito", {"from": "Lima", "to": "Quito"}) is None
    assert "from is not in the text" in why_unfamiliar(
        "fly from to Quito", {"from": "Z", "to": "Quito"}
    )
    assert "unlike" in why_unfamiliar("send flowers to Quito", {"from": None, "to": "Quito"})


def test_a_slip_in_copying_is_mended_and_an_invention_is_not():
    text, profile = "fly from Den Haag to Zürich", TrainingProfile.of(TRIPS, ["from", "to"])
    written = {"from": "Den Hag", "to": "Bern"}
    assert profile.why_unfamiliar(text, written)
    assert profile.with_copies_corrected(text, written) == {"from": "Den Haag", "to": "Bern"}


def test_a_far_longer_text_and_another_language_depart_even_without_known_words():
    why_unfamiliar = TrainingProfile.of(TRIPS, []).why_unfamiliar
    assert "longer" in why_unfamiliar("fly from Oslo to X " * 3, {"from": "Oslo", "to": "X"})
    titles = TrainingProfile.of(
        [(f"Strong Brand{n} Tea", {"title": f"Strong Brand{n} Tea"}) for n in range(9)], []
    )
    assert titles.why_unfamiliar("Mild Coffee", {"title": "Mild Coffee"}) is None
    assert "not in English" in titles.why_unfamiliar("Зелёный чай", {"title": "Зелёный чай"})
