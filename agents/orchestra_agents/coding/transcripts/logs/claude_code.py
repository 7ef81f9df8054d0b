"""Claude Code session logs."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from orchestra_agents.coding.transcripts.dialects.anthropic import THINKING, blocks
from orchestra_agents.coding.transcripts.dialects.base import plain_text
from orchestra_agents.coding.transcripts.harness import PLAN_TAG, SKILL_TAG
from orchestra_agents.coding.transcripts.logs.building import RESUMED, THOUGHT, ancestry, harness
from orchestra_agents.coding.transcripts.paths import Message

_MESSAGE_ATTACHMENTS = ("queued_command", "invoked_skills", "plan_file_reference")


def read(records: list[Message], warnings: list[str]) -> dict[str, Any] | None:
    if not any(_is_message(r) and isinstance(r.get("message"), dict) for r in records):
        return None
    aside = sum(bool(record.get("isSidechain")) for record in records if _is_message(record))
    if 0 < aside < sum(map(_is_message, records)):
        warnings.append(f"Left out {aside} lines of sub-agents' side chains.")
        records = [record for record in records if not record.get("isSidechain")]
    thread = _thread(_parents_first(_relinked(records)))
    if any(record.get("isCompactSummary") for record in thread):
        warnings.append(RESUMED)
    messages: list[Message] = []
    responses: dict[str, Message] = {}
    for record in thread:
        if record["type"] == "attachment":
            messages += _attached(record["attachment"])
        elif record["type"] == "user":
            messages.append(_user(record, messages[-1] if messages else {}))
        elif not record.get("isApiErrorMessage"):
            # One response is spread over several lines, and results may come between them.
            key = record["message"].get("id")
            if key not in responses or not key:
                responses = {key: {"role": "assistant", "content": [], THOUGHT: ""}}
                messages.append(responses[key])
            for block in blocks(record["message"]):
                if block["type"] not in THINKING:
                    responses[key]["content"].append(block)
                elif block.get("thinking"):
                    responses[key][THOUGHT] += block["thinking"] + "\n"
    return {"system": "", "messages": [m for m in messages if THOUGHT not in m or m["content"]]}


def _is_message(record: Message) -> bool:
    return record.get("type") in ("user", "assistant")


def _user(record: Message, previous: Message) -> Message:
    content = record["message"]["content"]
    if not record.get("isMeta") or _results(record):
        return {"role": "user", "content": content}
    is_commanded = plain_text(previous.get("content")).startswith("<command-message>")
    is_skill = plain_text(content).startswith("Base directory for this skill")
    if is_commanded or is_skill or record.get("sourceToolUseID"):
        return harness(content, SKILL_TAG)
    return harness(content)


def _attached(attachment: Message) -> Iterator[Message]:
    if attachment["type"] == "invoked_skills":
        yield from (harness(skill["content"], SKILL_TAG) for skill in attachment["skills"])
    elif attachment["type"] == "plan_file_reference":
        yield harness(attachment["planContent"], PLAN_TAG)
    elif (
        attachment.get("commandMode") == "task-notification"
        or attachment.get("isMeta")
        or (attachment.get("origin") or {}).get("kind") not in (None, "human", "coordinator")
    ):
        yield harness(attachment["prompt"])
    else:  # typed while the agent was working
        yield {"role": "user", "content": attachment["prompt"]}


def _relinked(records: list[Message]) -> list[Message]:
    """Rewrites parent links to put the older records that a compaction kept back in the thread.

    The log lists their ids and does not repeat the records.
    """
    latest = {record.get("uuid") or id(record): dict(record) for record in records}
    for boundary in [record for record in latest.values() if record.get("compactMetadata")]:
        facts = boundary["compactMetadata"]
        if listed := facts.get("preservedMessages"):
            anchor, kept = listed["anchorUuid"], [key for key in listed["uuids"] if key in latest]
        elif (span := facts.get("preservedSegment")) and span["tailUuid"] in latest:
            chain = [r["uuid"] for r in ancestry(latest[span["tailUuid"]], latest, "parentUuid")]
            head = chain.index(span["headUuid"]) if span["headUuid"] in chain else len(chain)
            anchor, kept = span["anchorUuid"], chain[head:]
        else:
            continue
        if kept and anchor in latest:
            for record in latest.values():
                if record.get("parentUuid") == anchor:
                    record["parentUuid"] = kept[-1]
            for parent, child in pairwise([anchor, *kept]):
                latest[child]["parentUuid"] = parent
    return list(latest.values())


def _parents_first(records: list[Message]) -> list[Message]:
    """Returns the records in file order, except that none comes before its parent."""
    known = {record["uuid"] for record in records if record.get("uuid")}
    children: dict[Any, list[int]] = defaultdict(list)
    ready, order = list[int](), list[int]()
    for index, record in enumerate(records):
        parent = record.get("parentUuid")
        (children[parent] if parent in known else ready).append(index)
    while ready:
        order.append(heapq.heappop(ready))
        for index in children.pop(records[order[-1]].get("uuid", ""), ()):
            heapq.heappush(ready, index)
    return records if children else [records[index] for index in order]  # a cycle has no order


def _thread(records: list[Message]) -> list[Message]:
    """Returns the records of the active branch, from the latest compaction on.

    The log is a tree, because rewinding leaves abandoned branches in it.
    """
    starts = [i for i, record in enumerate(records) if record.get("subtype") == "compact_boundary"]
    starts = starts or [i for i, record in enumerate(records) if record.get("isCompactSummary")]
    records = records[max(starts, default=0) :]
    position = {id(record): index for index, record in enumerate(records)}
    by_id = {record["uuid"]: record for record in records if record.get("uuid")}
    spoken = [record for record in records if _is_message(record)]
    attached = [
        record
        for record in records
        if record.get("type") == "attachment"
        and record["attachment"].get("type") in _MESSAGE_ATTACHMENTS
    ]
    live = {id(record) for record in spoken if record.get("isCompactSummary")}
    end = len(records)
    for last in sorted([*spoken, *attached], key=lambda record: -position[id(record)]):
        if position[id(last)] < end:
            chain = ancestry(last, by_id, "parentUuid")
            live.update(map(id, chain))
            end = min(position[id(record)] for record in chain)
            if chain[0].get("parentUuid", "missing") is None:
                break  # a true root; if a parent is only missing, go on in file order
    # Parallel calls fork the tree: their lines and results hang off the branch.
    responses = {r["message"].get("id") for r in spoken if id(r) in live} - {None}
    live.update(id(r) for r in spoken if r["message"].get("id") in responses)
    calls = {
        block["id"]
        for record in spoken
        if id(record) in live
        for block in blocks(record["message"])
        if block["type"] == "tool_use"
    }
    thread = [r for r in spoken if id(r) in live or _results(r) & calls]
    thread += [record for record in attached if id(record) in live]
    return sorted(thread, key=lambda record: position[id(record)])


def _results(record: Message) -> set[str]:
    content = blocks(record["message"])
    return {block["tool_use_id"] for block in content if block["type"] == "tool_result"}
