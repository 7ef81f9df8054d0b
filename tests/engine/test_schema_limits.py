import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft7Validator
from pydantic import BaseModel

from orchestra import Choices, InputError, JsonSchema, Regex, Request
from orchestra_engine.schema_limits import check_request_limits, check_schema_limits


def chain(length, wrap=lambda ref: ref, last=None):
    links = {f"d{n}": wrap({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": links | {f"d{length}": last or {"type": "null"}}}


def holding(ref):
    return {"type": "object", "properties": {"next": ref}}


def by_anchor(length):
    links = {f"d{n}": {"$anchor": f"a{n}", "$ref": f"#a{n + 1}"} for n in range(length)}
    return {"$ref": "#a0", "$defs": links | {"last": {"$anchor": f"a{length}"}}}


def by_id(length):
    links = {f"d{n}": {"$id": f"d{n}.json", "$ref": f"d{n + 1}.json"} for n in range(length)}
    links["last"] = {"$id": f"d{length}.json"}
    return {"$id": "http://127.0.0.1/root.json", "$ref": "d0.json", "$defs": links}


class Tree(BaseModel):
    label: str
    children: list["Tree"]
    parent: "Tree | None"


REFUSED = {
    "chain of $refs": [chain(3000), by_anchor(300), by_id(300)],
    "back to itself": [
        {"$ref": "#"},
        {"anyOf": [{"$ref": "#"}]},
        holding({"$ref": "#/properties/next"}),
        chain(3, last={"$ref": "#/$defs/d0"}),
    ],
    "10,000 subschemas": [chain(40, lambda ref: {"allOf": [ref, dict(ref)]})],
    "500 levels": [chain(1000, holding), chain(1000, holding, last={"$ref": "#/$defs/d0"})],
    "objects": [{"properties": {f"p{n}": {} for n in range(10_000)}}],
    "does not hold": [{"$ref": "#/$defs/absent"}],
    "100,000 values": [{"enum": list(range(100_001))}],
    "repeats written out": [{"pattern": "((a{999}){999}){999}"}],
}


@pytest.mark.parametrize(
    ("reason", "schema"), [(reason, s) for reason, schemas in REFUSED.items() for s in schemas]
)
def test_a_schema_past_a_limit_is_refused_as_a_format_and_as_a_tool(reason, schema):
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    for options in ({"format": JsonSchema(schema)}, {"tools": [tool]}):
        with pytest.raises(InputError) as refusal:
            check_request_limits(Request(prompt="p", **options))
        assert reason in str(refusal.value)


@pytest.mark.parametrize(
    "form", [Regex("(" * 100 + ")" * 100), Regex("a" * 10_001), Choices(["a" * 2000] * 1000)]
)
def test_other_formats_have_limits(form):
    with pytest.raises(InputError, match="limit"):
        check_request_limits(Request(prompt="p", format=form))


def test_what_users_bring_passes():
    wide = {
        "properties": {f"p{n}": {"$ref": "#/$defs/json"} for n in range(3000)},
        "$defs": {"json": {"anyOf": [{"type": "string"}, {"items": {"$ref": "#/$defs/json"}}]}},
    }
    data_that_looks_like_a_loop = {"const": {"$ref": "#/const"}, "properties": {"$ref": {}}}
    for schema in (
        Tree.model_json_schema(),
        Draft7Validator.META_SCHEMA,
        wide,
        chain(100, holding),
        data_that_looks_like_a_loop,
        {"pattern": r"^[\s\S]{0,1048576}$"},
    ):
        assert check_schema_limits(schema, for_grammar=True) is None
    assert check_schema_limits(chain(1000, holding)) is None  # a validator does not recurse on it


KEYS = st.sampled_from(
    ["$ref", "$id", "$anchor", "$schema", "$defs", "properties", "items", "allOf", "pattern", "a"]
)
LEAVES = st.sampled_from(["#", "#/$defs/a", "#a", "#/items/0", "//[", "({9}", 1, None, True])
ANYTHING = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=8
)


@given(st.dictionaries(KEYS, ANYTHING))
def test_a_malformed_schema_passes_or_gets_a_message(schema):
    try:
        check_schema_limits(schema, for_grammar=True)
    except InputError as error:
        assert str(error).startswith("The schema")
