"""Compaction for a framework that hands over a whole history before each model call.

One plug-in object serves every conversation of an agent, and no framework says which of them a
history belongs to. The `Session` recognises each conversation by its content.
"""

from __future__ import annotations

import copy
import json
import logging
import threading
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from orchestra_agents.coding.compaction.archive import RECALL_TOOL, Archive, step_text
from orchestra_agents.coding.session import MemoryStore, ModelRequest, Policy, Session
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_engine.request import Message

logger = logging.getLogger(__name__)

RECALL: dict[str, Any] = RECALL_TOOL["function"]
RECALL_RESULT = "[Orchestra puts the recalled text here when it sends this to the model.]"
"""The placeholder that the tool returns.

The real answer is made from the history that holds the call, so the tool has no state and can never
reach into another conversation.
"""

ORIGIN = "_origin"
"""The key that ties a message to the framework's own object."""


@dataclass(frozen=True)
class Edit:
    """One message to send."""

    origin: Any
    """The original message's `ORIGIN` value, or None for a message that the compactor wrote."""
    message: Message | None
    """The new message, or None if the framework's own object is sent unchanged."""


class Histories:
    def __init__(
        self, trigger: int, target: int | None, keep_thinking: bool, tokenizer: str
    ) -> None:
        self._session = Session(
            MemoryStore(),
            Policy.of(trigger, target),
            tokenizer=tokenizer,
            user_turns="person",
            keep_thinking=keep_thinking,
        )
        self._keep_thinking = keep_thinking
        self._lock = threading.Lock()
        self.compactions = 0

    def fit(self, messages: list[Message]) -> tuple[list[Message], int]:
        """Returns the messages to send, and how many of the leading ones came from a compaction."""
        messages = _with_recalled_text(messages)
        # No token is shorter than a byte, so a short history needs no tokenizer.
        if len(json.dumps(messages, default=repr)) <= self._session.policy.trigger:
            return messages, 0
        plan, _ = self._session.fit(ModelRequest.of(messages))
        if plan.failure:
            logger.warning("%s", plan.failure)
        with self._lock:
            self.compactions += plan.compaction is not None
        if plan.checkpoint is None:
            return messages, 0
        view, newer = plan.view, len(messages) - plan.checkpoint.through
        compacted = len(view) - max(newer, 0)
        return copy.deepcopy(view[:compacted]) + view[compacted:], compacted

    def edits(self, messages: list[Message]) -> list[Edit] | None:
        """Runs `fit` and returns the result as edits, or None if nothing changes.

        The messages are in the Chat Completions format, and each carries an `ORIGIN`. A compacted
        assistant message always counts as changed: its signed thinking is bound to the history that
        was removed, so it has to go too.
        """
        view, compacted = self.fit(messages)
        given = {message[ORIGIN]: message for message in messages}
        spoken = [i for i, message in enumerate(view[:compacted]) if message["role"] == "assistant"]
        without_signed_thinking = set(spoken[:-1] if self._keep_thinking else spoken)
        edits = []
        for index, message in enumerate(view):
            origin = message.get(ORIGIN)
            is_same = index not in without_signed_thinking and message == given.get(origin)
            edits.append(Edit(origin, None if is_same else message))
        return edits if compacted or any(edit.message for edit in edits) else None


def recall(step: int | None = None, query: str | None = None, offset: int = 0) -> str:
    return RECALL_RESULT


def chat_call(id: str, name: str, arguments: str) -> Message:
    """Builds a Chat Completions tool call, marked as signed by its `extra_content` key.

    Frameworks hide whether a batch of calls is signed, as Gemini's are, so all are marked.
    """
    function = {"name": name, "arguments": arguments}
    return {"id": id, "type": "function", "function": function, "extra_content": None}


def _with_recalled_text(messages: list[Message]) -> list[Message]:
    def is_placeholder(message: Message) -> bool:
        is_result = "tool_call_id" in message or "call_id" in message
        return is_result and RECALL_RESULT in (message.get("content"), message.get("output"))

    if not any(map(is_placeholder, messages)):
        return messages
    # Each call sees only the steps before it, so its answer is the same bytes at every later turn.
    earlier = Archive()
    answers: dict[str, deque[str]] = defaultdict(deque)
    for step in load_transcript(messages, user_turns="person").steps:
        for call in step.calls:
            if call.output == RECALL_RESULT:
                asked = call.arguments
                text = earlier.recall(asked.get("step"), asked.get("query"), asked.get("offset", 0))
                answers[call.id].append(text)
        earlier.steps[step.number] = step_text(step)
    filled = []
    for message in messages:
        waiting = answers[message.get("tool_call_id") or message.get("call_id") or ""]
        if waiting and is_placeholder(message):
            message = message | {"output" if "output" in message else "content": waiting.popleft()}
        filled.append(message)
    return filled
