"""The plug-ins in each real framework's loop, judged by what reaches a loopback model server."""

import json
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise
from pathlib import Path

import anyio
import pytest

from orchestra import InputError
from orchestra.compaction import check_request, count_tokens
from tests.hosted.mock_server import DONE, MockServer, Status, call_part, delta
from tests.integration.framework_loops import (
    SYSTEM,
    TASK,
    TOOLS,
    TRIGGER,
    LangChain,
    OpenAIAgents,
    PydanticAI,
    SyncLangChain,
    lookup_of,
    read_file,
)

pytestmark = pytest.mark.anyio

ROOT = Path(__file__).parents[2]
SYSTEM_TOKENS = 20
call_numbers = count()


@pytest.fixture(params=[PydanticAI, LangChain, SyncLangChain, OpenAIAgents])
def framework(request):
    return request.param


@pytest.fixture
def server():
    server = MockServer()
    yield server
    server.close()


def reply(body, answer):
    """Text, or a list of (tool, arguments), streamed or whole as the request asks."""
    text, asked = (answer, []) if isinstance(answer, str) else (None, answer)
    calls = [
        call_part(index, f"call_{next(call_numbers)}", name, json.dumps(values), type="function")
        for index, (name, values) in enumerate(asked)
    ]
    message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
    top = {"id": f"reply_{next(call_numbers)}", "created": 1, "model": "m"}
    finish = "tool_calls" if calls else "stop"
    if body.get("stream"):
        return [delta(top=top, **message), delta(finish=finish, top=top), DONE]
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return Status(200, top | {"object": "chat.completion", "choices": [choice]})


def play(server, *answers):
    server.script = [lambda body, answer=answer: reply(body, answer) for answer in answers]


def reads(files, folder="src"):
    return [[("read_file", {"path": f"{folder}/part_{n}.py"})] for n in range(files)]


def offered(body):
    return {tool["function"]["name"] for tool in body["tools"]}


@pytest.mark.parametrize("stream", [False, True])
async def test_a_long_run_is_compacted_and_can_be_recalled(framework, server, stream):
    both = [*reads(1, "lib")[0], *reads(1, "test")[0]]
    recall = [("recall", {"step": 1, "query": "197975"})]
    play(server, *reads(5), both, *reads(5, "app"), recall, "Found it.")
    compaction = framework.plugins.Compaction(TRIGGER)
    answer, kept = await framework(server.url, [read_file], compaction).run(TASK, stream=stream)

    sent = [body["messages"] for body in server.bodies]
    assert answer == "Found it."
    assert compaction.compactions >= 2
    for messages in sent:
        assert check_request(messages) == []
        assert count_tokens(messages) <= TRIGGER + SYSTEM_TOKENS
        assert [message["content"] for message in messages[:2]] == [SYSTEM, TASK]
    # A provider's cache of the prompt is lost only when a compaction fires.
    assert sum(new[: len(old)] != old for old, new in pairwise(sent)) == compaction.compactions
    assert "line 25 of src/part_0.py" not in json.dumps(sent[-2])
    assert sent[-1][-1]["content"] == "step 1: line 25 of src/part_0.py holds the value 197975"
    assert "line 25 of src/part_0.py" in repr(kept) and "omitted" not in repr(kept)


async def test_a_short_run_is_sent_as_it_would_be_without_the_plugin(framework, server):
    for compaction in (None, framework.plugins.Compaction(TRIGGER)):
        play(server, *reads(2), "Done.")
        await framework(server.url, [read_file], compaction).run(TASK)
    plain, fitted = (re.sub(r"call_\d+", "", str(server.bodies[n]["messages"])) for n in (2, 5))
    assert plain == fitted


async def test_a_stored_conversation_goes_on_with_a_new_plugin(framework, server):
    def loop():
        return framework(server.url, [read_file], framework.plugins.Compaction(TRIGGER))

    play(server, *reads(7), "Found it.", [("recall", {"query": "part_1.py 197975"})], "Yes.")
    _, kept = await loop().run(TASK)
    assert (await loop().run("Are you sure?", kept))[0] == "Yes."
    messages = server.bodies[-1]["messages"]
    assert check_request(messages) == [] and count_tokens(messages) <= TRIGGER + SYSTEM_TOKENS
    assert [m["content"] for m in messages if m["role"] == "user"] == [TASK, "Are you sure?"]
    assert messages[-1]["content"] == "step 2: line 25 of src/part_1.py holds the value 197975"


async def test_conversations_that_share_a_plugin_never_mix(framework, server):
    scripts = {
        name: [*reads(7, name), [("recall", {"query": "part_0.py 197975"})], name]
        for name in ("alice", "bruno")
    }
    server.script = [lambda body: reply(body, scripts[body["messages"][1]["content"]].pop(0))]
    loop = framework(server.url, [read_file], framework.plugins.Compaction(TRIGGER))
    async with anyio.create_task_group() as group:
        for name in scripts:
            group.start_soon(loop.run, name)
    assert len(server.bodies) == 18
    assert not any("alice" in str(body) and "bruno" in str(body) for body in server.bodies)
    assert sum(body["messages"][-1]["content"].startswith("step 1:") for body in server.bodies) == 2


async def test_one_result_larger_than_the_trigger_is_cut(framework, server):
    play(server, [("read_file", {"path": "huge.py"})], "Done.")
    await framework(server.url, [read_file], framework.plugins.Compaction(TRIGGER)).run(TASK)
    assert count_tokens(server.bodies[-1]["messages"]) <= TRIGGER + SYSTEM_TOKENS


async def test_a_task_larger_than_the_trigger_is_sent_whole(framework, server, caplog):
    play(server, *reads(3), "Done.")
    task = read_file("pasted.py")
    await framework(server.url, [read_file], framework.plugins.Compaction(500)).run(task)
    assert all(body["messages"][1]["content"] == task for body in server.bodies)
    assert "Raise the trigger" in caplog.text


@pytest.mark.parametrize("stream", [False, True])
async def test_the_closest_tools_are_shown_and_others_can_be_found(framework, server, stream):
    search = [("find_tools", {"query": "refund a payment"})]
    play(server, [("forecast", {})], search, [("refund", {})], "Done.")
    loop = framework(server.url, TOOLS, lookup=lookup_of(framework, always=["hand_over"]))
    await loop.run("What is the weather forecast?", stream=stream)
    first, second, third, _ = map(offered, server.bodies)
    assert {"forecast", "find_tools", "hand_over"} <= first == second
    assert len(first) <= 4
    assert "refund" in third and first <= third
    assert server.bodies[-1]["messages"][-1]["content"] == "refund ran"


async def test_a_follow_up_keeps_the_tools_of_the_request_before_it(framework, server):
    play(server, "Shall I?")
    loop = framework(server.url, TOOLS, lookup=lookup_of(framework))
    _, kept = await loop.run("Give me my payment back.")
    await loop.run("Yes, go ahead.", kept)
    assert "refund" in offered(server.bodies[-1])


async def test_a_few_tools_are_all_shown_with_no_search(framework, server):
    play(server, "Done.")
    await framework(server.url, TOOLS[:2], lookup=lookup_of(framework)).run("Hello")
    assert offered(server.bodies[0]) == {"forecast", "refund"}


async def test_a_found_tool_outlasts_compaction(framework, server):
    play(server, [("find_tools", {"query": "refund"})], *reads(8), [("refund", {})], "Done.")
    compaction = framework.plugins.Compaction(TRIGGER)
    loop = framework(server.url, [*TOOLS, read_file], compaction, lookup_of(framework))
    await loop.run("Read each file.")
    assert compaction.compactions
    assert {"recall", "refund", "read_file"} <= offered(server.bodies[-2])
    assert server.bodies[-1]["messages"][-1]["content"] == "refund ran"


async def test_the_default_lookup_finds_a_tool_by_meaning(server):
    play(server, "Done.")
    await PydanticAI(server.url, TOOLS, lookup=PydanticAI.plugins.ToolLookup(1)).run("Rain today?")
    assert offered(server.bodies[0]) == {"forecast", "find_tools"}


def test_wrong_settings_fail_at_once(framework):
    with pytest.raises(InputError, match="target"):
        framework.plugins.Compaction(100, 200)
    with pytest.raises(InputError, match="k is 0"):
        framework.plugins.ToolLookup(0)
    with pytest.raises(InputError, match="list of tool names"):
        framework.plugins.ToolLookup(always="refund")


@pytest.mark.parametrize("name", ["pydantic_ai", "langchain", "openai_agents"])
def test_the_example_runs_until_compaction_fires(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    with ThreadPoolExecutor(1) as pool:  # a thread has no event loop left over from other tests
        pool.submit(runpy.run_path, str(ROOT / f"examples/with_{name}.py")).result()
    *calls, answer, compactions = capsys.readouterr().out.splitlines()
    assert all(int(re.search(r"shown (\d+) tools", call)[1]) <= 5 for call in calls)
    assert answer == "None of them defines ShellQuoter."
    assert int(compactions.removeprefix("Compactions: ")) >= 1


@pytest.mark.timeout(900)  # the frameworks are large
def test_the_plugins_type_check_against_the_installed_frameworks():
    names = ("pydantic_ai", "langchain", "openai_agents")
    modules = [f"--module=orchestra.integrations.{name}" for name in names]
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", *modules]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
