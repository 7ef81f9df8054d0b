"""Formats, tool calls and reads. A random model is the harshest test: it follows no instruction."""

import json
import re
from contextlib import aclosing
from typing import Literal

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from orchestra import (
    Choices,
    InputError,
    JsonSchema,
    LocalModel,
    Question,
    ReadRequest,
    Regex,
)
from orchestra_engine.errors import UnsupportedError
from tests.engine.driving import ask, complete, opened
from tests.engine.tiny import TEMPLATE, save_tiny

LEAVES = st.sampled_from(
    [
        {"type": "string"},
        {"type": "string", "minLength": 2, "maxLength": 5},
        {"type": "string", "pattern": "^[A-Z]{2}-[0-9]+$"},
        {"type": "string", "format": "date"},
        {"type": "integer", "minimum": -3, "maximum": 40},
        {"type": "number"},
        {"type": ["boolean", "null"]},
        {"enum": ["a", 'quote " and \\', "日本", 7]},
        {},
    ]
)


def containers(inner):
    fields = st.dictionaries(st.sampled_from(["id", "naïve", "a b", "x"]), inner, max_size=3)
    return st.one_of(
        st.builds(lambda p: {"type": "object", "properties": p, "required": list(p)[:2]}, fields),
        st.builds(lambda items: {"type": "array", "items": items, "minItems": 1}, inner),
        st.builds(lambda a, b: {"anyOf": [a, b]}, inner, inner),
    )


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [
    tool("get_weather", city={"type": "string", "maxLength": 12}),
    tool("add", a={"type": "integer", "minimum": 0, "maximum": 99}, b={"enum": [1, 2]}),
]


@pytest.fixture(scope="module")
def rambler(tiny):
    with opened(tiny) as engine:
        yield engine


@given(st.recursive(LEAVES, containers, max_leaves=5), st.integers(1, 200), st.integers(0, 9))
def test_json_is_valid_or_marked_as_cut_off(rambler, schema, limit, seed):
    request = ask("Go", format=JsonSchema(schema), max_tokens=limit, temperature=1, seed=seed)
    done = complete(rambler, request)
    assert done.usage.output_tokens <= limit
    if done.finish_reason != "length":
        jsonschema.validate(json.loads(done.text), schema)


@pytest.mark.parametrize("text", [{}, {"pattern": "^[^Z]+ZZ$"}, {"minLength": 9}])
def test_a_rambling_model_is_steered_to_a_valid_close(rambler, text):
    note = {"type": "string", **text}
    item = {"type": "object", "properties": {"note": note}, "required": ["note"]}
    schema = {"type": "array", "items": item, "minItems": 4}
    done = complete(rambler, ask("Go", format=JsonSchema(schema), max_tokens=200))
    assert (done.finish_reason, done.closed_early) == ("stop", True)
    jsonschema.validate(json.loads(done.text), schema)


def test_truncated_json_is_not_repaired(rambler):
    schema = {"const": {"a long key": "and a longer value"}}
    done = complete(rambler, ask("Go", format=JsonSchema(schema), max_tokens=8))
    assert (done.text, done.finish_reason) == ('{"a long', "length")


def test_words_that_the_limit_cuts_off_say_so_even_when_tools_are_offered(rambler):
    done = complete(rambler, ask("Go", tools=TOOLS, opening="Well", max_tokens=8))
    assert (done.finish_reason, done.tool_calls) == ("length", ())


def test_character_classes_are_ascii(rambler):
    for seed in range(5):
        done = complete(rambler, ask("Go", format=Regex(r"\d{4}\s\w{4}"), temperature=2, seed=seed))
        assert re.fullmatch(r"\d{4}\s\w{4}", done.text, re.ASCII)


def test_forced_text_costs_no_pass(rambler):
    done = complete(rambler, ask("Go", format=Regex("The answer is [AB], I am sure")))
    assert re.fullmatch("The answer is [AB], I am sure", done.text)
    assert (done.usage.passes, done.usage.pinned_tokens) == (1, len(done.text) - 1)


@given(st.lists(st.text(min_size=1, max_size=6), min_size=1, max_size=4))
def test_a_choice_is_one_of_the_options(rambler, options):
    assert complete(rambler, ask("Go", format=Choices(options))).text in options


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("form", "words"),
    [
        (JsonSchema({"type": "banana"}), r"\$\.type"),
        (JsonSchema(nested(100)), "64 levels"),
        (JsonSchema({"$ref": "http://127.0.0.1:9/schema.json"}), "127.0.0.1"),
        (JsonSchema({"type": "integer", "minimum": 2, "maximum": 1}), "minimum"),
        (Regex("(unclosed"), "cannot be compiled"),
        (Choices([]), "one or more"),
    ],
)
def test_a_bad_format_names_its_cause(rambler, form, words):
    with pytest.raises(InputError, match=words):
        complete(rambler, ask("Go", format=form))


def test_a_keyword_that_a_grammar_cannot_enforce_is_named(rambler):
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "uniqueItems": True}
    with pytest.raises(UnsupportedError, match="uniqueItems"):
        complete(rambler, ask("Go", format=JsonSchema(schema)))


@pytest.mark.parametrize("template", [TEMPLATE, "{{ tools | tojson }}<tool_call>" + TEMPLATE])
def test_calls_name_offered_tools_with_valid_arguments(tmp_path, template):
    save_tiny(tmp_path, template=template)
    schemas = {one["function"]["name"]: one["function"]["parameters"] for one in TOOLS}
    with opened(tmp_path) as engine:
        for seed in range(6):
            choice = TOOLS[seed % 2] if seed < 2 else "required"
            settings = {"tool_choice": choice, "temperature": 1, "seed": seed, "max_tokens": 450}
            request = ask("Go", tools=TOOLS, **settings)
            done = complete(engine, request)
            assert (done.finish_reason, done.text) == ("tool_calls", "")
            for call in done.tool_calls:
                jsonschema.validate(json.loads(call.arguments), schemas[call.name])
            if seed < 2:
                assert [call.name for call in done.tool_calls] == [list(schemas)[seed]]
        assert not complete(engine, ask("Go", tools=TOOLS, tool_choice="none")).tool_calls
        with pytest.raises(InputError, match="'other'"):
            complete(engine, ask("Go", tools=TOOLS, tool_choice=tool("other")))


def test_a_real_model_fills_a_pydantic_type(engine):
    class Person(BaseModel):
        name: str
        age: int = Field(ge=0, le=150)
        role: Literal["pilot", "baker"]

    request = ask("Ada is a baker, aged 36. Describe her as JSON.", format=JsonSchema.of(Person))
    done = complete(engine, request)
    assert Person.model_validate_json(done.text) == Person(name="Ada", age=36, role="baker")
    assert done.usage.passes < done.usage.output_tokens / 2


def test_a_real_model_whose_template_knows_no_tools_calls_one(engine):
    done = complete(engine, ask("What is the weather in Paris?", tools=TOOLS, tool_choice=TOOLS[0]))
    assert [json.loads(call.arguments) for call in done.tool_calls] == [{"city": "Paris"}]


@pytest.mark.anyio
async def test_questions_share_one_reading_of_the_text(small_model):
    text = "The parcel was left at the door on Tuesday. It was red, and it was wet. " * 8
    questions = [
        Question("What colour was the parcel?", ["blue", "red", "green"]),
        Question("On which day did it come?", ["Friday", "Tuesday"]),
        Question("Which is right?", ["it was wet", "it was dry"]),
    ]
    async with aclosing(LocalModel(small_model, device="cpu")) as model:
        reading = await model.read(ReadRequest(text=text, questions=questions))
        other = text.replace("red", "blue").replace("Tuesday", "Friday")
        changed = await model.read(ReadRequest(text=other, questions=questions[:2]))
    best = [max(answer, key=answer.get) for answer in [*reading.answers[:2], *changed.answers]]
    assert best == ["red", "Tuesday", "blue", "Friday"]
    assert [sum(answer.values()) for answer in reading.answers] == pytest.approx([1, 1, 1])
    assert reading.usage.cached_tokens > reading.usage.input_tokens / 2
