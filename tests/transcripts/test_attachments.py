"""What takes room in a context, or defines a tool, without being text."""

import copy
import json

import pytest

from orchestra_agents.coding.transcripts import check_request, load_transcript
from orchestra_agents.coding.transcripts.attachments import IMAGE_TOKENS
from tests.transcripts.test_check import (
    ANSWER,
    ITEM,
    OUTPUT,
    REASONING,
    TEXT,
    THINKING,
    USE,
    USER,
    assistant,
    user,
)

BULK = "QUJD" * 2000
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BULK}}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "tides"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": [{"encrypted": BULK}]}
CITED = TEXT | {"citations": [{"encrypted_index": BULK[:8]}]}
CLICK = {"type": "computer_call", "call_id": "a", "action": {"type": "screenshot"}}
SCREEN = {"type": "computer_screenshot", "image_url": BULK}


@pytest.mark.parametrize(
    ("messages", "tokens"),
    [
        ([user(TEXT, IMAGE, IMAGE)], 2 * IMAGE_TOKENS),
        ([user({"type": "image_url", "image_url": {"url": BULK}})], IMAGE_TOKENS),
        ([user({"type": "document", "source": {"type": "text", "data": BULK}})], 2000),
        ([user({"type": "input_file", "file_data": BULK})], IMAGE_TOKENS),
        ([USER, assistant(USE), user(ANSWER | {"content": [IMAGE]})], IMAGE_TOKENS),
        ([USER, assistant(SEARCH, FOUND, CITED), USER], 2000),
        ([USER, ITEM, OUTPUT | {"output": [{"type": "input_image", "image_url": BULK}]}], 1600),
        ([USER, REASONING, {"type": "mcp_call", "id": "m", "output": BULK}, USER], 2000),
        ([USER, CLICK, {"type": "computer_call_output", "call_id": "a", "output": SCREEN}], 1600),
    ],
)
def test_an_attachment_is_counted_and_can_be_dropped(messages, tokens):
    def count(transcript):
        return sum(each.tokens for turn in transcript.turns for each in turn.attachments)

    original = copy.deepcopy(messages)
    transcript = load_transcript(messages)
    assert count(transcript) == pytest.approx(tokens, abs=30)
    pieces = [piece for turn in transcript.turns for piece in turn.messages]
    lighter = transcript.dialect.join(transcript.dialect.without_attachments(pieces))
    assert "QUJD" not in json.dumps(lighter) and count(load_transcript(lighter)) < 30
    assert check_request(lighter, original=messages) == [] and messages == original


def test_a_server_call_that_awaits_its_result_stays():
    transcript = load_transcript([USER, assistant(SEARCH, USE)])
    assert transcript.dialect.without_attachments(transcript.messages) == transcript.messages


def test_a_step_names_the_tools_that_it_loads():
    reference = {"type": "tool_reference", "tool_name": "tides"}
    found = {"type": "tool_search_tool_result", "content": {"tool_references": [reference]}}
    tools = [{"type": "namespace", "name": "sea", "tools": [{"type": "function", "name": "tides"}]}]
    search = {"type": "tool_search_call", "call_id": "a", "arguments": {}}
    for steps in (
        [assistant(USE), user(ANSWER | {"content": [reference]})],
        [assistant(SEARCH, found | {"tool_use_id": "s"})],
        [search, {"type": "tool_search_output", "call_id": "a", "tools": tools}],
    ):
        transcript = load_transcript([USER, *steps])
        [step] = transcript.steps
        assert step.loaded_tools == ["tides"]
        assert transcript.dialect.without_attachments(step.messages) == step.messages


def test_tools_added_in_the_history_belong_to_the_setup():
    items = [{"type": "additional_tools", "role": "developer", "tools": []}, USER]
    transcript = load_transcript({"input": items})
    assert [turn.role for turn in transcript.turns] == ["system", "person"]
    assert check_request({"input": items}) == []


@pytest.mark.parametrize(
    ("model", "signature", "binds"),
    [
        ("claude-opus-5-5", "s", True),
        ("alias", "s", True),
        ("alias", "", False),
        ("glm-5", "s", False),
    ],
)
def test_only_signed_thinking_is_bound_to_the_history(model, signature, binds):
    def request(output):
        step = assistant(THINKING | {"signature": signature}, USE)
        messages = [USER, step, user(ANSWER | {"content": output}), step, user(ANSWER)]
        return {"model": model, "messages": [*messages, assistant(TEXT), USER]}

    assert load_transcript(request("ok")).binds_thinking == binds
    assert bool(check_request(request("cut"), original=request("ok"))) == binds
