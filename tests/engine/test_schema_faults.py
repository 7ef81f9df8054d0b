import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from orchestra_engine import schema_faults as module
from orchestra_engine.schema_faults import schema_faults

SLOW, LONG_KEY = "^(a|aa)+$", {"a" * 80 + "b": 1}
DRAFT = "https://json-schema.org/draft/2020-12/schema"


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"patternProperties": {SLOW: {}}}, LONG_KEY),
        ({"additionalProperties": False, "patternProperties": {SLOW: {}}}, LONG_KEY),
        ({"unevaluatedProperties": False, "patternProperties": {SLOW: {}}}, LONG_KEY),
        ({"items": {"$schema": DRAFT, "pattern": SLOW}}, list(LONG_KEY)),
        ({"type": "array", "anyOf": [{"items": {"$ref": "#"}}] * 2}, nested(40)),
    ],
)
def test_a_check_without_end_is_cut_off(monkeypatch, schema, value):
    monkeypatch.setattr(module, "CHECK_SECONDS", 0.2)
    monkeypatch.setattr(module, "PATTERN_SECONDS", 0.05)
    with pytest.raises(TimeoutError):
        schema_faults(schema, value)


def test_many_objects_are_told_apart():
    assert not schema_faults({"uniqueItems": True}, [{"id": n} for n in range(50_000)])


KEYS = st.sampled_from(["a", "b", "x-1", "$schema"])
VALUES = st.recursive(
    st.sampled_from([0, 1, 1.0, True, "a", None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=4,
)
PATTERNS = {"^x-": {"type": "integer"}, "^z": False}
SCHEMAS = [
    {"uniqueItems": True},
    {"properties": {"a": {}}, "patternProperties": PATTERNS, "additionalProperties": False},
    {"allOf": [{"patternProperties": PATTERNS}], "unevaluatedProperties": {"type": "null"}},
    {"properties": {"$schema": {"type": "string"}}, "not": {"const": {"$schema": "a"}}},
]


@given(VALUES)
def test_the_verdict_is_the_librarys(value):
    for schema in SCHEMAS:
        assert (not schema_faults(schema, value)) == Draft202012Validator(schema).is_valid(value)
