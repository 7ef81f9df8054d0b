import json
import os

import pytest
from jsonschema import Draft202012Validator

from orchestra import InputError, Orchestra
from orchestra.catalog import AGENT_NAMES, builtin_agents
from orchestra.mcp.folders import Folders
from orchestra.mcp.sub_agents import SubAgents

pytestmark = pytest.mark.anyio


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def toolset(root):
    orchestra = Orchestra(None, None, encoders=False)
    return SubAgents(orchestra, builtin_agents(), Folders([root]), timeout=120)


def test_each_agent_is_a_tool(toolset):
    assert [tool["name"] for tool in toolset.definitions] == list(AGENT_NAMES)
    for tool in toolset.definitions:
        Draft202012Validator.check_schema(schema := tool["inputSchema"])
        assert schema["type"] == "object" and tool["description"]
        assert ("path" in schema["properties"]) == (tool["name"] != "router")


async def test_a_path_gives_what_its_text_gives(toolset, root):
    text = "The deploy of build 412 failed. The disk was full."
    (root / "a.txt").write_text(text, encoding="utf-8-sig")
    by_text = await toolset.call("summarizer", {"text": text}, None)
    assert "412" in by_text["structuredContent"]["summary"]
    for path in ("a.txt", str(root / "a.txt")):
        assert await toolset.call("summarizer", {"path": path}, None) == by_text
    for arguments, words in [({"path": "a.txt", "text": "a"}, "one of them"), ({}, "text")]:
        refusal = await toolset.call("summarizer", arguments, None)
        assert refusal["isError"] and words in refusal["content"][0]["text"]
    (root / "v.json").write_text('{"a": 1}')
    checked = await toolset.call(
        "validator", {"value_path": "v.json", "schema": {"type": "array"}}, None
    )
    assert checked["structuredContent"]["verdict"] == "fail"


async def test_what_is_compacted_away_stays_away(toolset, root):
    call = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    log = "\n".join(f"line {number} of a long build log" for number in range(2000))
    messages = [
        {"role": "user", "content": "Fix the build."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": log},
    ]
    (root / "chat.json").write_text(json.dumps(messages))
    result = await toolset.call("compactor", {"path": "chat.json", "budget": 800}, None)
    assert "Fix the build." in (text := result["content"][0]["text"])
    assert len(text) < len(log) / 5


def test_paths_stay_under_the_folders(root, tmp_path):
    (tmp_path / "root-not.txt").write_text("private")
    (root / "link").symlink_to(tmp_path / "root-not.txt")
    (root / "up").symlink_to(tmp_path)
    (root / "loop").symlink_to(root / "loop")
    (root / "wide.txt").write_text("text", encoding="utf-16")
    os.mkfifo(root / "pipe")
    outside = [
        "../root-not.txt",
        str(tmp_path / "root-not.txt"),
        "link",
        "up/root-not.txt",
        "../no",
    ]
    cases = dict.fromkeys(outside, "outside the folders")
    cases |= {"pipe": "plain file", "no": "Cannot read", "wide.txt": "UTF-8", 5: "string"}
    for path, words in (cases | dict.fromkeys(["loop", "a\0", "."], "Check")).items():
        with pytest.raises(InputError, match=words):
            Folders([root]).read(path)
    with pytest.raises(InputError, match="outside the folders"):
        Folders([]).read(str(root / "wide.txt"))
