"""The command, through the SDK's client: a gateway on stdio, in front of the sub-agents on HTTP."""

import json
import os
import sys
from pathlib import Path

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from orchestra.tools import mcp_tools
from orchestra_agents.tool_lookup.mcp import wire_json
from tests.mcp import plain_server
from tests.mcp.test_gateway import plain
from tests.server.harness import command_server

ORCHESTRA = str(Path(sys.executable).with_name("orchestra"))


@pytest.mark.anyio
async def test_a_gateway_on_stdio_fronts_the_sub_agents_on_http(tmp_path):
    (tmp_path / "a.txt").write_text("Build 412 failed.")
    key = {"ORCHESTRA_API_KEY": "k3y"}
    with command_server(tmp_path, "mcp", "--model", "none", env=key) as http:
        url, headers = f"{http.client.url}/mcp", {"authorization": "Bearer k3y"}
        assert http.client.post(url).status_code == 401
        for stranger in ({"host": "other.invalid"}, {"origin": "http://other.invalid"}):
            assert http.client.post(url, headers=headers | stranger).status_code == 403
        servers = {"chores": {"type": "http", "url": url, "headers": headers}, "a": plain("a")}
        (file := tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
        command = StdioServerParameters(
            command=ORCHESTRA, args=["mcp", "--gateway", str(file)], env=dict(os.environ)
        )
        async with (
            stdio_client(command, sys.__stderr__) as streams,
            ClientSession(*streams) as session,
        ):
            await session.initialize()
            find, call = await mcp_tools("gateway", session)
            assert (find.own_name, call.own_name) == ("find_tools", "call_tool")
            found = await find.call({"query": "summarize a document", "k": 1})
            assert [tool["name"] for tool in found["tools"]] == ["chores__summarizer"]
            summary = await call.call({"name": "summarizer", "arguments": {"path": "a.txt"}})
            assert "Build 412 failed." in summary["summary"]
            relayed = wire_json(await session.call_tool("call_tool", {"name": "a__picture"}))
            assert plain_server.PICTURE.items() <= relayed.items()
            whole = await call.call({"name": "a__picture"})
            assert whole["structuredContent"] == plain_server.PICTURE["structuredContent"]
            assert [block["type"] for block in whole["content"]] == ["text", "image", "resource"]
    assert "Traceback" not in http.log
