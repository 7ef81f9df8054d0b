"""`orchestra serve` on a real small model, with real clients; and fuzzed by schemathesis."""

import json
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from pydantic import BaseModel, Field
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

import agents
from orchestra.testing import FunctionModel, ScriptedModel, tool_call
from tests.server.harness import CHAT, command_server, eventually, thread_server

FRANCE = {"model": "default", "messages": [{"role": "user", "content": "The capital of France?"}]}


class City(BaseModel):
    name: str = Field(max_length=20)


@pytest.fixture(scope="module")
def server(tmp_path_factory, small_model):
    with command_server(tmp_path_factory.mktemp("serve"), "serve", "--model", small_model) as run:
        yield run.client
    assert "Traceback" not in run.log


@pytest.fixture
def chat(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").chat.completions


def pydantic_model(server):
    provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key="none")
    return OpenAIChatModel("default", provider=provider)


def text_of(reply):
    return reply.choices[0].message.content


def test_whole_streamed_and_diffusing_replies_agree(chat):
    options = {**FRANCE, "max_tokens": 16}
    whole = text_of(chat.create(**options))
    streamed = [c.choices[0].delta.content or "" for c in chat.create(**options, stream=True)]
    diffusing = chat.create(**options, stream=True, extra_body={"diffusing": True})
    frames = [chunk.choices[0].delta.content for chunk in diffusing][:-1]
    assert "Paris" in whole and "".join(streamed) == frames[-1] == whole
    assert text_of(chat.create(**options, stop="Paris")) == whole.partition("Paris")[0]


def test_a_seed_repeats_a_sample(chat):
    options = {**FRANCE, "max_tokens": 8, "temperature": 2}
    first, again, other = (text_of(chat.create(**options, seed=seed)) for seed in (-1, -1, 2))
    assert first == again != other


def test_formats_and_tools_hold_by_construction(chat):
    assert chat.parse(**FRANCE, response_format=City).choices[0].message.parsed.name
    tool = openai.pydantic_function_tool(City, name="show_city")
    reply = chat.create(**FRANCE, tools=[tool], tool_choice="required")
    [call] = reply.choices[0].message.tool_calls
    assert call.function.name == "show_city" and City.model_validate_json(call.function.arguments)


def test_the_engines_refusals_are_400s(server):
    long = {"messages": [{"role": "user", "content": "word " * 9000}]}
    assert server.post(CHAT, json=long).json()["error"]["code"] == "context_length_exceeded"
    assert server.post("/v1/fim/completions", json={"prompt": "a"}).status_code == 400
    assert server.post(CHAT, json={**FRANCE, "regex": "("}).status_code == 400


def test_a_hang_up_in_mid_stream_frees_the_engine(server):
    endless = {**FRANCE, "stream": True, "regex": "[a-z ]{20000}", "max_tokens": 8000}
    with server.stream("POST", CHAT, json=endless) as response:
        next(response.iter_lines())
    run = f"/api/runs/{response.headers['x-run-id']}"
    eventually(lambda: server.get(run).json().get("status") == "cancelled")
    assert server.post(CHAT, json={**FRANCE, "max_tokens": 4}).json()["timings"]["batch_size"] == 1


@pytest.mark.anyio
async def test_pydantic_ai_gets_text_streams_and_typed_output(server):
    question, settings = "The capital of France?", {"max_tokens": 48}
    async with Agent(pydantic_model(server), model_settings=settings).run_stream(question) as run:
        assert "Paris" in await run.get_output()
    for output_type in (City, NativeOutput(City)):
        agent = Agent(pydantic_model(server), output_type=output_type, model_settings=settings)
        assert isinstance((await agent.run(question)).output, City)


@pytest.mark.anyio
async def test_pydantic_ai_runs_a_tool_loop(tmp_path):
    def double(number: int) -> int:
        return 2 * number

    model = ScriptedModel([tool_call("double", number=21), "It is 42."])
    with thread_server(tmp_path / "traces.db", model) as server:
        result = await Agent(pydantic_model(server), tools=[double]).run("Double 21.")
    assert (result.output, model.requests[1].messages[-1]["content"]) == ("It is 42.", "42")


def fuzz(server, folder, document, *options):
    # Without this, most generated bodies would stop at an unknown model's 404.
    for schema in document["components"]["schemas"].values():
        schema.get("properties", {}).pop("model", None)
    (folder / "openapi.json").write_text(json.dumps(document))
    command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", *options]
    command += [f"--url={server.url}", "--seed=1", "--phases=fuzzing", "--request-timeout=200"]
    command += ["--checks=not_a_server_error,response_schema_conformance,content_type_conformance"]
    result = subprocess.run(
        [*command, "--suppress-health-check=all"], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[:3000] + result.stdout[-5000:]


def test_schemathesis_finds_no_500_on_any_route(tmp_path):
    model = FunctionModel(lambda request: "{}", reader=lambda text, question: question.options[0])
    with thread_server(tmp_path / "traces.db", model) as server:
        fuzz(server, tmp_path, server.get("/openapi.json").json(), "--max-examples=15")
        for status in ("200", "400"):
            assert server.metric("orchestra_requests_total", status=status)


def test_schemathesis_finds_no_500_in_the_real_engine(server, tmp_path):
    """Valid bodies alone, less the fields that mostly contradict the others, so that they run."""
    document = server.get("/openapi.json").json()
    for name in ("ChatBody", "CompletionBody"):
        body = document["components"]["schemas"][name]
        for field in ("max_completion_tokens", "choices", "diffusing", "suffix", "tool_choice"):
            body["properties"].pop(field, None)
        body["properties"]["max_tokens"]["maximum"] = 2
        body["required"].append("max_tokens")

    def answered():
        return server.metric("orchestra_requests_total", route="chat", status="200")

    before, paths = answered(), "--include-path-regex=^/v1/(chat/)?completions"
    fuzz(server, tmp_path, document, paths, "--max-examples=30", "--mode=positive")
    assert answered() > before


def test_pydantic_ai_on_responses(tmp_path):
    replies = [
        tool_call("weather", city="Oslo"),
        tool_call("final_result", name="Oslo"),
        "It is cold.",
    ]
    with thread_server(tmp_path / "t.db", ScriptedModel(replies)) as server:
        provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key="none")
        agent = Agent(OpenAIResponsesModel("default", provider=provider), tools=[weather])
        first = agent.run_sync("Where is it cold?", output_type=City)
        assert first.output == City(name="Oslo")
        streamed = agent.run_stream_sync("Is it?", message_history=first.all_messages())
        assert streamed.get_output() == "It is cold."
    assert server.model.requests[1].messages[-1]["content"] == "-3 in Oslo"


@pytest.mark.anyio
async def test_the_agents_sdk_on_responses(tmp_path):
    replies = [tool_call("weather", city="Oslo"), City(name="Oslo")] * 2
    with thread_server(tmp_path / "t.db", ScriptedModel(replies)) as server:
        # Left open, the client would close itself when collected, on a later test's event loop.
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            model = agents.OpenAIResponsesModel("default", client)
            tools = [agents.function_tool(weather)]
            agent = agents.Agent(
                "a", instructions="Be brief.", model=model, tools=tools, output_type=City
            )
            whole = await agents.Runner.run(agent, "Where is it cold?")
            streamed = agents.Runner.run_streamed(agent, whole.to_input_list())
            assert [event async for event in streamed.stream_events()]
    assert whole.final_output == streamed.final_output == City(name="Oslo")
    assert server.model.requests[3].messages[-1]["content"] == "-3 in Oslo"


def weather(city: str) -> str:
    """The temperature in a city."""
    return f"-3 in {city}"
