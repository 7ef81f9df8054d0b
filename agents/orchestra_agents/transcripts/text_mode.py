"""Tells the person's messages from what a harness sends in the user role."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

from orchestra_agents.transcripts.directives import relayed_message
from orchestra_agents.transcripts.harness import tagged_blocks
from orchestra_agents.transcripts.turns import Call, Turn

UserTurns: TypeAlias = Literal["auto", "person", "observations"]
"""Who wrote the user messages that follow an assistant's text."""

_WRAPPER = re.compile(
    r"\s*(<(returncode|output|observation|tool_response|tool_result|exception)\b|OBSERVATION:"
    r"|Observation:|EXECUTION RESULT|\[File: |\[\w+( for .*)?\] Result:|[Ee]xit ?code:? -?\d)"
)
_FENCE = re.compile(r"^[ \t]*```([\w-]*)[ \t]*\r?$", re.M)
_SHELL_FENCE = re.compile(r"|sh|bash|shell|zsh|console|\w*(command|action|tool)\w*")
_TAGGED = re.compile(
    r"<function=(?P<function>[\w.-]+)>|<(?P<tag>execute_\w+|tool_call|\w*bash\w*|command|action)>"
    r"|^Action:",
    re.M,
)
_PARAMETER = re.compile(r"<parameter=(\w+)>\n?((?:(?!</?parameter).)*)", re.S)
_SHORTENED = re.compile(r"^\[\.\.\.[^\n]{0,60}\]$", re.M)
_SPOKEN = re.compile(
    r"^(yes|yeah|ok|okay|no|nope|thanks|stop|wait|actually|great|good|now|also|but|instead)\b[ ,.!]"
    r"|^(yes|thanks|stop|wait|continue|go on|go ahead|do it)\W*$"
    r"|\b(I|I'm|we|you|please|don't|do not|never|let's|my|our)\b|[?？]$",
    re.I,
)
_TYPED_CHARACTERS = 600
"""A longer message after a command is taken for its output, however it is worded."""


def is_harness_text(text: str) -> bool:
    """Whether all of the text is a harness's own words, in its tags."""
    blocks = tagged_blocks(text)
    return bool(blocks) and not any(relayed_message(inner) for _, inner in blocks)


def command_span(said: str) -> tuple[int, int] | None:
    """Where the last shell fence, or else the last tagged action, lies in an assistant's text."""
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
    """The user turns that hold a command's output."""
    replies = [
        (asked, reply)
        for asked, reply in pairwise(turns)
        if asked.role == "agent" and reply.role == "person" and not asked.calls
    ]
    if user_turns != "auto":
        return {reply for _, reply in replies if user_turns == "observations"}
    if any(turn.calls for turn in turns):  # output has a role of its own, so the person pasted it
        return set()
    found = {r for _, r in replies if _WRAPPER.match(r.said) or _SHORTENED.search(r.said)}
    commanded = [reply for asked, reply in replies if command_span(asked.said)]
    printed = [reply for reply in commanded if reply in found or not _is_spoken(reply.said)]
    if 2 * len(printed) <= len(replies):
        return found
    # A harness that refuses a reply says so in the same long words every time.
    repeats = Counter(re.sub(r"\d+", "", reply.said) for reply in commanded)
    refusals = [
        reply
        for reply in commanded
        if len(reply.said) > 200
        and (repeats[re.sub(r"\d+", "", reply.said)] > 1 or "```" in reply.said)
    ]
    return {*found, *printed, *refusals}


def _is_spoken(text: str) -> bool:
    text = text.strip()
    if not text:  # an image alone
        return True
    first, *rest = text.splitlines()
    if len(text) > _TYPED_CHARACTERS or re.match(r"Your (command|proposed)|[^\w\"'`]", first):
        return False
    if not first.isascii() and not rest:
        return True
    is_sentence = re.fullmatch(r"[A-Za-z]+( [^\s=:]+){2,}", first) and not re.search(r"\d", first)
    return bool(_SPOKEN.search(first) or (is_sentence and not rest))
