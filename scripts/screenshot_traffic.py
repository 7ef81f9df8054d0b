"""Made-up traffic for the dashboard's pictures, through the real runtime and proxy."""

from __future__ import annotations

import json
import os
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx

from benchmarks.peers.provider import Provider
from orchestra import Context, HostedModel, ModelAgent, Orchestra, Prices, agent
from orchestra.http.upstream import Upstream
from orchestra.proxy.serving import Proxy
from orchestra.tracing.store import TraceStore
from orchestra_agents.coding.session import Policy, PriceList

STORE = "server.db"
SAMPLE = Path(__file__).parents[1] / "examples/sample/scripted_agent.json"


def _paid_model(provider: Provider) -> HostedModel:
    prices = Prices(input=2.5, output=10)
    return HostedModel("gpt-4o", f"{provider.url}/v1", api_key="good", prices=prices)


def two_versions(folder: Path) -> None:
    """The second version of a pipeline revises each draft twice."""
    draft = ModelAgent("draft", "Answer the ticket.")

    @agent
    async def answer_ticket(ctx: Context, revisions: int) -> str:
        with ctx.step("look up the order"):
            time.sleep(0.05)
        text = "Where is my order?"
        for _ in range(1 + revisions):
            text = await ctx.run(draft, text)
        return text

    with (
        Provider(lambda message: time.sleep(random.uniform(0.2, 0.3)) or "It is sent.") as provider,
        Orchestra(_paid_model(provider), None, store=folder / STORE) as orchestra,
    ):
        orchestra.run_sync(draft, "A first call, which loads the client.")
        for revisions in [0] * 12 + [2] * 12:
            orchestra.run_sync(answer_ticket, revisions)


class _CachingProvider(BaseHTTPRequestHandler):
    """Counts four bytes as a token, and has in its cache how the last request began."""

    last = b""

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        cached = len(os.path.commonprefix([body, self.last]))  # noqa: RUF071 (bytes are meant)
        _CachingProvider.last = body
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 60}
        details = {"prompt_tokens_details": {"cached_tokens": cached // 4}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [], "usage": usage | details}).encode())

    def log_message(self, *arguments: object) -> None:
        pass


def proxied_conversation(folder: Path) -> None:
    messages = json.loads(SAMPLE.read_text())["messages"]
    with HTTPServer(("127.0.0.1", 0), _CachingProvider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        proxy = Proxy(Policy.of(5000, 2000), folder / "proxy", prices=PriceList(2.5, 1.25, 2.5, 10))
        url = proxy.listen(Upstream(f"http://127.0.0.1:{provider.server_port}"))
        with proxy.running(), httpx.Client(trust_env=False, timeout=60) as client:
            for end in (at for at, said in enumerate(messages) if said["role"] == "assistant"):
                body = {"model": "gpt-4o", "messages": messages[:end]}
                headers = {"x-session-id": "fix-the-coupon"}
                client.post(f"{url}/v1/chat/completions", json=body, headers=headers)
        provider.shutdown()
    traces = TraceStore(proxy.traces)
    TraceStore(folder / STORE).add(*filter(None, (traces.tree(run.id) for run in traces.runs())))
