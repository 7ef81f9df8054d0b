"""The real Codex with `orchestra serve` as its provider, and a scripted model behind that."""

import json

import pytest

from orchestra.testing import ScriptedModel, tool_call
from tests.integration.coding_agents import Client, loopback_only
from tests.server.harness import thread_server

COMMAND = {"cmd": "echo written > note.txt; cat note.txt"}
SCRIPT = f"text(await tools.exec_command({json.dumps(COMMAND)}));"


@pytest.mark.parametrize(
    ("options", "name", "calls", "namespaced_result"),
    [
        (
            ["--model", "default"],
            "scripted",
            [tool_call("exec_command", **COMMAND), tool_call("goals__get_goal")],
            '"goal"',
        ),
        # Under the name of its own default model, Codex runs commands from JavaScript.
        (
            [],
            "gpt-6.3-astra",
            [tool_call("exec", input=SCRIPT), tool_call("collaboration__list_agents")],
            "/root",
        ),
    ],
)
def test_codex_calls_its_tools_and_finishes(tmp_path, options, name, calls, namespaced_result):
    model = ScriptedModel([*calls, "The note is written."], name=name)
    with loopback_only(), thread_server(tmp_path / "traces.db", model) as server:
        client = Client("codex", tmp_path, server.url)
        finished = client.run("Write a note.", *options, timeout=90)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.strip() == "The note is written."
    assert (client.work / "note.txt").read_text() == "written\n"
    command, namespaced = [m["content"] for m in model.requests[-1].messages if m["role"] == "tool"]
    assert "written" in command and namespaced_result in namespaced
