"""The tags that a client puts around what it says in the user's role."""

from __future__ import annotations

import re

HARNESS_TAG, SKILL_TAG, PLAN_TAG = "harness-message", "loaded-skill", "approved-plan"
"""Ours: the log readers add them, since a request has no other place to say who spoke."""
_OURS = (HARNESS_TAG, SKILL_TAG, PLAN_TAG)
_OPENING = re.compile(
    rf"\s*<({'|'.join(_OURS)}|system-reminder|local-command-std(?:out|err)|bash-std(?:out|err)"
    r"|task-notification|system_notification|subagent_notification|user_shell_command|hook_prompt)"
    r"(?: [^>\n]{0,500})?>"
)


def tagged_blocks(text: str) -> list[tuple[str, str]]:
    """Each tag with what it holds, or nothing if any of the text stands outside such tags."""
    blocks, at, end = [], 0, len(text.rstrip())
    while at < end:
        opening = _OPENING.match(text, at)
        if opening is None:
            return []
        tag, closing = opening[1], f"</{opening[1]}>"
        stop = text.rfind(closing, at) if tag in _OURS else text.find(closing, at)
        if stop < 0:
            return []
        blocks.append((tag, text[opening.end() : stop].strip()))
        at = stop + len(closing)
    return blocks
