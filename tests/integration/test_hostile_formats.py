"""Schemas, patterns and tools built to exhaust a real server, under a cap on time and memory."""

import random
import threading

import psutil
import pytest

from tests.engine.test_schema_limits import by_anchor, chain, holding
from tests.server.harness import CHAT, HELLO, command_server

MOST_BYTES = 4 * 2**30
SECONDS = 200
SELF = {"$ref": "#"}


def both(kind):
    return lambda ref: {kind: [ref, dict(ref)]}


def needing(*names):
    return lambda ref: {
        "type": "object",
        "properties": dict.fromkeys(names, ref),
        "required": names,
    }


SCHEMAS = {
    "chain": chain(3000),
    "anchors": by_anchor(3000),
    "chain of objects": chain(3000, holding),
    "longest chain allowed": chain(245, holding),
    "itself": SELF,
    "any of itself": {"anyOf": [SELF]},
    "needs itself": needing("a")(SELF),
    "array of itself": {"type": "array", "items": SELF, "minItems": 1},
    "doubling all": chain(60, both("allOf")),
    "doubling any, allowed": chain(10, both("anyOf")),
    "doubling values": chain(60, needing("a", "b")),
    "product": {"allOf": [{"anyOf": [needing(f"{n}{k}")({}) for k in "ab"]} for n in range(24)]},
    "product of refs": chain(30, lambda r: {"allOf": [needing("a", "b")(r), needing("a", "b")(r)]}),
    "many items": {"type": "array", "minItems": 10**9},
    "many items at most": {"type": "array", "maxItems": 2**63},
    "long string": {"type": "string", "minLength": 10**9},
    "many properties": {"type": "object", "minProperties": 10**9},
    "wide": {"type": "object", "properties": {f"p{n}": {} for n in range(10_000)}},
    "wide enum": {"enum": [f"value {n}" for n in range(50_000)]},
    "long constant": {"const": "ab" * 400_000},
    "huge numbers": {"type": "number", "minimum": -1e308, "maximum": 1e308, "multipleOf": 1e-308},
    "huge integers": {"type": "integer", "minimum": 10**400},
    "multiples": {"allOf": [{"type": "integer", "multipleOf": n} for n in (99991, 99989, 99971)]},
    "nothing": {"not": {}},
    "unrolled": {"type": "string", "pattern": "((a{999}){999}){999}"},
    "backtracking": {"const": {"a" * 60 + "b": 1}, "patternProperties": {"^(a|aa)+$": {}}},
}
PATTERNS = {
    "nested": "(" * 5000 + ")" * 5000,
    "unrolled": "((a{999}){999}){999}",
    "optional": "((.{0,999}){0,999}){0,999}x",
    "states": "[ab]*a[ab]{9000}",
    "classes": r"\p{L}\W" * 1400,
    "stars": "(a*b*)*" * 1400,
    "options": "a?" * 5000,
    "look-around": "(?=a)b",
    "nothing": r"[^\s\S]",
    "slash": "a/\nstart: /b",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, small_model):
    with command_server(tmp_path_factory.mktemp("serve"), "serve", "--model", small_model) as run:
        process, done = psutil.Process(run.process.pid), threading.Event()

        def cap_memory():
            while not done.wait(0.05) and run.process.poll() is None:
                if process.memory_info().rss > MOST_BYTES:
                    run.process.kill()

        threading.Thread(target=cap_memory, daemon=True).start()
        run.client.timeout = SECONDS
        yield run.client
        done.set()
    assert "Traceback" not in run.log


def answers_or_refuses(server, path, body):
    response = server.post(path, json=body)
    assert response.status_code in (200, 400), response.text


def generate(server, **fields):
    answers_or_refuses(server, CHAT, HELLO | {"max_tokens": 16} | fields)


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"schema": schema}}


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_schema(server, name):
    generate(server, response_format=as_format(SCHEMAS[name]))
    value = {"a" * 60 + "b": 1}
    answers_or_refuses(server, "/v1/agents/validator", {"schema": SCHEMAS[name], "value": value})


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern(server, name):
    generate(server, regex=PATTERNS[name])


def test_tools_and_choices(server):
    def tools(count, parameters):
        return [
            {"type": "function", "function": {"name": f"f{n}", "parameters": parameters}}
            for n in range(count)
        ]

    for offered in (
        tools(1024, {}),
        tools(1024, chain(200)),
        tools(1, SELF),
        tools(1, chain(3000)),
    ):
        generate(server, tools=offered, tool_choice="required")
    for choices in (list(map(str, range(90_000))), ["a" * n for n in range(1000)], ["a" * 900_000]):
        generate(server, choices=choices)


def test_random_schemas(server):
    pick = random.Random(0).choice
    refs = [SELF, *({"$ref": f"#/$defs/{name}"} for name in "ab")]
    leaves = [*refs, {}, True, False, {"type": "integer"}, {"enum": []}, {"pattern": "^a+$"}]

    def schema(depth):
        if not depth:
            return pick(leaves)
        left, right = schema(depth - 1), schema(pick(range(depth)))
        return pick(
            [
                {pick(["allOf", "anyOf", "oneOf", "prefixItems"]): [left, right]},
                {pick(["items", "not", "additionalProperties"]): left, "minItems": pick([0, 1])},
                {"type": "object", "properties": {"a": left, "b": right}, "required": ["a"]},
            ]
        )

    for _ in range(30):
        whole = schema(pick([1, 2, 3])) | {"$defs": {"a": schema(2), "b": schema(1)}}
        generate(server, response_format=as_format(whole))
