"""Turns a run's input and output into a session's messages, and compacts long sessions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from orchestra.runtime.approvals import Approval, as_json
from orchestra_engine.errors import InputError
from orchestra_engine.request import Message

MAX_SESSION_CHARACTERS = 256
FAILURE_NOTICE = (
    "The request that waited for an approval has failed. Part of it may have been done."
)
_LEFT_OUT = "[Earlier turns of this conversation are left out.]"


def checked_session(session: object) -> str:
    is_text = isinstance(session, str) and session.strip() and session.isprintable()
    if not is_text or len(str(session)) > MAX_SESSION_CHARACTERS:
        raise InputError(
            f"The session's id is {session!r:.60}. "
            f"Give printable text of 1 to {MAX_SESSION_CHARACTERS} characters."
        )
    return str(session)


def is_messages(value: object) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(
            "role" in item if isinstance(item, dict) else hasattr(item, "role") for item in value
        )
    )


def turn_of(input: Any) -> list[Message]:
    from orchestra_agents.forms.outputs import as_text

    if is_messages(input):
        return list(as_json(input, "A message"))
    return [{"role": "user", "content": as_text(input)}]


def reply_of(output: Any, said: str) -> str:
    """Returns an agent's output as the text of a chat reply.

    If the agent returned nothing, the reply is `said`, the text that it streamed.
    """
    from orchestra_agents.declared.escalation import Answer
    from orchestra_agents.forms.outputs import as_text

    if isinstance(output, Answer):
        # A reasoner's last message stands in for a value that its check rejected.
        messages = getattr(output, "messages", None)
        output = messages[-1]["content"] if messages else output.value
    return said if output is None else as_text(output)


def waiting_notice(approvals: Sequence[Approval]) -> str:
    names = ", ".join(dict.fromkeys(approval.name for approval in approvals))
    return f"This waits for a person's approval: {names}"


def compacted(messages: list[Message], trigger: int) -> list[Message]:
    """Compacts messages of more than `trigger` tokens to at most about two thirds of that.

    The latest turns stay as they are.

    The compactor keeps all of a person's words, so where those alone are too many, the oldest turns
    after the first are left out.
    """
    from orchestra_agents.compactor import BudgetError, compact, count_tokens

    if count_tokens(messages) <= trigger:
        return messages
    turns: list[list[Message]] = []
    for message in messages:
        if not turns or (message["role"] == "user" and message["content"] != _LEFT_OUT):
            turns.append([])
        turns[-1].append(message)
    recent: list[Message] = []
    while turns and count_tokens(turns[-1] + recent) <= trigger // 4:
        recent = turns.pop() + recent
    budget = trigger * 2 // 3 - (count_tokens(recent) if recent else 0)
    gap: list[Message] = []
    while turns:
        first = [message for message in turns[0] if not (gap and message["content"] == _LEFT_OUT)]
        older = [*first, *gap, *(message for turn in turns[1:] for message in turn)]
        try:
            return compact(older, budget, user_turns="person", recall_hint="").messages + recent
        except BudgetError:
            gap = [{"role": "user", "content": _LEFT_OUT}]
            if len(turns) == 1 or count_tokens(turns[0][:1]) > budget // 2:
                del turns[0]
            else:
                del turns[1 : 2 + len(turns) // 4]
    return gap + recent
