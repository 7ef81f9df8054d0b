"""A hosted model against a real llama.cpp server on loopback, with real weights."""

import json
import socket
import subprocess
import sys
import time
from functools import partial
from typing import Literal

import httpx
import pytest

from orchestra import JsonSchema, ModelAgent, Orchestra, Question, ReadRequest, Request
from orchestra_engine.errors import ContextWindowError, ModelLoadError
from orchestra_engine.hosted import HostedModel, Prices
from orchestra_engine.protocols import collect

pytest.importorskip("llama_cpp.server")
pytestmark = pytest.mark.anyio

KEY = "key-of-this-test"
CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}

greedy = partial(Request, temperature=0)  # unset, it would be the server's own 0.8


@pytest.fixture(scope="module")
def url(small_model, tmp_path_factory):
    from benchmarks.peers.llama_cpp import gguf_path

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = {
        "model": gguf_path(small_model),
        "model_alias": "smol",
        "host": "127.0.0.1",
        "port": port,
        "api_key": KEY,
        "n_ctx": 512,
        "n_threads": 1,
        "n_threads_batch": 1,
        "interrupt_requests": False,
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("wb") as output:
        command = [sys.executable, "-m", "llama_cpp.server", *flags]
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        while b"Uvicorn running" not in log.read_bytes():
            assert server.poll() is None, log.read_text(errors="replace")[-2000:]
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.fixture
async def model(url):
    # After a failed stream the server drops that connection, which the next request may meet.
    model = HostedModel("smol", url, api_key=KEY, prices=Prices(input=1, output=2), retries=1)
    yield model
    await model.aclose()


async def test_streamed_text_and_usage_are_the_servers_own(model, url):
    body = {"model": "smol", "messages": CAPITAL, "max_tokens": 6, "temperature": 0}
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {KEY}"}, timeout=120) as client:
        direct = (await client.post(f"{url}/chat/completions", json=body)).json()
    chunks = [chunk async for chunk in model.stream(greedy(messages=CAPITAL, max_tokens=6))]
    whole = await collect(model.stream(greedy(messages=CAPITAL, max_tokens=6, whole=True)))
    assert len(chunks) > 3
    assert "Paris" in whole.text
    assert (
        "".join(c.text for c in chunks) == whole.text == direct["choices"][0]["message"]["content"]
    )
    read, written = direct["usage"]["prompt_tokens"], direct["usage"]["completion_tokens"]
    assert (whole.usage.input_tokens, whole.usage.output_tokens) == (read, written)
    assert whole.usage.cost == pytest.approx((read + 2 * written) / 1e6)


async def test_a_schema_is_enforced(model):
    completion = await collect(model.stream(greedy(messages=CAPITAL, format=JsonSchema(CITY))))
    assert json.loads(completion.text) == {"city": "Paris"}


async def test_a_forced_tool_call(model):
    tool = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
    choice = {"type": "function", "function": {"name": "weather"}}
    request = greedy(messages=CAPITAL, tools=[tool], tool_choice=choice)
    [call] = (await collect(model.stream(request))).tool_calls
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris"})


async def test_a_raw_prompt(model):
    request = greedy(prompt="1, 2, 3, 4,", max_tokens=3)
    assert (await collect(model.stream(request))).text == " 5,"


async def test_a_read_is_a_distribution_from_logprobs(model):
    question = Question("Is the sky blue?")
    [answer] = (
        await model.read(ReadRequest(text="The sky is blue.", questions=[question]))
    ).answers
    assert 0 < answer["no"] < answer["yes"] < 1
    assert sum(answer.values()) == pytest.approx(1)


@pytest.mark.parametrize("whole", [False, True])
async def test_a_long_prompt_is_named_as_such(model, whole):
    request = Request(messages=[{"role": "user", "content": "word " * 600}], whole=whole)
    with pytest.raises(ContextWindowError):
        await collect(model.stream(request))


async def test_name_at_url_with_the_key_from_the_environment(url, monkeypatch):
    capital = ModelAgent(
        "capital", "Name the capital.", output=Literal["Paris", "Rome"], temperature=0
    )
    async with Orchestra(f"smol@{url}", None) as orchestra:
        with pytest.raises(ModelLoadError, match="No key is set for this host"):
            await orchestra.run(capital, "France")
    monkeypatch.setenv("ORCHESTRA_API_KEYS", f"{httpx.URL(url).netloc.decode()}={KEY}")
    async with Orchestra(f"smol@{url}", None, capture_content=True) as orchestra:
        result = await orchestra.run(capital, "France")
    assert result.output == "Paris"
    assert KEY not in str([step.attributes for step in result.steps])
