"""Grammars under tokens that straddle their seams, and objects whose keys are left open."""

import json
import random
import re
from unittest import mock

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestra import JsonSchema, Regex
from orchestra_engine.hub import DEFAULT_MODEL
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.structure.grammars import Grammars, json_rule
from orchestra_engine.local.structure.keys import UsedKeys
from orchestra_engine.local.structure.tool_calls import ToolGrammar
from tests.engine.driving import ask, complete, opened
from tests.engine.test_structure import tool
from tests.engine.tiny import TEMPLATE, save_tiny

FEW = settings(max_examples=15)
TOOLS = [
    tool("weather", city={"type": "string", "maxLength": 6}),
    tool("pick", colour={"enum": ["red", "rose"]}),
    tool("count", to={"type": "integer"}),
    tool("ping"),
]
CALLS = [
    {"name": "weather", "arguments": {"city": "Oslo"}},
    {"name": "pick", "arguments": {"colour": "rose"}},
    {"name": "count", "arguments": {"to": 7}},
    {"name": "ping", "arguments": {}},
]
TEXT = "".join(f"<tool_call>\n{json.dumps(c)}\n</tool_call>\n{json.dumps(c)}\n{{" for c in CALLS)


@pytest.fixture(scope="module", params=range(2))
def straddler(request, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("straddler"), random.Random(request.param)
    corpus = [TEXT[(at := rng.randrange(len(TEXT))) : at + rng.randint(2, 9)] for _ in range(400)]
    corpus += ['"}}\n', '": 1, "a"', '"a": ', "is A, I", "sure."] * 30
    template = "{{ tools | tojson }}<tool_call>" * (request.param % 2) + TEMPLATE
    save_tiny(folder, template=template, corpus=corpus)
    with opened(folder) as engine:
        assert len(engine.chat.encode('"}}\n')) < 3
        yield engine


@given(st.sampled_from(["required", *TOOLS]), st.integers(24, 90), st.integers(0, 99))
def test_calls_are_whole_under_any_vocabulary(straddler, choice, limit, seed):
    options = {"tool_choice": choice, "max_tokens": limit, "temperature": 2, "seed": seed}
    done = complete(straddler, ask(TEXT[:90], tools=TOOLS, **options))
    assert done.tool_calls or done.finish_reason == "length"
    schemas = {one["function"]["name"]: one["function"]["parameters"] for one in TOOLS}
    for call in done.tool_calls:
        jsonschema.validate(json.loads(call.arguments), schemas[call.name])


@FEW
@given(st.integers(0, 15), st.integers(0, 9))
def test_pinned_text_may_end_inside_a_token(straddler, cut, seed):
    pattern, opening = "The answer is [AB], I am sure", "The answer is A"[:cut]
    request = ask("Go", format=Regex(pattern), opening=opening, temperature=2, seed=seed)
    assert re.fullmatch(pattern, complete(straddler, request).text)


@pytest.fixture(scope="module")
def granite():
    chat = Chat(DEFAULT_MODEL)
    return chat, Grammars(chat, 0)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call["name"])
def test_granite_may_end_a_call_in_its_own_tokens(granite, call):
    chat, grammars = granite
    rules = ToolGrammar(chat, ask("Go", tools=TOOLS, tool_choice=tool(call["name"]))).rules()
    guide = grammars.guide(rules, [], 200)
    for token in chat.tokenizer.encode(f"<tool_call>\n{json.dumps(call)}\n</tool_call>").ids:
        assert guide.allows(token)
        guide.advance(token)
    assert guide.complete


@pytest.mark.parametrize("shared", ["", '{"'])
def test_a_draft_down_another_key_leaves_no_mask_behind(granite, shared):
    """After the last key's text, a token that goes on to a comma must not be allowed."""
    chat, grammars = granite
    schema = {
        "type": "object",
        "properties": {key: {"type": "string"} for key in ("album", "year")},
    }
    guide = grammars.guide([f"start: {json_rule(schema)}"], [], 200)
    [comma] = chat.encode('",')

    def allows_more(guide, text):
        for token in chat.encode(text):
            guide.advance(token)
        return guide.allows(comma)

    allows_more(guide, shared)
    assert allows_more(guide.fork(), '{"album": "x'.removeprefix(shared))
    assert not allows_more(guide, '{"year": "x'.removeprefix(shared))


@FEW
@given(st.integers(0, 99))
def test_drafting_changes_no_token_under_a_grammar(straddler, seed):
    text = {"type": "string", "maxLength": 4}
    schema = {"type": "array", "items": {"properties": {"a": text, "b": text}, "type": "object"}}
    prompt = json.dumps([{"a": "x", "b": "x"}, {"b": "x"}] * 3)
    request = ask(
        prompt, format=JsonSchema(schema, shown=False), temperature=2, seed=seed, max_tokens=48
    )
    drafted = complete(straddler, request).text
    with mock.patch.object(straddler.family, "max_draft", 0):
        assert complete(straddler, request).text == drafted


@FEW
@given(st.integers(0, 99))
def test_an_open_object_gets_only_its_declared_keys(straddler, seed):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "null"}}}
    request = ask("Go", format=JsonSchema(schema), temperature=2, seed=seed)
    assert set(json.loads(complete(straddler, request).text)) <= {"a", "b"}


@FEW
@given(st.integers(0, 99))
def test_other_keys_come_only_after_a_declared_one(straddler, seed):
    flag = {"type": "boolean"}
    schema = {"type": "object", "properties": {"a": flag, "b": flag}, "additionalProperties": flag}
    request = ask("Go", format=JsonSchema(schema), temperature=2, seed=seed, max_tokens=40)
    done = complete(straddler, request)
    assert re.match(r'{("[ab]":|}$)', done.text)


@FEW
@given(st.integers(0, 99))
def test_no_key_comes_twice(straddler, seed):
    schema = {
        "type": "object",
        "patternProperties": {"^[ab]+$": {"const": 1}},
        "additionalProperties": False,
        "minProperties": 1,
    }
    request = ask("Go", format=JsonSchema(schema), temperature=3, seed=seed, max_tokens=15)
    keys = re.findall(r'"([ab]+)"', complete(straddler, request).text)
    assert len(keys) == len(set(keys))


VALUES = st.recursive(
    st.text('a"{[,\\', max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a"\\', max_size=2), inner),
    max_leaves=8,
)


@given(VALUES, VALUES)
def test_only_a_key_of_the_same_object_counts_as_repeated(first, second):
    text = json.dumps({"a": first, "b": second}).encode()
    assert UsedKeys().after(text) == UsedKeys()
    assert UsedKeys().after(text[:-1] + b', "a"').repeated
