import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra import InputError
from orchestra_agents.forms.anchors import Anchors
from orchestra_agents.forms.fields import form_of

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
DATE = {**TEXT, "format": "date"}
TIME = {**TEXT, "description": "Start, as HH:MM"}
MINUTES = {"type": "integer", "description": "Length in minutes"}


def field(schema, name="x"):
    return form_of({"properties": {name: schema}}).members[name]


@pytest.mark.parametrize(
    ("text", "schema", "written", "value", "words"),
    [
        ("Mail ines@example.com.", TEXT, "es@example.com", "ines@example.com", None),
        ("Mail a.ines@example.com.", TEXT, "ines@example.com", "a.ines@example.com", None),
        ("At a bakery in Nunez", TEXT, "baker", "bakery", None),
        ("4 Weir St,\nOakley", TEXT, "4 weir st oakley", "4 Weir St,\nOakley", None),
        ("A table for nine", TEXT, "9", "nine", None),
        ("请寄到北京市朝阳区", TEXT, "北京市", "北京市", None),
        ("Due on 28.12.2026.", DATE, "28.12.2026", "2026-12-28", "28.12.2026"),
        ("Due on 28.12.2026.", DATE, "2026-12-28", "2026-12-28", "28.12.2026"),
        ("9 May 2027", {**TEXT, "description": "As DD/MM/YYYY"}, "2027-05-09", "09/05/2027", None),
        ("We meet 2-3:30pm", TIME, "14:00", "14:00", "2"),
        ("We meet 2-3:30pm", MINUTES, 90, 90, "2-3:30pm"),
        ("Half an hour will do", MINUTES, 30, 30, "Half an hour"),
        ("Total 1.214,20 €", NUMBER, 1214.2, 1214.2, "1.214,20"),
        ("two hundred fifty dollars", NUMBER, 250, 250, "two hundred fifty"),
        ("Send two dozen", NUMBER, 2, 24, "two dozen"),
        (
            "On 9 May 2027 at 3pm",
            {**TEXT, "format": "date-time"},
            "2027-05-09T15:00:00Z",
            "2027-05-09T15:00:00",
            "9 May 2027 at 3pm",
        ),
    ],
)
def test_a_value_is_tied_to_its_words(text, schema, written, value, words):
    anchored = Anchors(text).anchor(field(schema), written)
    assert anchored.value == value
    assert text[anchored.span.start : anchored.span.end] == anchored.span.text
    assert words in (None, anchored.span.text)


@pytest.mark.parametrize(
    ("text", "schema", "written"),
    [
        ("A business trip", TEXT, "US"),
        ("Order A-77412", TEXT, "A-77413"),
        ("Some time soon", DATE, "2023-10-01"),
        ("On 9 May 2027", NUMBER, 9),
        ("It weighs 2.5 kg", {"type": "integer"}, 2),
        ("Write to Ilse", {**TEXT, "format": "email"}, "Ilse"),
    ],
)
def test_an_invented_value_has_no_anchor(text, schema, written):
    assert Anchors(text).anchor(field(schema), written) is None


def test_a_date_that_reads_two_ways_says_so():
    assert Anchors("Due 03/04/2026").anchor(field(DATE), "2026-04-03").is_ambiguous


def test_references_and_nulls_are_resolved():
    either = {"anyOf": [{"$ref": "#/$defs/Size"}, {"type": "null"}], "description": "How big"}
    schema = {"properties": {"size": either}, "$defs": {"Size": {"enum": ["S", "M"]}}}
    size = form_of(schema).members["size"]
    assert (size.options, size.is_nullable, size.description) == (["S", "M"], True, "How big")
    assert size.fault("S") is None and size.fault("XL")


def test_an_invalid_schema_is_refused():
    with pytest.raises(InputError, match=r"not valid at \$.properties.x.type"):
        field({"type": "text"})


WORDS = st.lists(st.sampled_from(["Ines", "ines@x.org", "A-12", "12", "bakery", ",", "\n", "é"]))


@given(WORDS, st.integers(0, 20), st.integers(0, 20))
def test_a_text_value_is_always_whole_words_of_the_text(words, start, length):
    text = " ".join(words)
    if anchored := Anchors(text).anchor(field(TEXT), text[start : start + length]):
        start, end = anchored.span.start, anchored.span.end
        assert text[start:end] == anchored.value
        for edge in (start, end):
            assert not (0 < edge < len(text) and text[edge - 1 : edge + 1].isalnum())
