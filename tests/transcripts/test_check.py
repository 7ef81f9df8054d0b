import pytest

from orchestra.compaction import check_request

USER = {"role": "user", "content": "Fix it."}
FUNCTION = {"name": "bash", "arguments": "{}"}
CALL = {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": FUNCTION}]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}

REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
ITEM = {"type": "function_call", "id": "fc_1", "call_id": "a", **FUNCTION}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}

TEXT = {"type": "text", "text": "Hi."}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
USE = {"type": "tool_use", "id": "a", "name": "bash", "input": {}}
ANSWER = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
LOADED = ANSWER | {"content": [{"type": "tool_reference", "tool_name": "tides"}]}
SYSTEM = {"role": "system", "content": "Be brief."}

TOOL, DEFERRED = {"name": "bash"}, {"name": "tides", "defer_loading": True}
NAMESPACE = {"type": "namespace", "name": "sea", "tools": [TOOL, DEFERRED]}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([], "no messages"),
        ([CALL, RESULT], "begin with a user"),
        ([USER, RESULT], "not a call that awaits"),
        ([USER, CALL, RESULT, RESULT], "not a call that awaits"),
        ([USER, CALL, USER, RESULT], "has no result"),
        ([USER, {"role": "assistant", "content": None}], "empty content"),
        ([USER, assistant(TEXT) | {"tool_calls": []}], "empty list"),
        ([USER, {"role": "tool", "content": "ok"}], "lacks the key"),
        ([USER, 7], "wrong shape"),
        ([USER, OUTPUT], "not a call that awaits"),
        ([USER, ITEM, USER], "has no result"),
        ([USER, REASONING, USER], "without the item that followed"),
        ([USER, assistant(USE), USER], "has no result"),
        ([USER, assistant(THINKING, TEXT), SYSTEM, assistant(TEXT)], "not between the user"),
        ([USER, SYSTEM, USER, assistant(USE)], "not between the user"),
        ({"messages": [USER], "tools": [{"function": TOOL}] * 2}, "2 tools named bash"),
        ({"input": [USER], "tools": [TOOL, TOOL]}, "2 tools named bash"),
        ({"input": [USER], "tools": [TOOL, DEFERRED]}, "no tool_search"),
        ({"input": [USER], "tools": [NAMESPACE]}, "no tool_search"),
        ({"messages": [USER], "tools": [DEFERRED]}, "no search tool"),
        ({"messages": [USER, assistant(USE), user(LOADED)], "tools": [TOOL]}, "names tides"),
        ([USER, assistant(USE), user(TEXT, ANSWER)], "ahead of a tool result"),
        ([USER, assistant(USE), user(ANSWER | {"content": []})], "empty content"),
        ([USER, assistant(TEXT | {"text": " "}, USE)], "empty content"),
        ([user(*[TEXT | {"cache_control": {"type": "ephemeral"}}] * 5), assistant(USE)], "5 cache"),
    ],
)
def test_each_fault_is_found(messages, fault):
    assert fault in " ".join(check_request(messages))


def test_deferred_tools_and_system_messages_in_their_places_are_no_fault():
    messages = [USER, SYSTEM, assistant(USE), user(LOADED), SYSTEM]
    assert check_request({"messages": messages, "tools": [TOOL, DEFERRED]}, ready=True) == []
    tools = [TOOL, NAMESPACE, {"type": "tool_search"}, {"type": "web_search"}]
    assert check_request({"input": [USER], "tools": tools}) == []


@pytest.mark.parametrize("call", [CALL, ITEM, assistant(USE)])
def test_a_pending_call_is_a_fault_only_in_a_request_about_to_be_sent(call):
    assert check_request([USER, call]) == []
    assert check_request([USER, call], ready=True)


def test_an_id_may_not_outlive_its_reasoning():
    original, bare = [USER, REASONING, ITEM, OUTPUT], {k: v for k, v in ITEM.items() if k != "id"}
    assert "rs_1 is gone" in check_request([USER, ITEM, OUTPUT], original=original)[0]
    assert check_request([USER, bare, OUTPUT], original=original) == []


def test_masking_a_result_invalidates_later_thinking():
    def conversation(answer, *thought):
        later = [assistant(*thought, TEXT), USER, assistant(TEXT), USER]
        return [USER, assistant(USE), user(answer), *later]

    original, masked = conversation(ANSWER, THINKING), ANSWER | {"content": "(omitted)"}
    assert check_request(original, original=original) == []
    assert "signed over" in check_request(conversation(masked, THINKING), original=original)[0]
    assert check_request(conversation(masked), original=original) == []
