"""`orchestra mcp` between real coding agents and real MCP servers, on a scripted provider."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.integration.coding_agents import CLIENTS, ROOT, Client, loopback_only
from tests.integration.scripted_provider import Call, Script, ScriptedProvider, in_order

ORCHESTRA = str(Path(sys.executable).with_name("orchestra"))


def reference_server(name, *arguments):
    installed = Path(os.environ.get("ORCHESTRA_TEST_CLIENTS") or ROOT / ".venv" / "clients")
    script = installed / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    if not script.exists():
        pytest.skip(f"the {name} server is not installed: run scripts/install_clients.sh")
    return {"command": shutil.which("node"), "args": [str(script.resolve()), *arguments]}


def add_server(client, *arguments):
    """As `ours`. Gives the options of a run that may use it."""
    arguments = ["mcp", *arguments]
    client.env |= {"MCP_TIMEOUT": "200000", "MCP_CONNECTION_NONBLOCKING": "0"}
    if client.name == "claude":
        servers = {"ours": {"command": ORCHESTRA, "args": arguments, "alwaysLoad": True}}
        return ["--mcp-config", json.dumps({"mcpServers": servers}), "--allowedTools", "mcp__ours"]
    if client.name == "codex":
        settings = {"command": ORCHESTRA, "args": arguments, "env_vars": list(client.env)}
        settings |= {"startup_timeout_sec": 200, "tool_timeout_sec": 200, "required": True}
        settings |= {"default_tools_approval_mode": "approve"}
        lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
        client.config.write_text(
            "\n".join([client.config.read_text(), "[mcp_servers.ours]", *lines])
        )
    else:
        server = {"type": "local", "command": [ORCHESTRA, *arguments], "timeout": 200_000}
        settings = json.loads(client.config.read_text()) | {"mcp": {"ours": server}}
        client.config.write_text(json.dumps(settings))
    return []


def call(client, tool, /, **arguments):
    if client == "codex":
        return Script(f"text(await tools.mcp__ours__{tool}({json.dumps(arguments)}))")
    return Call(f"mcp__ours__{tool}" if client == "claude" else f"ours_{tool}", arguments)


@pytest.mark.parametrize("name", CLIENTS)
def test_a_coding_agent_reaches_real_servers_through_the_gateway(name, tmp_path):
    (tmp_path / "notes").mkdir()
    (note := tmp_path / "notes" / "a.txt").write_text("The door code is 4711.")
    servers = {
        "files": reference_server("filesystem", str(note.parent)),
        "demo": reference_server("everything"),
    }
    (file := tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    script = in_order(
        call(name, "call_tool", name="files__read_text_file", arguments={"path": str(note)}),
        call(name, "call_tool", name="demo__get-tiny-image"),
        call(name, "find_tools", query="add two numbers to get their sum", k=2),
    )
    with loopback_only(), ScriptedProvider(script) as provider:
        client = Client(name, tmp_path, provider.url)
        finished = client.run("Use the tools.", *add_server(client, "--gateway", str(file)))
    assert finished.returncode == 0, finished.stderr
    offered, history = json.dumps(provider.turns[0].body), provider.turns[-1].text
    assert "find_tools" in offered or name == "codex"  # which defers every MCP tool
    assert "read_text_file" not in offered
    assert "door code is 4711" in history and "demo__get-sum" in history
    assert "image/png" in history or name == "opencode"  # whose scripted model takes no images


def test_a_log_is_triaged_without_passing_through_the_agent(tmp_path):
    script = in_order(call("claude", "triage", path="build.log", exit_code=2))
    with loopback_only(), ScriptedProvider(script) as provider:
        client = Client("claude", tmp_path, provider.url)
        lines = [f"compiled module_{number}.c" for number in range(3000)]
        (client.work / "build.log").write_text("\n".join([*lines, "error: the disk is full"]))
        finished = client.run("Why?", *add_server(client, "--model", "none"))
    assert finished.returncode == 0, finished.stderr
    history = provider.turns[-1].text
    assert "the disk is full" in history and history.count("compiled module_") < 30
