"""Agents over HTTP, their schemas, metrics, and traces across processes."""

import json

import jsonschema
import pytest
from pydantic import BaseModel

from orchestra import InputError, Orchestra, Question, ReadRequest, Request, agent
from orchestra.server.schemas import describe_agent
from orchestra.testing import FunctionModel
from tests.server.harness import CHAT, HELLO, eventually


class Order(BaseModel):
    items: list[str]
    parts: list["Order"] = []


@agent
async def tally(ctx, order: Order) -> int:
    """Counts an order's items."""
    return len(order.items)


def test_the_built_in_agents_answer_as_the_contract_says(serve):
    server = serve(None)
    tool = {"type": "function", "function": {"name": "get_weather", "description": "The weather"}}
    inputs = {
        "summarizer": {"text": "The build failed twice. A retry fixed it."},
        "tool-lookup": {"query": "weather in Oslo", "tools": [tool]},
        "validator": {"value": 3, "schema": {"type": "string"}},
        "compactor": {"messages": HELLO["messages"], "budget": 100},
    }
    outputs = {n: server.post(f"/v1/agents/{n}", json=body).json() for n, body in inputs.items()}
    assert "build" in outputs["summarizer"]["summary"]
    assert outputs["tool-lookup"]["tools"][0]["name"] == "get_weather"
    assert outputs["validator"]["verdict"] == "fail"
    assert outputs["compactor"]["messages"] == HELLO["messages"]
    for listed in server.get("/v1/agents").json()["data"]:
        if listed["name"] in inputs:
            jsonschema.validate(inputs[listed["name"]], listed["input_schema"])
            jsonschema.validate(outputs[listed["name"]], listed["output_schema"])


def test_a_users_agent_has_a_route_a_schema_and_a_trace(serve):
    server = serve(None, agents=[tally])
    response = server.post("/v1/agents/tally", json={"items": ["a", "b"]})
    assert response.json() == 2
    assert eventually(lambda: server.store.tree(response.headers["x-run-id"])).name == "tally"
    wrong = server.post("/v1/agents/tally", json={"items": 1})
    assert wrong.status_code == 400 and "items" in wrong.json()["error"]["message"]
    assert server.post("/v1/agents/tallies", json={}).json()["error"]["code"] == "agent_not_found"

    document = server.get("/openapi.json").json()
    operation = document["paths"]["/v1/agents/tally"]["post"]
    assert operation["description"] == "Counts an order's items."
    schema = operation["requestBody"]["content"]["application/json"]["schema"]
    validator = jsonschema.Draft202012Validator({**schema, "components": document["components"]})
    assert validator.is_valid({"items": [], "parts": [{"items": ["a"]}]})
    assert not validator.is_valid({"items": [], "parts": [{}]})


def test_an_agent_whose_types_json_cannot_hold_is_refused_at_the_start():
    @agent
    async def odd(ctx, model: FunctionModel) -> str: ...

    with pytest.raises(InputError, match="'odd' cannot be served"):
        describe_agent("odd", odd)


def test_metrics_count_requests_and_tokens(serve):
    server = serve(lambda request: "a b c")
    usage = json.loads(server.post(CHAT, json=HELLO).headers["x-usage"])
    server.events(CHAT, HELLO)
    server.post(CHAT, json={})
    assert usage["output_tokens"] == 3
    assert server.metric("orchestra_requests_total", route="chat", status="200") == 2
    assert server.metric("orchestra_requests_total", route="chat", status="400") == 1
    assert server.metric("orchestra_tokens_total", kind="output") == 6
    assert server.metric("orchestra_request_duration_seconds_count") == 2
    assert server.metric("orchestra_time_to_first_chunk_seconds_count") == 1
    assert server.metric("orchestra_open_requests") == 0


def test_another_orchestra_generates_and_reads_through_it(serve):
    server = serve(FunctionModel(lambda request: "Hi", reader=lambda text, question: "no"))

    @agent
    async def ask(ctx, text: str) -> tuple:
        completion = await ctx.complete(Request(prompt=text))
        reading = await ctx.read(ReadRequest(text=text, questions=[Question("Is it?")]))
        return completion.text, reading.answers

    with Orchestra(f"default@{server.url}/v1") as orchestra:
        assert orchestra.run_sync(ask, "Hello").output == ("Hi", [{"yes": 0, "no": 1}])
