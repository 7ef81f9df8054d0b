"""What a client would get from a server directly, it gets behind the gateway."""

import json
import signal
import subprocess
import sys

import anyio
import psutil
import pytest

from tests.mcp.test_gateway import fronting, plain
from tests.server.harness import eventually

pytestmark = pytest.mark.anyio

CONSENT = {"anthropic/requiresUserInteraction": True}


def with_tools(*tools):
    server = plain("a")
    server["env"]["MORE_TOOLS"] = json.dumps(tools)
    return server


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_tool_that_needs_consent_is_listed_as_itself_and_not_reached_otherwise():
    pay = {"name": "pay", "description": "Send money.", "inputSchema": {}, "_meta": CONSENT}
    async with fronting(a=with_tools(pay)) as caller:
        await caller.until_found("send money", "a__pay")
        *_, listed = await caller.toolset.listing()
        assert (listed["name"], listed["_meta"]) == ("a__pay", CONSENT)
        for name in ("a__pay", "pay"):
            assert "consent" in await caller.text(name, {"sum": 5})
        result = await caller.toolset.call("a__pay", {"sum": 5}, caller.hear)
        assert result["content"][0]["text"] == '{"sum": 5}'


async def test_a_malformed_tool_affects_no_other_and_instructions_are_shown():
    odd = [{"name": "bare", "inputSchema": {}}, {"name": "odd", "inputSchema": 7}, {"title": "?"}]
    async with fronting(a=with_tools(*odd)) as caller:
        assert (await caller.find("draw a picture"))["instructions"] == {"a": "Draw small."}
        assert await caller.text("bare", {}) == "{}"
        assert "no tool" in await caller.text("odd")


async def test_a_servers_own_timeout_outlasts_the_gateways():
    async with fronting(timeout=0.1, a=plain("a") | {"timeout": 60_000}) as caller:
        await caller.until_found("exit", "a__die")
        assert not (await caller.call("slow")).get("isError")


async def test_a_crashed_servers_child_does_not_live_on():
    async with fronting(a=plain("a")) as caller:
        child = int(await caller.text("spawn"))
        await caller.call("die")
        await anyio.to_thread.run_sync(eventually, lambda: has_ended(child))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_gateway_that_is_ended_leaves_no_orphan(name, tmp_path):
    (file := tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"a": plain("a")}}))
    command = [sys.executable, "-c", "from orchestra.cli import main; main()", "mcp", "--gateway"]
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    call = {"name": "call_tool", "arguments": {"name": "spawn"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, file], **pipes) as gateway:
        for request in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ):
            print(json.dumps({"jsonrpc": "2.0"} | request), file=gateway.stdin, flush=True)
            reply = json.loads(gateway.stdout.readline()) if "id" in request else None
        gateway.send_signal(getattr(signal, name))
        eventually(lambda: has_ended(int(reply["result"]["content"][0]["text"])))
        gateway.wait()
