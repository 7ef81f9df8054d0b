"""Claude Code session logs."""

from __future__ import annotations

from typing import Any

from orchestra_agents.transcripts.dialects.anthropic import THINKING, blocks
from orchestra_agents.transcripts.logs.building import RESUMED, ancestry, harness
from orchestra_engine.request import Message


def read(records: list[Message], warnings: list[str]) -> dict[str, Any] | None:
    spoken = [record for record in records if record.get("type") in ("user", "assistant")]
    if not any(isinstance(record.get("message"), dict) for record in spoken):
        return None
    main = [record for record in spoken if not record.get("isSidechain")]
    if 0 < len(main) < len(spoken):
        warnings.append(f"Left out {len(spoken) - len(main)} lines of sub-agents' side chains.")
    thread = _thread(records, main or spoken)
    if thread and thread[0].get("isCompactSummary"):
        warnings.append(RESUMED)
    messages: list[Message] = []
    responses: dict[str, Message] = {}
    for record in thread:
        message = record["message"]
        if record["type"] == "user":
            is_meta = record.get("isMeta") and not _results(record)
            content = message["content"]
            messages.append(harness(content) if is_meta else {"role": "user", "content": content})
        elif not record.get("isApiErrorMessage"):
            # One response is spread over several lines, and results may come between them.
            content = [block for block in blocks(message) if block["type"] not in THINKING]
            if message.get("id") in responses:
                responses[message["id"]]["content"] += content
            elif content:
                messages.append({"role": "assistant", "content": content})
                if message.get("id"):
                    responses = {message["id"]: messages[-1]}
    return {"system": "", "messages": messages}


def _thread(records: list[Message], spoken: list[Message]) -> list[Message]:
    """The live branch, from the latest compaction on. Rewinding leaves dead branches."""
    position = {id(record): index for index, record in enumerate(records)}
    by_id = {record["uuid"]: record for record in records if record.get("uuid")}
    start = max(
        (
            position[id(record)]
            for record in records
            if record.get("subtype") == "compact_boundary" or record.get("isCompactSummary")
            if record.get("isSidechain", False) == spoken[-1].get("isSidechain", False)
        ),
        default=0,
    )
    spoken = [record for record in spoken if position[id(record)] >= start]
    spoken = list({record.get("uuid") or id(record): record for record in spoken}.values())
    live: set[int] = set()
    end = len(records)
    for last in reversed(spoken):
        if position[id(last)] < end:
            chain = ancestry(last, by_id, "parentUuid")
            live.update(map(id, chain))
            end = min(position[id(record)] for record in chain)
            if chain[0].get("parentUuid", "missing") is None:
                break  # a true root; after a lost parent, file order carries on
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
    return [record for record in spoken if id(record) in live or _results(record) & calls]


def _results(record: Message) -> set[str]:
    content = blocks(record["message"])
    return {block["tool_use_id"] for block in content if block["type"] == "tool_result"}
