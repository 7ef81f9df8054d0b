"""Finds faults that a provider would reject with HTTP 400. It shares no logic with the repairs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from orchestra_agents.coding.transcripts.dialects import ANTHROPIC, CHAT, RESPONSES, recognise
from orchestra_agents.coding.transcripts.dialects.anthropic import THINKING, binds_thinking, blocks
from orchestra_agents.coding.transcripts.dialects.base import is_blank_part, is_empty, is_setting
from orchestra_agents.coding.transcripts.dialects.responses import (
    REPEATED_OUTPUT,
    is_call,
    is_output,
)
from orchestra_agents.coding.transcripts.load import split_request
from orchestra_agents.coding.transcripts.paths import Message
from orchestra_agents.coding.transcripts.tools import defined_tools, loaded_tools
from orchestra_engine.errors import InputError

_MAX_CACHE_MARKERS = 4


def check_request(request: Any, *, original: Any = None, ready: bool = False) -> list[str]:
    """Returns the faults of a message list or request body, in any of the three formats.

    Given the `original` that it was compacted from, this also checks signed thinking and reasoning
    ids. The last call may still await its result, unless `ready` says that the request is about to
    be sent.
    """
    messages, body = split_request(request)
    before, earlier_body = split_request([] if original is None else original)
    dialect = recognise([*messages, *before], body)
    if not messages:
        return ["There are no messages."]
    try:
        faults = [*_check_opening(messages), *_check_tools(messages, body)]
        if dialect is CHAT:
            return [*faults, *_check_chat(messages, before, ready)]
        if dialect is not ANTHROPIC:
            return [*faults, *_check_responses(messages, before, ready)]
        faults += [*_check_anthropic(messages, ready), *_check_cache(messages, body or {})]
        if original is not None and binds_thinking(before, earlier_body or body):
            is_same = all(
                (body or {}).get(key) == (earlier_body or {}).get(key)
                for key in ("system", "tools")
            )
            faults += _check_thinking(messages, before, is_same)
        return faults
    except KeyError as error:
        return [f"A message lacks the key {error}."]
    except (TypeError, AttributeError, InputError) as error:
        return [f"A message has the wrong shape: {error}."]


def _check_opening(messages: Sequence[Message]) -> Iterator[str]:
    roles = (RESPONSES.role(m) if "role" not in m else m["role"] for m in messages)
    if next((role for role in roles if role not in ("system", "developer")), "user") != "user":
        yield "The conversation does not begin with a user message."


def _check_tools(messages: Sequence[Message], body: Message | None) -> Iterator[str]:
    if body is None:
        return
    added = [m.get("tools") for m in messages if m.get("type") == "additional_tools"]
    lists = [list(defined_tools(tools)) for tools in (body.get("tools"), *added)]
    for defined in lists:
        for (_, name), times in Counter(entry[:2] for entry in defined).items():
            if name and times > 1:
                yield f"There are {times} tools named {name}."
    tools = [tool for defined in lists for *_, tool in defined]
    loaded = [tool for tool in tools if not tool.get("defer_loading")]
    if "messages" not in body:
        if len(loaded) < len(tools) and all(tool.get("type") != "tool_search" for tool in loaded):
            yield "There are deferred tools and no tool_search tool."
        return
    if tools and not loaded:  # with Anthropic, any tool of the caller's may be the search tool
        yield "Every tool is deferred, so there is no search tool."
    for name in sorted({*loaded_tools(list(messages))} - {name for _, name, _ in lists[0]}):
        yield f"A tool_reference names {name}, which is not among the tools."


def _has_blank(content: Any) -> bool:
    return isinstance(content, list) and (not content or any(map(is_blank_part, content)))


def _unanswered(waiting: Counter[str], where: str) -> Iterator[str]:
    for call_id in waiting.elements():
        yield f"The call {call_id} has no result {where}."
    waiting.clear()


def _answer(waiting: Counter[str], call_id: str, number: int) -> Iterator[str]:
    if waiting[call_id]:
        waiting[call_id] -= 1
    else:
        yield f"Message {number} answers {call_id}, which is not a call that awaits a result."


def _check_chat(
    messages: Sequence[Message], original: Sequence[Message], ready: bool
) -> Iterator[str]:
    """Yields the faults of Chat Completions messages.

    A nonstandard role is accepted if `original` has it, since its provider presumably knows it.
    """
    roles = ["system", "developer", "user", "assistant", "tool", "function"]
    roles += [message["role"] for message in original if CHAT.is_unknown(message)]
    waiting: Counter[str] = Counter()
    for number, message in enumerate(messages, 1):
        content, calls = message.get("content"), message.get("tool_calls")
        if message["role"] == "tool":
            yield from _answer(waiting, message["tool_call_id"], number)
            has_content = content is not None
        else:
            yield from _unanswered(waiting, f"before message {number}")
            has_other = calls or any(map(message.get, ("refusal", "audio", "function_call")))
            has_content = bool(has_other) or CHAT.is_unknown(message) or not is_empty(content)
        if (not has_content or _has_blank(content)) and not is_setting(message):
            yield f"Message {number} has empty content."
        if message["role"] not in roles:
            yield f"Message {number} has the unknown role {message['role']!r}."
        if calls == []:
            yield f"Message {number} has an empty list of tool calls."
        for call in calls or ():
            waiting[call["id"]] += 1
            if call.get("type") != "custom" and not isinstance(call["function"]["arguments"], str):
                yield f"The arguments of the call {call['id']} are not a string."
    if ready:
        yield from _unanswered(waiting, "yet")


def _check_responses(
    items: Sequence[Message], original: Sequence[Message], ready: bool
) -> Iterator[str]:
    waiting: Counter[str] = Counter()
    followers, owners = _reasoning_links(original)
    present = {item.get("id") for item in items}
    for number, item in enumerate(items, 1):
        if is_call(item):
            waiting[item["call_id"]] += 1
        elif is_output(item) and not (
            item["type"] == REPEATED_OUTPUT and waiting.get(item["call_id"]) == 0
        ):
            yield from _answer(waiting, item["call_id"], number)
        elif item.get("role") == "user":
            yield from _unanswered(waiting, f"before message {number}")
        is_message = "role" in item and item.get("type", "message") == "message"
        is_message = is_message and not is_setting(item)
        if (is_message and is_empty(item.get("content"))) or _has_blank(item.get("output")):
            yield f"Message {number} has empty content."
        elif is_message and _has_blank(item["content"]):
            yield f"Message {number} has an empty text part."
        if item.get("type") == "reasoning":
            follower = items[number] if number < len(items) else {"role": "user"}
            is_own = follower.get("role", "assistant") == "assistant" and not is_output(follower)
            expected = followers.get(item.get("id"), follower.get("id"))
            if not is_own or follower.get("id") != expected:
                yield f"Message {number} is reasoning without the item that followed it."
        elif item.get("id") in owners and owners[item["id"]] not in present:
            yield f"Message {number} keeps its id, but its reasoning {owners[item['id']]} is gone."
    last_output = max((i for i, item in enumerate(items) if is_output(item)), default=0)
    is_left_behind = any("role" in item or is_call(item) for item in items[last_output + 1 :])
    earlier = Counter(item["call_id"] for item in items[:last_output] if is_call(item))
    if ready or is_left_behind:
        yield from _unanswered(waiting if ready else waiting & earlier, "yet")


def _reasoning_links(items: Sequence[Message]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Maps each reasoning item to the id after it, and each id to the reasoning item before it."""
    followers, owners, owner = {}, {}, None
    for item, following in zip(items, [*items[1:], {}], strict=False):
        if item.get("type") == "reasoning":
            owner = item.get("id")
            if owner and following.get("id"):
                followers[owner] = following["id"]
        elif item.get("role") == "user":
            owner = None
        elif owner and item.get("id") and (is_call(item) or item.get("role") == "assistant"):
            owners[item["id"]] = owner
    return followers, owners


def _merged(messages: Sequence[Message]) -> list[tuple[int, str, list[Message]]]:
    """Merges consecutive messages of one role, as the server does, into (number, role, blocks)."""
    turns = []
    for role, group in groupby(enumerate(messages, 1), lambda pair: pair[1]["role"]):
        run = list(group)
        turns.append((run[0][0], role, [block for _, m in run for block in blocks(m)]))
    return turns


def _check_anthropic(messages: Sequence[Message], ready: bool) -> Iterator[str]:
    for number, message in enumerate(messages, 1):
        if _has_blank(blocks(message)) and not is_setting(message):
            yield f"Message {number} has empty content."
    waiting: Counter[str] = Counter()
    turns = _merged(messages)
    roles = [*(role for _, role, _ in turns), "assistant"]
    for index, (number, role, _) in enumerate(turns):
        if index and role == "system" and roles[index - 1 : index + 2 : 2] != ["user", "assistant"]:
            yield f"Message {number}, a system message, is not between the user and the assistant."
    for number, _, content in turns:
        for index, block in enumerate(content):
            if block["type"] == "tool_result":
                yield from _answer(waiting, block["tool_use_id"], number)
                if index and content[index - 1]["type"] != "tool_result":
                    yield f"Message {number} has other content ahead of a tool result."
                if _has_blank(block.get("content")):
                    yield f"Message {number} has a tool result with empty content."
        is_arriving = number == turns[-1][0] and content and content[-1]["type"] == "tool_result"
        if ready or not is_arriving:
            yield from _unanswered(waiting, f"in message {number}")
        for block in content:
            if block["type"] == "tool_use":
                waiting[block["id"]] += 1
                if not isinstance(block["input"], dict):
                    yield f"The input of the call {block['id']} is not an object."
    if ready and messages[-1]["role"] == "assistant":
        yield "The last message is the assistant's."


def _check_cache(messages: Sequence[Message], body: Message) -> Iterator[str]:
    system = blocks({"content": body.get("system")})
    content = [block for message in messages for block in blocks(message)]
    marked = [
        b for b in [body, *system, *body.get("tools", ()), *content] if b.get("cache_control")
    ]
    if len(marked) > _MAX_CACHE_MARKERS:
        yield f"There are {len(marked)} cache_control markers; {_MAX_CACHE_MARKERS} are allowed."
    if any(block.get("type") in THINKING for block in marked):
        yield "A thinking block has a cache_control marker."


def _check_thinking(
    messages: Sequence[Message], original: Sequence[Message], is_same_setup: bool
) -> Iterator[str]:
    """Yields a fault for each message whose thinking was edited, invalidated or wrongly dropped.

    A thinking block is signed over everything before it, and only the oldest may be dropped.
    """

    def spoken(turns: list[tuple[int, str, list[Message]]]) -> list[list[Message]]:
        return [
            [block | {"cache_control": None} for block in content if block["type"] not in THINKING]
            for _, _, content in turns
        ]

    def thoughts(content: list[Message]) -> list[Message]:
        return [block for block in content if block["type"] in THINKING]

    now, then = _merged(messages), _merged(original)
    pairs = zip(spoken(now), spoken(then), strict=False)
    same = next((i for i, (a, b) in enumerate(pairs) if a != b), min(len(now), len(then)))
    latest = max((i for i, turn in enumerate(now) if turn[1] == "assistant"), default=-1)
    signed = next((thoughts(turn[2]) for turn in reversed(then) if turn[1] == "assistant"), [])
    has_begun = False
    for index, (number, _, content) in enumerate(now):
        own = thoughts(content)
        is_intact = is_same_setup and index <= same and index < len(then)
        if index == latest and own:
            if own != signed:
                yield f"Message {number}, the assistant's latest, has edited thinking."
        elif own and not (is_intact and own == thoughts(then[index][2])):
            yield f"Message {number} has thinking that was signed over a different history."
        elif has_begun and not own and is_intact and thoughts(then[index][2]):
            yield f"Message {number} lost its thinking, while an earlier message kept its own."
        has_begun |= bool(own)
