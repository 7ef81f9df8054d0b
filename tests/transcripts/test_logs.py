import json

import pytest

from orchestra import InputError
from orchestra.compaction import check_request
from orchestra_agents.coding.transcripts import load_transcript

ARGUMENTS = {"command": "ls"}
FUNCTION = {"name": "bash", "arguments": json.dumps(ARGUMENTS)}
CHAT_CALL = {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "function": FUNCTION}]}
USER = {"role": "user", "content": "Fix it."}
ITEMS = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Fix it."}]},
    {"type": "function_call", "call_id": "a", **FUNCTION},
    {"type": "function_call_output", "call_id": "a", "output": "a.py"},
]


def claude(uuid, parent, role, content, response=None, **flags):
    message = {"role": role, "content": content} | ({"id": response} if response else {})
    return {"type": role, "uuid": uuid, "parentUuid": parent, "message": message, **flags}


def use(id):
    return [{"type": "tool_use", "id": id, "name": "bash", "input": ARGUMENTS}]


def answer(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": "a.py"}]


LOGS = {
    "claude-code": [
        {"type": "summary", "summary": "A title"},
        claude("1", None, "user", "Fix it."),
        claude("2", "1", "assistant", use("a"), "m1"),
        claude("3", "2", "user", answer("a")),
    ],
    "codex": [
        {"type": "session_meta", "payload": {}},
        {"type": "event_msg", "payload": {"type": "user_message", "message": "Fix it."}},
        *({"type": "response_item", "payload": item} for item in ITEMS),
    ],
    "opencode": {
        "info": {"id": "s"},
        "messages": [
            {"info": {"id": "1", "role": "user"}, "parts": [{"type": "text", "text": "Fix it."}]},
            {
                "info": {"id": "2", "role": "assistant"},
                "parts": [
                    {
                        "type": "tool",
                        "callID": "a",
                        "tool": "bash",
                        "state": {"status": "completed", "input": ARGUMENTS, "output": "a.py"},
                    }
                ],
            },
        ],
    },
    "gemini": {
        "projectHash": "p",
        "messages": [
            {"id": "1", "type": "user", "content": [{"text": "Fix it."}]},
            {
                "id": "2",
                "type": "gemini",
                "toolCalls": [
                    {
                        "id": "a",
                        "name": "bash",
                        "args": ARGUMENTS,
                        "result": [{"functionResponse": {"response": {"output": "a.py"}}}],
                    }
                ],
            },
        ],
    },
    "copilot": [
        {"type": "user.message", "data": {"content": "Fix it."}},
        {"type": "assistant.message", "data": {"toolRequests": [{"toolCallId": "a", **FUNCTION}]}},
        {
            "type": "tool.execution_complete",
            "data": {"toolCallId": "a", "result": {"content": "a.py"}},
        },
    ],
    "responses-run": {
        "responses_create_params": {"input": ITEMS[:1]},
        "response": {"output": ITEMS[1:]},
    },
    "swe-agent": {
        "history": [
            USER | {"content": "A demonstration.", "is_demo": True},
            USER,
            CHAT_CALL,
            {"role": "tool", "tool_call_ids": ["a"], "content": "a.py"},
        ]
    },
    "mini-swe-agent": {
        "trajectory_format": "mini-swe-agent-1.1",
        "messages": [
            USER,
            {"role": "assistant", "content": "```bash\nls\n```", "extra": {}},
            {"role": "user", "content": "<returncode>0</returncode>\na.py"},
            {"role": "exit", "content": ""},
        ],
    },
    "openhands-sdk": [
        {"kind": "MessageEvent", "llm_message": USER},
        {"kind": "ActionEvent", "tool_call_id": "a", "tool_call": FUNCTION, "llm_response_id": "r"},
        {"kind": "ObservationEvent", "tool_call_id": "a", "observation": {"content": "a.py"}},
    ],
    "openhands-older": [
        {"id": 0, "source": "user", "action": "message", "args": {"content": "Fix it."}},
        {"id": 1, "source": "agent", "action": "run", "args": ARGUMENTS},
        {"id": 2, "source": "agent", "observation": "run", "cause": 1, "content": "a.py"},
    ],
    "pi": [
        {"type": "message", "message": message}
        for message in (
            USER,
            {
                "role": "assistant",
                "content": [
                    {"type": "toolCall", "id": "a", "name": "bash", "arguments": ARGUMENTS}
                ],
            },
            {"role": "toolResult", "toolCallId": "a", "content": "a.py"},
        )
    ],
    "trae": {
        "llm_interactions": [
            {"input_messages": [USER], "response": {"tool_calls": [{"call_id": "a", **FUNCTION}]}},
            {
                "input_messages": [{"tool_result": {"call_id": "a", "result": "a.py"}}],
                "response": {},
            },
        ]
    },
    "atif": {
        "schema_version": "ATIF-v1.8",
        "steps": [
            {"source": "user", "message": "Fix it."},
            {
                "source": "agent",
                "tool_calls": [
                    {"tool_call_id": "a", "function_name": "bash", "arguments": ARGUMENTS}
                ],
                "observation": {"results": [{"content": "a.py"}]},
            },
        ],
    },
}


def text_of(log):
    return "\n".join(map(json.dumps, log)) if isinstance(log, list) else json.dumps(log)


def typed(transcript):
    return [turn.said for turn in transcript.turns if turn.role == "person"]


@pytest.mark.parametrize("name", LOGS)
def test_each_log_is_recognised_by_its_content(name):
    transcript = load_transcript(text_of(LOGS[name]))
    [[call]] = [step.calls for step in transcript.steps]
    assert (typed(transcript), call.arguments) == (["Fix it."], ARGUMENTS)
    assert call.output.endswith("a.py")
    assert load_transcript(text_of(LOGS[name]).encode()).messages == transcript.messages
    assert transcript.dialect.name == "chat"
    assert check_request(transcript.messages, ready=True) == []


def without_one_key(value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield {k: v for k, v in value.items() if k != key}
            yield from (value | {key: lesser} for lesser in without_one_key(item))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from (
                [*value[:index], less, *value[index + 1 :]] for less in without_one_key(item)
            )


@pytest.mark.parametrize("name", LOGS)
def test_a_missing_key_gives_a_valid_result_or_a_message(name):
    for log in without_one_key(LOGS[name]):
        try:
            transcript = load_transcript(text_of(log))
        except InputError as error:
            assert "\n" not in str(error)
        else:
            assert check_request(transcript.messages) == []


def test_claude_code_follows_the_main_thread():
    transcript = load_transcript(
        [
            claude("1", None, "user", "Fix it."),
            claude("x", "1", "assistant", "An answer that was rewound.", "m0"),
            claude("2", "1", "assistant", use("a"), "m1"),
            claude("s", None, "user", "A sub-agent's task.", isSidechain=True),
            claude("3", "2", "assistant", use("b"), "m1"),
            claude("4", "2", "user", answer("a")),
            claude("5", "3", "user", answer("b")),
            claude("6", "5", "user", "A reminder.", isMeta=True),
        ]
    )
    assert typed(transcript) == ["Fix it."]
    assert [[call.output for call in step.calls] for step in transcript.steps] == [["a.py"] * 2]
    assert "rewound" not in json.dumps(transcript.messages)
    assert "side chains" in transcript.warnings[0]


@pytest.mark.parametrize(
    ("name", "records"),
    [
        (
            "claude-code",
            [
                {"type": "system", "subtype": "compact_boundary", "uuid": "4", "parentUuid": None},
                claude("5", "4", "user", "So far.", isCompactSummary=True),
            ],
        ),
        ("codex", [{"type": "compacted", "payload": {"message": "So far."}}]),
        ("pi", [{"type": "compaction", "summary": "So far.", "firstKeptEntryIndex": 3}]),
        ("openhands-sdk", [{"kind": "Condensation", "summary": "So far."}]),
    ],
)
def test_a_log_is_read_from_its_latest_compaction(name, records):
    transcript = load_transcript(text_of(LOGS[name] + records))
    assert (typed(transcript)[-1], transcript.steps) == ("So far.", [])
    assert "earlier compaction" in transcript.warnings[0]
