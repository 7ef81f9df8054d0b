"""The dashboard on traces that real parts wrote: processes, an engine, a provider, a replica."""

import os
import re
import subprocess
import sys

import anyio
from playwright.sync_api import expect

from orchestra import HostedModel, Prices, Request, agent
from orchestra.server.options import ServerLimits
from orchestra.testing import FunctionModel
from tests.hosted.mock_server import MockServer, refusal, says, usage
from tests.server.harness import CHAT, HELLO

PIPELINE = """
import sys, anyio
from orchestra import Orchestra, agent

@agent
async def fetch(ctx, seconds: float) -> None:
    await anyio.sleep(seconds)

@agent
async def digest(ctx, seconds: float) -> None:
    with ctx.step("clean", characters=41):
        pass
    await ctx.map(fetch, [0, seconds])

with Orchestra(None, store=sys.argv[1] or None) as orchestra:
    orchestra.run_sync(digest, float(sys.argv[2]))
"""


def test_a_hanging_run_shows_what_it_waits_on_and_a_killed_one_is_interrupted(visit, store):
    page, _ = visit(engine=False)
    with subprocess.Popen([sys.executable, "-c", PIPELINE, store.path, "120"]) as process:
        try:
            expect(page.locator(".awaiting")).to_contain_text("Waiting on fetch, called by digest")
            for words in ("fetch running", "clean"):
                page.get_by_label("Search runs").fill(words)
                expect(page).to_have_url(re.compile(f"runs/.*{words[:5]}"))
            expect(page.locator(".lane", has_text="waited on")).to_contain_text("running")
            page.locator(".lane", has_text="clean").click()
            expect(page.locator(".step[open]")).to_contain_text("characters41")
            so_far = page.locator(".facts dd").first
            expect(so_far).not_to_have_text(so_far.inner_text())
            expect(page.locator(".step[open]")).to_contain_text("characters41")
        finally:
            process.kill()
    expect(page.locator(".run")).to_contain_text("interrupted")
    expect(page.locator(".awaiting")).to_contain_text("It had been in fetch")
    page.get_by_label("Search runs").fill("fetch killed")
    expect(page).to_have_url(re.compile("runs/.*killed"))


def test_a_live_fan_out_never_waits_on_itself(visit, store):
    async def answer(request):
        await anyio.sleep(0.4)
        return "Hi"

    @agent
    async def ask(ctx, _):
        await ctx.complete(Request(prompt="Hello"))

    @agent
    async def fan(ctx, _):
        while True:
            await ctx.map(ask, range(4))

    page, server = visit(model=answer, agents=[fan])
    with server.begin("/v1/agents/fan", None):
        expect(page.locator(".awaiting")).to_contain_text("Waiting on chat fake, called by ask")
        looks = []
        for _ in range(20):
            page.wait_for_timeout(130)
            looks.append(server.get(f"/api/runs/{store.runs()[0].id}").json()["awaited"]["name"])
    assert looks.count("chat fake") >= 19  # a look can fall between two rounds


def test_a_model_call_that_hangs_is_not_called_code(visit, store):
    async def hang(request):
        await anyio.sleep_forever()

    page, server = visit(model=FunctionModel(hang), limits=ServerLimits(run_seconds=4))
    with server.begin(CHAT, HELLO):
        for ending in ("is still open", "timed out"):
            expect(page.locator(".verdict")).to_contain_text(f"and that step {ending}")
            expect(page.locator(".verdict")).to_contain_text(
                "a model call that has given no answer"
            )
    expect(page.locator("article")).to_contain_text("leave out 1 model call")


def test_spans_from_a_replica_arrive_over_otlp(visit):
    page, server = visit(engine=False)
    exporting = os.environ | {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{server.url}/v1/traces"}
    subprocess.run([sys.executable, "-c", PIPELINE, "", "0.2"], env=exporting, check=True)
    expect(page.locator(".label .clip")).to_have_text(["digest", "clean", "fetch", "fetch"])


def test_a_real_engines_phases_and_passes_are_drawn(visit, small_model):
    page, server = visit(model=small_model)
    done = server.post(CHAT, json=HELLO | {"max_tokens": 8}).json()["usage"]
    for phase in ("prefill", "decode"):
        expect(page.locator(f".bar [data-cause={phase}]")).to_have_count(1)
    per_pass = f"Tokens per pass{done['completion_tokens'] / done['passes']:.2f}"
    expect(page.locator(".facts")).to_contain_text(per_pass)


def test_a_hosted_models_retry_and_cost_are_drawn(visit):
    provider = MockServer()
    provider.script = [
        refusal(429, "Wait", {"retry-after": "1"}),
        says("ok", counts=usage(1000, 500)),
    ]
    page, server = visit(model=HostedModel("m", provider.url, prices=Prices(input=100, output=200)))
    server.post(CHAT, json=HELLO).raise_for_status()
    provider.close()
    expect(page.locator(".bar [data-cause=retry]")).to_have_count(1)
    expect(page.locator(".bar [data-cause=model]")).to_have_count(1)
    expect(page.locator("[data-cause=denoise], [data-cause=prefill]")).to_have_count(0)
    expect(page.locator(".facts")).to_contain_text("Cost$0.20")
