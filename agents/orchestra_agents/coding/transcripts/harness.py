"""Parses the tags that a client puts around its own text in user-role messages."""

from __future__ import annotations

import re

HARNESS_TAG, SKILL_TAG, PLAN_TAG = "harness-message", "loaded-skill", "approved-plan"
"""Our own tags. The log readers add them, since a request has no other place to say who spoke."""
_OURS = (HARNESS_TAG, SKILL_TAG, PLAN_TAG)
_OPENING = re.compile(
    rf"\s*<({'|'.join(_OURS)}|system-reminder|local-command-std(?:out|err)|bash-std(?:out|err)"
    r"|task-notification|system_notification|subagent_notification|user_shell_command|hook_prompt)"
    r"(?: [^>\n]{0,500})?>"
)
_RELAYED = re.compile(
    r"(?:The user|The coordinator) sent (?:a new|a|the following) message"
    r"(?: while you were working)?:\s*"
)
_RELAY_ADVICE = re.compile(
    r"\n\s*\n(?:IMPORTANT: After completing|Please address this message|This is how Claude Code"
    r"|Address (?:this|the message above))[^\n]*\Z"
)


def relayed_message(reminder: str) -> str | None:
    """Returns what the person typed while the agent worked, if a reminder's text relays it."""
    lead = _RELAYED.match(reminder)
    return _RELAY_ADVICE.sub("", reminder[lead.end() :]).strip() if lead else None


def tagged_blocks(text: str) -> list[tuple[str, str]]:
    """Returns each tag with its content, or an empty list if any text lies outside such tags."""
    blocks, at, end = [], 0, len(text.rstrip())
    while at < end:
        opening = _OPENING.match(text, at)
        if opening is None:
            return []
        tag, closing = opening[1], f"</{opening[1]}>"
        stop = text.rfind(closing, at) if tag in _OURS else text.find(closing, at)
        if stop >= 0 and _RELAYED.match(text[opening.end() : stop].lstrip()):
            stop = _end_of_relayed(text, stop, closing)
        if stop < 0:
            return []
        blocks.append((tag, text[opening.end() : stop].strip()))
        at = stop + len(closing)
    return blocks


def _end_of_relayed(text: str, first: int, closing: str) -> int:
    """Returns the offset of the tag that closes a relayed message, or -1.

    The person may have typed the closing tag too. The client's own tag follows the advice that it
    appends to the message.
    """
    end = len(text.rstrip())
    tags = re.compile(re.escape(closing)).finditer(text, first)
    stops = [tag.start() for tag in tags if tag.end() == end or _OPENING.match(text, tag.end())]
    advised = (at for at in stops if _RELAY_ADVICE.search(text[max(0, at - 1000) : at].rstrip()))
    return next(advised, stops[0] if stops else -1)
