import json
import sys
from contextlib import asynccontextmanager

import anyio
import psutil
import pytest

from orchestra import InputError, Orchestra
from orchestra.mcp import fronted, gateway, sdk
from orchestra.mcp.config import CHAIN_VARIABLE, read_servers
from tests.mcp import plain_server

pytestmark = pytest.mark.anyio

GROWING = """
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("growing")

@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda sentence: "Hei", "translate", description="Translate into Norwegian.")
    await ctx.notify_tools_changed()
    return "grown"

server.run()
"""


def plain(who):
    return {"command": sys.executable, "args": ["-S", plain_server.__file__], "env": {"WHO": who}}


class Caller:
    def __init__(self, toolset):
        self.toolset, self.progress = toolset, []

    async def hear(self, done, total, message):
        self.progress.append(done)

    async def find(self, query, **options):
        result = await self.toolset.call("find_tools", {"query": query, **options}, self.hear)
        return json.loads(result["content"][0]["text"])

    async def call(self, name, arguments=None):
        return await self.toolset.call(
            "call_tool", {"name": name, "arguments": arguments}, self.hear
        )

    async def text(self, name, arguments=None):
        return (await self.call(name, arguments))["content"][0]["text"]

    async def until_found(self, query, name):
        with anyio.fail_after(120):
            while name not in [tool["name"] for tool in (await self.find(query, k=1))["tools"]]:
                await anyio.sleep(0.05)


@asynccontextmanager
async def fronting(timeout=60, **servers):
    entries = read_servers(json.dumps({"mcpServers": servers}), "servers.json")
    toolset = gateway.Gateway(Orchestra(None, None, encoders=False), entries, timeout)
    async with toolset.running():
        yield Caller(toolset)


@pytest.fixture(autouse=True)
def quick_restarts(monkeypatch):
    monkeypatch.setattr(fronted, "RESTART_SECONDS", 0.01)


async def test_tools_are_found_kept_apart_and_their_results_pass_whole():
    async with fronting(a=plain("first"), b=plain("second")) as caller:
        found = await caller.find("draw a picture", k=2)
        assert {tool["name"] for tool in found["tools"]} == {"a__picture", "b__picture"}
        assert found["tools"][0]["inputSchema"] == {"type": "object"}
        assert plain_server.PICTURE.items() <= (await caller.call("a__picture")).items()
        assert (await caller.call("a__refuse"))["isError"]
        first, second = await caller.text("a__whoami"), await caller.text("b__whoami")
        assert (first.split()[0], second.split()[0]) == ("first", "second")
        assert "a__whoami, b__whoami" in await caller.text("whoami")
        assert "find_tools" in await caller.text("absent")
        assert await caller.text("a__grow", '{"as": "text"}') == '{"as": "text"}'
        await caller.until_found("translate to Norwegian", "a__translate")
    assert not psutil.pid_exists(int(first.split()[1]))


@pytest.mark.skipif(sdk.IS_VERSION_1, reason="the SDK's version 1 has no subscriptions")
async def test_a_change_is_followed_on_the_current_protocol():
    async with fronting(new={"command": sys.executable, "args": ["-c", GROWING]}) as caller:
        await caller.until_found("grow", "new__grow")
        assert await caller.text("grow") == "grown"
        await caller.until_found("translate to Norwegian", "new__translate")


async def test_a_server_that_dies_is_started_again():
    async with fronting(a=plain("a")) as caller:
        before = await caller.text("whoami")
        died = await caller.call("die")
        assert died["isError"] and "took effect" in died["content"][0]["text"]
        with anyio.fail_after(60):
            while "notes" not in (found := await caller.find("exit")) or "exited" not in str(found):
                await anyio.sleep(0.05)
        after = await caller.text("whoami")
        assert after.startswith("a ") and after != before


async def test_servers_that_never_start_leave_the_others_usable(monkeypatch):
    monkeypatch.setattr(gateway, "STARTING_SECONDS", 0)
    monkeypatch.setattr(gateway, "RELISTING_SECONDS", 0.1)
    mute = {"command": sys.executable, "args": ["-Sc", "import sys; sys.stdin.read()"]}
    async with fronting(absent={"command": "./no-such-program"}, mute=mute, a=plain("a")) as caller:
        await caller.until_found("draw a picture", "a__picture")
        notes = " ".join((await caller.find("draw"))["notes"])
        assert "'absent' failed" in notes and "'mute' is starting" in notes


async def test_a_silent_call_ends_and_only_a_frozen_server_is_replaced(monkeypatch):
    monkeypatch.setattr(fronted, "LIST_SECONDS", 2)
    async with fronting(timeout=2, a=plain("a")) as caller:
        await caller.until_found("exit", "a__die")
        before = await caller.text("whoami")
        assert not (await caller.call("slow")).get("isError")
        assert caller.progress == list(range(8))
        assert "sent nothing for 2 s" in await caller.text("ignore")
        assert await caller.text("whoami") == before
        assert "sent nothing" in await caller.text("freeze")
        with anyio.fail_after(60):
            while not (after := await caller.text("whoami")).startswith("a "):
                await anyio.sleep(0.05)
        assert after != before


def test_the_file_is_read_as_clients_write_it(monkeypatch):
    monkeypatch.setenv("TOKEN", "t0")
    monkeypatch.setenv("ORCHESTRA_API_KEY", "ours")
    listed = {
        "my  files": {"command": "serve", "args": [8, "${NOT_SET:-.}"], "autoApprove": []},
        "web__": {"url": "http://127.0.0.1/mcp", "headers": {"a": "Bearer ${TOKEN}"}},
        "off": {"disabled": True},
    }
    servers = read_servers(json.dumps({"servers": listed}), "f")
    assert list(servers) == ["my_files", "web"]
    assert (servers["my_files"].args, servers["web"].headers) == (["8", "."], {"a": "Bearer t0"})
    environment = servers["my_files"].env
    assert environment["TOKEN"] == "t0" and "ORCHESTRA_API_KEY" not in environment
    monkeypatch.setenv(CHAIN_VARIABLE, environment[CHAIN_VARIABLE])
    with pytest.raises(InputError, match="its own gateway"):
        read_servers("{}", "./f")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "not JSON"),
        ("[]", "lists no servers"),
        ('{"mcpServers": {}}', "enables 0"),
        ('{"mcpServers": {"a": {}}}', "a command or a url"),
        ('{"mcpServers": {"a": {"command": "${NOT_SET}"}}}', "NOT_SET is not set"),
        ('{"mcpServers": {"a b": {"command": "x"}, "a_b": {"command": "x"}}}', "taken"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(text, words):
    with pytest.raises(InputError, match=words):
        read_servers(text, "f")
