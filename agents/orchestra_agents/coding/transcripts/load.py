"""Loads a repaired transcript from a file's text or from decoded JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from orchestra_agents.coding.transcripts.convert import convert
from orchestra_agents.coding.transcripts.decoding import (
    MAX_DEPTH,
    TOO_DEEP,
    NoConversationError,
    decode,
    nests_deeper,
)
from orchestra_agents.coding.transcripts.dialects import (
    CHAT,
    DIALECTS,
    Dialect,
    DialectName,
    recognise,
)
from orchestra_agents.coding.transcripts.grouping import group_turns
from orchestra_agents.coding.transcripts.logs import CLIENTS, read_log
from orchestra_agents.coding.transcripts.logs.building import THOUGHT
from orchestra_agents.coding.transcripts.text_mode import UserTurns
from orchestra_agents.coding.transcripts.transcript import Transcript
from orchestra_engine.errors import InputError

_MODEL_KEYS = ("model", "modelID", "model_name")


def load_transcript(
    data: Any,
    *,
    to: DialectName | None = None,
    user_turns: UserTurns = "auto",
    reads_logs: bool = True,
) -> Transcript:
    """Reads a message list, a request body or an agent's log, decoded or as a file's content.

    A log is converted to Chat Completions, unless `to` names another format.
    """
    warnings: list[str] = []
    if isinstance(data, str | bytes):
        data = decode(data, warnings)
    if to is not None and to not in DIALECTS:
        raise InputError(f"The format is {to!r}. Choose from {', '.join(DIALECTS)}.")
    if user_turns not in get_args(UserTurns):
        choices = ", ".join(get_args(UserTurns))
        raise InputError(f"user_turns is {user_turns!r}. Choose from {choices}.")
    if isinstance(data, dict | list) and nests_deeper(data, MAX_DEPTH):
        raise InputError(TOO_DEEP)
    log = read_log(data, warnings) if reads_logs else None
    messages, body = split_request(data if log is None else log)
    if body is None:
        _refuse_other_records(messages)
    transcript = _group(messages, body, recognise(messages, body), user_turns, warnings)
    thoughts = [] if log is None else _take_thoughts(transcript)
    target = DIALECTS[to] if to else transcript.dialect if log is None else CHAT
    if target is not transcript.dialect:
        messages, body = convert(transcript, target, warnings)
        transcript = _group(messages, body, target, user_turns, warnings)
    if len(thoughts) == len(steps := transcript.steps):
        transcript.thoughts = {s.number: t for s, t in zip(steps, thoughts, strict=True) if t}
    named = Counter(_models(data, depth=0 if log is None else 4)).most_common(1)
    transcript.model = named[0][0] if named else ""
    return transcript


def _models(value: Any, depth: int) -> Iterator[str]:
    """Yields the model names in a log. Clients share a few keys, but nest them differently."""
    if isinstance(value, dict):
        yield from (value[key] for key in _MODEL_KEYS if isinstance(value.get(key), str))
    if depth and isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _models(inner, depth - 1)


def _take_thoughts(transcript: Transcript) -> list[str]:
    """Removes the thinking that log readers attached to the messages, and returns it by step."""
    thoughts = []
    for step in transcript.steps:
        found = [piece.pop(THOUGHT, "") for piece in step.messages]
        found += [text.value for text in step.texts if text.kind == "thinking"]
        if step.calls or any(text.kind != "thinking" for text in step.texts):
            thoughts.append("\n".join(filter(None, found)).strip())
    for message in transcript.messages:  # a piece may be a copy
        message.pop(THOUGHT, None)
    return thoughts


def split_request(data: Any) -> tuple[list[Any], dict[str, Any] | None]:
    """Returns the messages, and the request body around them if there is one."""
    if isinstance(data, list):
        return data, None
    if isinstance(data, dict):
        if "role" in data and "content" in data:  # a JSON Lines file of one message
            return [data], None
        messages = data.get("messages", data.get("input"))
        if isinstance(messages, list):
            return messages, data
        if isinstance(messages, str) and "messages" not in data:
            return [{"role": "user", "content": messages}], data
        found = f"an object with no list under 'messages' or 'input' (its keys: {[*data][:6]})"
    else:
        found = repr(data)
    raise NoConversationError(
        f"The conversation is {found[:200]}. Give a list of messages, a request body or an "
        "agent's log."
    )


def _refuse_other_records(records: list[Any]) -> None:
    """Raises `NoConversationError` if no record looks like a message, a call or a compaction.

    Responses items may be of any type, so an unknown client's log would otherwise pass for them.
    """
    objects = [record for record in records if isinstance(record, dict)]
    is_known = any({"role", "call_id"} & {*r} or r.get("type") == "compaction" for r in objects)
    if records and not is_known:
        raise NoConversationError(
            f"Message 1 has no 'role', nor has any other, and no known log begins "
            f"{repr(records[0])[:80]}. Give a list of messages, a request body, or a log of "
            f"{', '.join(CLIENTS)}."
        )


def _group(
    messages: list[Any],
    body: dict[str, Any] | None,
    dialect: Dialect,
    user_turns: UserTurns,
    warnings: list[str],
) -> Transcript:
    repairs: list[str] = []
    turns = group_turns(messages, dialect, user_turns, repairs)
    if not turns:
        raise NoConversationError(
            "The conversation has no message with any content. Give at least one."
        )
    if repairs:
        messages = dialect.join([piece for turn in turns for piece in turn.messages])
    for repair, times in Counter(repairs).items():
        warnings.append(f"Repair: {repair}{f' ({times} times)' if times > 1 else ''}.")
    return Transcript(dialect, messages, turns, body, warnings)
