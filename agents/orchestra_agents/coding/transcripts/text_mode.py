"""Tells the person's messages from what a harness sends in the user role."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

from orchestra_agents.coding.transcripts.harness import relayed_message, tagged_blocks
from orchestra_agents.coding.transcripts.turns import Call, Turn

UserTurns: TypeAlias = Literal["auto", "person", "observations"]
"""Who wrote the user messages that follow an assistant's text."""

_WRAPPER = re.compile(
    r"\s*(<(returncode|output|observation|tool_response|tool_result|exception)\b|OBSERVATION:"
    r"|EXECUTION RESULT|\[File: .*\(\d+ lines total\)|\[\w+( for .*)?\] Result:"
    r"|The last command <command>|Please always provide EXACTLY ONE)"
)
_PROMPT = re.compile(r"^\(Current directory: .*\)\nbash-\$\s*\Z", re.M)
"""Matches the shell prompt with which SWE-agent ends each output."""
_LABEL = re.compile(r"\s*(Observation:|[Ee]xit ?code:? -?\d)")
"""Matches a label at the start of a command's output.

A person may write one too, but not in most of their messages.
"""
_FENCE = re.compile(r"^[ \t]*```([\w-]*)[ \t]*\r?$", re.M)
_SHELL_FENCE = re.compile(r"|sh|bash|shell|zsh|console|\w*(command|action|tool)\w*")
_TAGGED = re.compile(
    r"<function=(?P<function>[\w.-]+)>|<(?P<tag>execute_\w+|tool_call|\w*bash\w*|command|action)>"
    r"|^Action:",
    re.M,
)
_PARAMETER = re.compile(r"<parameter=(\w+)>\n?((?:(?!</?parameter).)*)", re.S)
_SHORTENED = re.compile(r"^\[\.\.\.(?: lines \d+-\d+,)? recall \d+\]$", re.M)
"""Matches our compaction's marker, which identifies output even if its wrapper was cut."""


def is_harness_text(text: str) -> bool:
    """Whether all of the text is a harness's own words, in its tags."""
    blocks = tagged_blocks(text)
    return bool(blocks) and not any(relayed_message(inner) for _, inner in blocks)


def command_span(said: str) -> tuple[int, int] | None:
    """Returns the span of the command in an assistant's text, if there is one.

    That is the last fenced shell block, or else the last tagged action.
    """
    span, opener = None, None
    for fence in _FENCE.finditer(said):
        if opener is None:
            opener = fence
        elif not fence[1]:
            if _SHELL_FENCE.fullmatch(opener[1]) and (opener[1] or not said[fence.end() :].strip()):
                span = (opener.end() + 1, fence.start())
            opener = None
    if span is None and (tags := list(_TAGGED.finditer(said))):
        return tags[-1].start(), len(said)
    return span


def written_call(said: str) -> Call | None:
    span = command_span(said)
    if span is None:
        return None
    command = said[slice(*span)].strip()
    tag = _TAGGED.match(command)
    if tag and tag["function"]:
        values = {key: value.strip("\n") for key, value in _PARAMETER.findall(command)}
        return Call("", tag["function"], values)
    if tag:
        command = command[tag.end() :].partition(f"</{tag['tag']}>")[0].strip()
    return Call("", "shell", {"command": command})


def find_observations(turns: Sequence[Turn], user_turns: UserTurns) -> set[Turn]:
    """Returns the user turns that hold a command's output.

    In `auto` mode, a turn that shows no sign of a harness is taken to be the person's.
    """
    replies = [
        (asked, reply)
        for asked, reply in pairwise(turns)
        if asked.role == "agent" and reply.role == "person" and not asked.calls
    ]
    if user_turns != "auto":
        return {reply for _, reply in replies if user_turns == "observations"}
    if any(turn.calls for turn in turns):  # real output would be in tool results, not user turns
        return set()
    found = {reply for _, reply in replies if _is_wrapped(reply.said)}
    labelled = {r for asked, r in replies if _LABEL.match(r.said) and command_span(asked.said)}
    is_majority = 2 * len(found | labelled) > len(replies) > 1
    return found | labelled if is_majority else found


def _is_wrapped(text: str) -> bool:
    return bool(_WRAPPER.match(text) or _PROMPT.search(text[-1000:]) or _SHORTENED.search(text))
