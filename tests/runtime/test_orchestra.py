import asyncio
import contextvars
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from orchestra import InputError, Orchestra, Question, ReadRequest, Request, agent
from orchestra.runtime.resources import OnceCache
from orchestra.testing import ScriptedModel, tool_call
from orchestra_engine.hub import DEFAULT_MODEL


@agent
async def ask(ctx, text: str) -> str:
    return (await ctx.complete(Request(prompt=text))).text


def test_choosing_models(monkeypatch):
    monkeypatch.delenv("ORCHESTRA_MODEL", raising=False)
    monkeypatch.delenv("ORCHESTRA_DEEP_MODEL", raising=False)
    assert Orchestra().model().name == DEFAULT_MODEL
    assert Orchestra().model("deep") is None
    monkeypatch.setenv("ORCHESTRA_MODEL", "none")
    monkeypatch.setenv("ORCHESTRA_DEEP_MODEL", "@cf/big@http://127.0.0.1:9/v1")
    assert Orchestra().model() is None
    assert Orchestra().model("deep").name == "@cf/big"
    with pytest.raises(InputError, match="NAME@URL") as caught:
        Orchestra("http://user:secret@127.0.0.1:9/v1").model()
    assert "secret" not in str(caught.value)
    with pytest.raises(InputError, match="hub id"):
        Orchestra(3)


def test_a_model_free_run_imports_nothing_heavy():
    program = """
import sys
from orchestra import Orchestra, agent

@agent
async def same(ctx, x): return x

assert Orchestra().run_sync(same, 1).output == 1
print([m for m in ("torch", "huggingface_hub", "opentelemetry.sdk", "httpx") if m in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.anyio
async def test_loading_is_a_phase_of_the_first_call_only():
    class SlowToLoad(ScriptedModel):
        async def load(self):
            await anyio.sleep(0.02)
            return await super().load()

    orchestra = Orchestra(SlowToLoad(["a", "b"]))
    assert (await orchestra.run(ask, "x")).steps.phases["load"] > 0.01
    assert (await orchestra.run(ask, "x")).steps.phases["load"] == 0


@pytest.mark.anyio
async def test_shared_loads_once_and_off_the_loop():
    threads = []

    def load():
        threads.append(threading.current_thread())
        if len(threads) == 1:
            raise OSError
        return "index"

    @agent
    async def use(ctx, _):
        return await ctx.shared("key", load)

    orchestra = Orchestra(None)
    with pytest.raises(OSError):
        await orchestra.run(use, None)
    assert (await orchestra.map(use, range(50))).output == ["index"] * 50
    assert len(threads) == 2 and threading.current_thread() not in threads


@pytest.mark.anyio
async def test_the_least_recently_used_key_is_forgotten():
    cache = OnceCache(capacity=2)
    for key in "abac":
        await cache.load(key, key.upper)
    assert (cache.get("a"), cache.get("c")) == ("A", "C")
    with pytest.raises(KeyError):
        cache.get("b")


@pytest.mark.anyio
async def test_routing():
    orchestra = Orchestra(None, encoders=False)

    @orchestra.register
    @agent
    async def billing(ctx, task: str) -> str:
        """Invoices, refunds and charges on a card."""
        return "billing"

    @orchestra.register
    @agent
    async def shipping(ctx, task: str) -> str:
        """Parcels, delivery dates and tracking numbers."""
        return "shipping"

    @agent
    async def person(ctx, task: str) -> str:
        return "person"

    result = await orchestra.route("Refund the charges on my card invoice")
    assert result.output == result.steps.attributes["route"] == "billing"
    assert (await orchestra.route("zebra", default=person)).output == "person"
    with pytest.raises(InputError, match="None of the agents"):
        await orchestra.route("zebra")
    with pytest.raises(InputError, match="registered already"):
        orchestra.register(agent(billing.function))


def test_run_sync_works_inside_a_running_loop_and_from_threads():
    user = contextvars.ContextVar("user")

    @agent
    async def whose(ctx, _):
        return user.get()

    def call(name):
        user.set(name)
        return orchestra.run_sync(whose, None).output

    async def notebook_cell():
        return call("cell")

    with Orchestra(None) as orchestra, ThreadPoolExecutor(4) as pool:
        assert asyncio.run(notebook_cell()) == "cell"
        assert list(pool.map(call, range(8))) == list(range(8))


def test_run_sync_survives_misuse():
    orchestra = Orchestra(ScriptedModel(["still here"]))

    @agent
    async def nested(ctx, _):
        orchestra.run_sync(ask, "a")

    @agent
    async def leave(ctx, _):
        sys.exit(3)

    with pytest.raises(InputError, match="inside an agent"):
        orchestra.run_sync(nested, None)
    with pytest.raises(SystemExit):
        orchestra.run_sync(leave, None)
    assert orchestra.run_sync(ask, "a").output == "still here"


def test_ctrl_c_cancels_run_sync():
    program = """
import signal, anyio
from orchestra import Orchestra, agent
signal.signal(signal.SIGINT, signal.default_int_handler)

@agent
async def wait(ctx, _):
    try:
        await anyio.sleep(0.2)
        print("waiting", flush=True)
        await anyio.sleep_forever()
    finally:
        print("cancelled")

try:
    Orchestra(None).run_sync(wait, None)
except KeyboardInterrupt:
    print("interrupted")
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=-1, text=True) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read().split() == ["cancelled", "interrupted"]


@pytest.mark.anyio
async def test_the_scripted_model():
    model = ScriptedModel(
        ["end", {"a": 1}, tool_call("find", name="x"), ValueError("scripted")],
        reader=lambda text, question: "no",
    )
    request = Request(prompt="p")
    async with Orchestra(model).context("script") as ctx:
        assert (await ctx.complete(Request(prompt="p", opening="The "))).text == "The end"
        assert (await ctx.complete(request)).text == '{"a": 1}'
        (call,) = (await ctx.complete(request)).tool_calls
        assert (call.name, call.arguments) == ("find", '{"name": "x"}')
        with pytest.raises(ValueError, match="scripted"):
            await ctx.complete(request)
        with pytest.raises(AssertionError, match="no reply for request 5"):
            await ctx.complete(request)
        assert (await ctx.capabilities()).reads
        reading = await ctx.read(ReadRequest(text="t", questions=[Question("Is it?")]))
        assert reading.answers == [{"yes": 0.0, "no": 1.0}]
    assert model.requests[0].whole


def test_on_the_real_engine_a_race_frees_the_loser(small_model):
    @agent
    async def count(ctx, max_tokens):
        return await ctx.complete(Request(prompt="1 2 3 4 5", max_tokens=max_tokens))

    @agent
    async def hedge(ctx, _):
        return await ctx.race(ctx.run(count, 4000), ctx.run(count, 2))

    with Orchestra(small_model) as orchestra:
        race = orchestra.run_sync(hedge, None)
        alone = orchestra.run_sync(count, 8)
    assert [step.status for step in race.steps.children] == ["cancelled", "ok"]
    assert race.usage.output_tokens == 2
    assert all(race.steps.phases[name] > 0 for name in ("load", "prefill"))
    assert alone.output.timings.batch_size == 1
