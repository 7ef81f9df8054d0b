"""Export to a real Phoenix. It is too large a dependency for CI, so start one and name it."""

import os
import time

import httpx
import pytest

from orchestra import Orchestra, Request, agent
from orchestra.testing import ScriptedModel

PORT = os.environ.get("ORCHESTRA_TEST_PHOENIX_PORT")


@pytest.mark.skipif(not PORT, reason="ORCHESTRA_TEST_PHOENIX_PORT names no Phoenix on loopback")
def test_phoenix_shows_a_run_as_one_tree(monkeypatch):
    url = f"http://127.0.0.1:{PORT}"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{url}/v1/traces")

    @agent
    async def ask(ctx, text):
        with ctx.tool("search"):
            pass
        return await ctx.complete(Request(messages=[{"role": "user", "content": text}]))

    with Orchestra(ScriptedModel(["Yes."])) as orchestra:
        root = orchestra.run_sync(ask, "Is it there?").steps

    for _ in range(120):
        listed = httpx.get(f"{url}/v1/projects/default/spans").json()["data"]
        spans = {s["name"]: s for s in listed if s["context"]["trace_id"] == root.trace_id}
        if len(spans) == 3:
            break
        time.sleep(0.5)
    assert {name: (span["span_kind"], span["parent_id"]) for name, span in spans.items()} == {
        "invoke_agent ask": ("AGENT", None),
        "execute_tool search": ("TOOL", root.span_id),
        "chat fake": ("LLM", root.span_id),
    }
    assert spans["chat fake"]["attributes"]["llm.token_count.prompt"] == 3
