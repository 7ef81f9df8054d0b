import threading
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import BaseModel, Field

from orchestra import InputError, Orchestra, Validator

pytestmark = pytest.mark.anyio

ORDER = {
    "type": "object",
    "properties": {"items": {"type": "array", "items": {"type": "integer"}}},
    "required": ["items"],
}


class Order(BaseModel):
    due: date
    items: list[int | float] = Field(min_length=1)


async def validate(validator=None, **task):
    async with Orchestra(model=None, encoders=False) as orchestra:
        return (await orchestra.run(validator or Validator(), task)).output


async def test_a_fault_is_pointed_at():
    result = await validate(value={"items": [1, "two"]}, schema=ORDER)
    assert (result.verdict, result.score) == ("fail", 0)
    assert [reason.pointer for reason in result.reasons] == ["/items/1"]


@pytest.mark.parametrize(
    "answer",
    [
        '{"items": [1]}',
        '```json\n{"items": [1]}\n```',
        'Here it is:\r\n```\r\n{"items": [1]}\r\n```\r\nDone.',
        '```json {"items": [1]}```',
    ],
)
async def test_json_in_a_string_is_unwrapped(answer):
    assert (await validate(value=answer, schema=ORDER)).verdict == "pass"
    wrong = await validate(value=answer.replace("1", "null"), schema=ORDER)
    assert wrong.reasons[0].pointer == "/items/0"


async def test_broken_json_says_where():
    result = await validate(value='```json\n{"items": [1,]}\n```', schema=ORDER)
    assert result.verdict == "fail" and "line 1" in result.reasons[0].message


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer"}, 5, "5"),
        ({"type": "null"}, None, 0),
        ({"type": "string"}, "[1]", 1),
        ({"type": "number"}, 1.5, float("nan")),
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"format": "date-time"}, "2024-02-29T10:00:00Z", "2024-02-29 10"),
        ({"format": "email"}, "a@b.org", "nobody"),
        ({"format": "uri"}, "https://b.org/a", "not a uri"),
        ({"multipleOf": 0.01}, 19.99, 19.991),
        ({"pattern": r"^\p{L}+$"}, "Zoë", "Zoë\n"),
        ({"pattern": r"^[$]\d$"}, "$1", "$١"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"const": 1}}}, 1, 2),
        (
            {
                "$schema": "http://json-schema.org/draft-04/schema#",
                "minimum": 1,
                "exclusiveMinimum": True,
            },
            2,
            1,
        ),
    ],
)
async def test_keywords(schema, good, bad):
    assert (await validate(value=good, schema=schema)).verdict == "pass"
    assert (await validate(value=bad, schema=schema)).verdict == "fail"


async def test_a_remote_ref_is_never_fetched(tmp_path):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    local = tmp_path / "schema.json"
    local.write_text("true")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/schema.json"
        schemas = [{"$ref": url}, {"$id": url, "$ref": "other.json"}, {"$ref": local.as_uri()}]
        results = [await validate(value=1, schema=schema) for schema in schemas]
        server.shutdown()
    assert requests == []
    assert all(r.verdict == "unknown" and "never fetched" in r.reasons[0].message for r in results)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"patternProperties": {"^(a|aa)+$": {}}}, {"a" * 80 + "b": 1}),
        ({"pattern": "^(a|aa)+$"}, "a" * 80 + "b"),
    ],
)
async def test_a_check_that_cannot_end_is_unknown(schema, value):
    assert (await validate(value=value, schema=schema)).verdict == "unknown"


async def test_a_reference_that_leads_only_to_itself_is_refused():
    with pytest.raises(InputError, match="ref"):
        await validate(value=1, schema={"$ref": "#"})


async def test_pydantic():
    validator = Validator(schema=Order)
    assert (await validate(validator, value={"due": "2024-01-02", "items": [1]})).verdict == "pass"
    result = await validate(validator, value='```json\n{"items": [[]]}\n```')
    assert {reason.pointer for reason in result.reasons} == {"/due", "/items/0"}


async def test_the_users_checks_get_the_parsed_value():
    def is_in_stock(order):
        return order.items[0] < 10 or f"There is no item {order.items[0]}."

    async def is_this_century(order):
        assert order.due.year >= 2000, "too early"

    validator = Validator(schema=Order, checks=[is_in_stock, is_this_century])
    assert (await validate(validator, value={"due": "2024-01-02", "items": [1]})).verdict == "pass"
    result = await validate(validator, value={"due": "1999-01-02", "items": [11]})
    assert [reason.check for reason in result.reasons] == ["is_in_stock", "is_this_century"]
    assert result.reasons[0].message == "There is no item 11."


async def test_a_broken_check_is_unknown():
    result = await validate(Validator(checks=[lambda value: value["absent"]]), value={})
    assert result.verdict == "unknown" and "KeyError" in result.reasons[0].message


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({}, "give a claim"),
        ({"claim": "a"}, "Give a source"),
        ({"source": "a"}, "give a claim"),
        ({"value": 1}, "Give a schema"),
        ({"claim": 5, "source": "a"}, "claim"),
        ({"claim": "a" * 50_001, "source": "a"}, "50000"),
        ({"claim": "a", "source": "a", "value": 1}, "not both"),
        ({"value": 1, "schema": {"type": "thing"}}, "/type"),
        ({"value": 1, "schema": {"$schema": 4}}, "draft"),
        ({"value": "a", "schema": {"pattern": "("}}, "pattern"),
    ],
)
async def test_bad_input_names_its_cause(task, cause):
    with pytest.raises(InputError, match=cause):
        await validate(**task)
