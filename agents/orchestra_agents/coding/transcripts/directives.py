"""Finds what the person said or approved where a client reports it as a tool's result."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

from orchestra_agents.coding.transcripts.harness import (
    PLAN_TAG,
    SKILL_TAG,
    relayed_message,
    tagged_blocks,
)

DirectiveKind: TypeAlias = Literal["message", "answer", "refusal", "plan", "skill"]

_TOOLS: dict[str, DirectiveKind] = {
    "askuserquestion": "answer",  # Claude Code
    "requestuserinput": "answer",  # Codex
    "question": "answer",  # opencode
    "askuser": "answer",  # Gemini CLI, Copilot CLI
    "askfollowupquestion": "answer",  # Cline
    "exitplanmode": "plan",
    "skill": "skill",
    "activateskill": "skill",  # Gemini CLI
}
_REFUSED = re.compile(
    r"(?:\[The tool reported an error\.\]\n|<tool_use_error>|Error: |\[Operation Cancelled\] )*"
    r"(?:The user (?:doesn't want to|rejected|denied|declined)|Permission for this tool use was "
    r"denied|Plan (?:rejected|not approved)|(?=Action rejected:))"
)
_REASON = re.compile(r"(?:user said|feedback|reason for the rejection|Action rejected):\s*", re.I)
_APPROVED = re.compile(r"(?:The )?(?:User has approved|User approved|Plan approved)", re.I)
_PLAN_HEADING = re.compile(r"^## Approved Plan[^\n]*\n", re.M)
_REMINDER = re.compile(r"^<system-reminder>", re.M)
_LAST_REMINDERS = 20
"""How many of the last reminder tags to try. A client appends few, but output can hold many."""


def find_directives(
    text: str, tool: str, arguments: Mapping[str, Any], is_error: bool
) -> Iterator[tuple[DirectiveKind, str]]:
    """Yields the kind and text of each directive in one text of a result.

    `tool` is empty if the text is the client's own message and not a tool's result.
    """
    if not tool:
        for tag, inner in tagged_blocks(text):
            if tag in (SKILL_TAG, PLAN_TAG):
                yield "skill" if tag == SKILL_TAG else "plan", inner
    own, reminders = _split_reminders(text)
    if tool and own and (found := _result_directive(own, tool, arguments, is_error)):
        yield found
    for reminder in reminders:
        if typed := relayed_message(reminder):
            yield "message", typed


def _split_reminders(text: str) -> tuple[str, list[str]]:
    """Splits the tool's output from the reminders that follow it.

    A tag inside the output is no reminder.
    """
    if text.rstrip().endswith("</system-reminder>"):
        for opening in list(_REMINDER.finditer(text))[-_LAST_REMINDERS:]:
            if blocks := tagged_blocks(text[opening.start() :]):
                return text[: opening.start()].strip(), [inner for _, inner in blocks]
    return text.strip(), []


def _result_directive(
    text: str, tool: str, arguments: Mapping[str, Any], is_error: bool
) -> tuple[DirectiveKind, str] | None:
    if _REFUSED.match(text):
        reason = _REASON.search(text)
        return ("refusal", text[reason.end() :]) if reason and text[reason.end() :] else None
    kind = _TOOLS.get(tool.rpartition("__")[2].replace("_", "").lower())
    if kind == "answer" and not is_error:
        unquoted = [question for question in _questions(arguments) if question not in text]
        return kind, "\n".join([*unquoted, text])
    if kind == "plan" and _APPROVED.match(text):
        if heading := _PLAN_HEADING.search(text):  # the person may have edited it
            return kind, text[heading.end() :].strip()
        return kind, str(arguments.get("plan") or text)
    if kind == "skill" and not is_error and "\n" in text:  # one line only announces the skill
        return kind, text
    return None


def _questions(arguments: Mapping[str, Any]) -> list[str]:
    asked = arguments.get("questions")
    entries = asked if isinstance(asked, list) else [arguments]
    return [str(e["question"]) for e in entries if isinstance(e, Mapping) and e.get("question")]
