"""Compaction for a framework that hands over a whole history before each model call.

One plug-in object serves every conversation of an agent, and no framework says which of them a
history belongs to. So a history finds its compactor by its own content.
"""

from __future__ import annotations

import hashlib
import json
import logging
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from orchestra_agents.compactor import RECALL_TOOL, Archive, BudgetError, RollingCompactor
from orchestra_agents.compactor.archive import step_text
from orchestra_agents.transcripts import load_transcript
from orchestra_engine.request import Message

logger = logging.getLogger(__name__)

RECALL: dict[str, Any] = RECALL_TOOL["function"]
RECALL_RESULT = "[Orchestra puts the recalled text here when it sends this to the model.]"
"""What the tool returns. The answer is made from the history that holds the call, so the tool
has no state and can never reach into another conversation."""

ORIGIN = "_origin"
"""The key that ties a message to the framework's own object."""
MAX_CONVERSATIONS = 256


@dataclass(frozen=True)
class Edit:
    """One message to send."""

    origin: Any
    """None for a message that the compactor wrote."""
    message: Message | None
    """None where the framework's own object goes out as it is."""


class Histories:
    def __init__(
        self, trigger: int, target: int | None, keep_thinking: bool, tokenizer: str
    ) -> None:
        self._new = partial(
            RollingCompactor,
            trigger=trigger,
            target=trigger * 2 // 5 if target is None else target,
            keep_thinking=keep_thinking,
            tokenizer=tokenizer,
            user_turns="person",
        )
        self._trigger = self._new().trigger  # and bad settings fail now
        self._keep_thinking = keep_thinking
        self._compactors: OrderedDict[bytes, RollingCompactor] = OrderedDict()
        self._lock = threading.Lock()
        self.compactions = 0

    def fit(self, messages: list[Message]) -> tuple[list[Message], int]:
        """What to send, and how many of those messages came out of a compaction."""
        messages = _with_recalled_text(messages)
        encoded = [json.dumps(message, default=repr).encode() for message in messages]
        if sum(map(len, encoded)) <= self._trigger:  # no token is shorter than a byte
            return messages, 0
        digests = list(_prefix_digests(encoded))
        with self._lock:
            known = next((d for d in reversed(digests) if d in self._compactors), None)
            compactor = self._compactors.pop(known) if known else self._new()
        before = compactor.compactions
        view = _fit_or_exceed(compactor, messages)
        with self._lock:
            self.compactions += compactor.compactions - before
            self._compactors[digests[-1]] = compactor
            if len(self._compactors) > MAX_CONVERSATIONS:
                self._compactors.popitem(last=False)
        return view, len(compactor.last.messages) if compactor.last else 0

    def edits(self, messages: list[Message]) -> list[Edit] | None:
        """`fit` for Chat Completions messages that carry an `ORIGIN`. None if nothing changes.

        A compacted assistant message is always an edit: its signed thinking is bound to the
        history that is gone, and has to go too.
        """
        view, compacted = self.fit(messages)
        given = {message[ORIGIN]: message for message in messages}
        spoken = [i for i, message in enumerate(view[:compacted]) if message["role"] == "assistant"]
        unbound = set(spoken[:-1] if self._keep_thinking else spoken)
        edits = []
        for index, message in enumerate(view):
            origin = message.get(ORIGIN)
            is_same = index not in unbound and message == given.get(origin)
            edits.append(Edit(origin, None if is_same else message))
        return edits if compacted or any(edit.message for edit in edits) else None


def recall(step: int | None = None, query: str | None = None, offset: int = 0) -> str:
    return RECALL_RESULT


def chat_call(id: str, name: str, arguments: str) -> Message:
    """A framework hides whether a batch of calls is signed, so each is marked as if it were."""
    function = {"name": name, "arguments": arguments}
    return {"id": id, "type": "function", "function": function, "extra_content": None}


def _fit_or_exceed(compactor: RollingCompactor, messages: list[Message]) -> list[Message]:
    """The model may well take more than the trigger, so passing it beats ending the run."""
    try:
        return list(compactor.fit_sync(messages))
    except BudgetError as error:
        logger.warning(
            "This conversation cannot be compacted below %d tokens, and the trigger is %d. "
            "Raise the trigger, or shorten the user's messages.",
            error.minimum,
            compactor.trigger,
        )
        compactor.trigger += error.minimum  # for this conversation alone
        return list(compactor.fit_sync(messages))


def _prefix_digests(encoded: list[bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for message in encoded:
        digest.update(message)
        yield digest.digest()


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
