"""Each client's log holds more than its conversation: what was undone, kept, or said aside."""

import json
import random

import pytest

from orchestra import InputError
from orchestra_agents.coding.transcripts import check_request, load_transcript
from tests.transcripts.test_logs import ITEMS, LOGS, answer, claude, text_of, typed, use

OPENING = LOGS["claude-code"]


def attachment(uuid, parent, kind, **facts):
    facts = {"type": kind, **facts}
    return {"type": "attachment", "uuid": uuid, "parentUuid": parent, "attachment": facts}


def compaction(name, **kept):
    facts = {"subtype": "compact_boundary", "compactMetadata": kept}
    summary = claude(name, f"{name}-boundary", "user", f"Summary {name}.", isCompactSummary=True)
    return [{"type": "system", "uuid": f"{name}-boundary", "parentUuid": None, **facts}, summary]


def segment(head, tail, anchor):
    return {"preservedSegment": {"headUuid": head, "tailUuid": tail, "anchorUuid": anchor}}


def said(transcript):
    return [turn.said for turn in transcript.turns if turn.said]


@pytest.mark.parametrize("prompt", ["Use tabs.", [{"type": "text", "text": "Use tabs."}]])
def test_what_is_typed_while_claude_code_works_is_the_persons(prompt):
    notice = "<task-notification>Done.</task-notification>"
    transcript = load_transcript(
        [
            *OPENING,
            attachment("x", "3", "queued_command", prompt="On a branch that was rewound."),
            attachment("4", "3", "queued_command", prompt=notice, commandMode="task-notification"),
            attachment("5", "4", "queued_command", prompt="A peer's.", origin={"kind": "peer"}),
            attachment("6", "5", "queued_command", prompt=prompt, commandMode="prompt"),
        ]
    )
    assert typed(transcript) == ["Fix it.", "Use tabs."]
    assert notice in transcript.steps[0].texts[-2].value


def test_claude_codes_lines_may_be_written_in_any_order():
    lines = [*OPENING, claude("4", "3", "user", "Go on."), claude("5", "4", "assistant", "Done.")]
    for seed in range(20):
        shuffled = random.Random(seed).sample(lines, len(lines))
        assert load_transcript(shuffled).messages == load_transcript(lines).messages


@pytest.mark.parametrize("parent", ["A", "7"])
@pytest.mark.parametrize(
    "kept",
    [segment("4", "7", "A"), {"preservedMessages": {"anchorUuid": "A", "uuids": [*"4567"]}}],
)
def test_lines_that_a_compaction_kept_follow_its_summary(kept, parent):
    transcript = load_transcript(
        [
            *OPENING,
            claude("4", "3", "user", "Also this."),
            claude("5", "4", "assistant", use("b"), "m2"),
            claude("6", "5", "user", answer("b")),
            claude("7", "6", "assistant", "Kept.", "m3"),
            *compaction("A", **kept),
            claude("8", parent, "user", "Later."),
        ]
    )
    assert said(transcript) == ["Summary A.", "Also this.", "Kept.", "Later."]
    assert [call.id for step in transcript.steps for call in step.calls] == ["b"]


def test_kept_lines_may_precede_the_summary_or_outlast_two_compactions():
    early = [*OPENING, claude("4", "3", "user", "Also this.")]
    first = [*early, *compaction("A", **segment("1", "3", "A-boundary"))]
    assert said(load_transcript(first)) == ["Fix it.", "Summary A."]
    twice = [*early, *compaction("A", **segment("4", "4", "A")), claude("5", "A", "user", "More.")]
    twice += compaction("B", **segment("4", "5", "B"))
    assert said(load_transcript(twice)) == ["Summary B.", "Also this.", "More."]


def test_a_logs_thinking_is_kept_beside_its_messages():
    thought = [{"type": "thinking", "thinking": "A cache hides it.", "signature": "s"}]
    lines = [
        claude("4", "3", "assistant", thought, "m2"),
        claude("5", "4", "assistant", "So.", "m2"),
    ]
    for to in ("chat", "anthropic", "responses"):
        transcript = load_transcript([*OPENING, *lines], to=to)
        assert transcript.thoughts == {2: "A cache hides it."}
        assert "hides" not in json.dumps(transcript.document(transcript.messages))


def codex_turn(text):
    context = ITEMS[0] | {"content": "<environment_context>/srv</environment_context>"}
    items = [ITEMS[0] | {"content": text}, context, {"role": "assistant", "content": "Done."}]
    event = {"type": "event_msg", "payload": {"type": "user_message", "message": text}}
    return [event, *({"type": "response_item", "payload": item} for item in items)]


@pytest.mark.parametrize(("turns", "left"), [(0, 3), (1, 2), (2, 1), (9, 0)])
def test_codex_forgets_the_turns_that_were_taken_back(turns, left):
    asked = ["Fix it.", "<task>Second.</task>", "Third."]
    back = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": turns}}
    log = [record for text in asked for record in codex_turn(text)]
    if turns:
        log.append({"type": "compacted", "payload": {"message": "A summary of the third."}})
    transcript = load_transcript([*log, back, *codex_turn("Instead.")])
    own = [text for text in typed(transcript) if "environment" not in text]
    assert own == [*asked[:left], "Instead."]


def entry(id, role, *parts, **info):
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"info": {"id": id, "role": role, **info}, "parts": parts}


def tool(id, **state):
    return {"type": "tool", "callID": id, "tool": "bash", "state": {"input": {}, **state}}


def test_opencode_is_read_as_its_model_sees_it():
    failed = tool("a", status="completed", output="1 failed", metadata={"exit": 2})
    added = {"type": "text", "text": "A file's text.", "synthetic": True}
    entries = [
        entry("1", "user", "Forgotten."),
        entry("2", "user", "Kept.", summary={"diffs": []}),
        entry(
            "3", "assistant", failed, {"type": "step-start"}, tool("b", status="error", error="No")
        ),
        entry("4", "user", {"type": "compaction", "tail_start_id": "2"}),
        entry("5", "assistant", "So far.", summary=True, finish="stop", parentID="4"),
        entry("6", "user", "Later.", added),
        entry("7", "assistant", tool("c", status="running")),
        entry("8", "user", "Undone."),
    ]
    transcript = load_transcript({"info": {"revert": {"messageID": "8"}}, "messages": entries})
    assert typed(transcript) == ["So far.", "Kept.", "Later."]
    first, second, pending = [call for step in transcript.steps for call in step.calls]
    assert first.output == "Exit code 2\n1 failed"
    assert second.is_error and not pending.is_answered


def test_gemini_records_rewrite_the_chat():
    response = {"id": "b", "name": "ls", "response": {"error": "No such folder"}}
    call = {"functionCall": {"id": "b", "name": "ls", "args": {}}}
    parts = [{"text": "Hm.", "thought": True}, {"text": "Looking."}, call]
    transcript = load_transcript(
        [
            {"projectHash": "p", "messages": [{"id": "0", "type": "user", "content": "Replaced."}]},
            {"$set": {"messages": LOGS["gemini"]["messages"]}},
            {"id": "3", "type": "user", "content": "Taken back."},
            {"id": "4", "type": "gemini", "content": "As you wish."},
            {"$rewindTo": "3"},
            {"id": "5", "type": "info", "content": "An update is available."},
            {"id": "6", "type": "gemini", "content": ""},
            {"id": "6", "type": "gemini", "content": parts},
            {"id": "7", "type": "user", "content": [{"functionResponse": response}]},
            {"id": "8", "type": "user", "content": "Removed."},
            {"$patch": {"updates": [{"id": "1", "content": "Patched."}], "removeIds": ["8"]}},
        ]
    )
    assert said(transcript) == ["Patched.", "Looking."]
    assert [step.calls[0].is_error for step in transcript.steps] == [False, True]
    assert transcript.warnings == []


def event(kind, id=None, **data):
    return {"type": kind, "id": id, "data": data}


def test_copilot_keeps_the_work_done_while_it_compacts():
    transcript = load_transcript(
        [
            *LOGS["copilot"],
            event("assistant.message", toolRequests=[{"toolCallId": "b", "name": "skill"}]),
            event("session.compaction_start"),
            event("user.message", content="A sub-agent's task.") | {"agentId": "helper"},
            event("skill.invoked", content="Count in cents."),
            event(
                "tool.execution_complete", toolCallId="b", success=False, error={"message": "No"}
            ),
            event("session.compaction_complete", summaryContent="So far."),
            event("user.message", "r", content="Taken back."),
            event("session.snapshot_rewind", upToEventId="r"),
        ]
    )
    [step] = transcript.steps
    assert (typed(transcript), step.calls[0].is_error) == (["So far."], True)
    assert [(d.kind, d.text) for d in step.directives] == [("skill", "Count in cents.")]
    assert check_request(transcript.messages, ready=True) == []


@pytest.mark.parametrize("records", [[{"type": "run.began", "at": 1}] * 2, [1, 2], {"kind": "x"}])
def test_an_unknown_log_is_refused(records):
    with pytest.raises(InputError, match="log"):
        load_transcript(text_of(records))
