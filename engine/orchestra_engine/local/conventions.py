"""How a model expects to be shown tools, a schema, and a gap to fill.

Each convention is read off the model's template and vocabulary, so a fine-tune has its parent's.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from orchestra_engine.errors import InputError
from orchestra_engine.local.chat import Chat, Markup, text_of
from orchestra_engine.request import JsonSchema, Message, Request

TOOL_TAGS = ("<tool_call>", "</tool_call>")
GAP_TAGS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
GAP_ENDS = ("<|fim_pad|>", "<|filename|>", "<|file_sep|>", "<|endoftext|>", *GAP_TAGS)
PLAIN_TOOLS = """You can call these tools:
{text}
To call a tool, reply only with JSON: {{"name": "<tool>", "arguments": {{<values>}}}}
Call a tool whenever one fits the request. Otherwise, and after a tool's result, answer in words."""
PLAIN_SCHEMA = "Answer in JSON that follows this schema:\n{text}"
TAGGED_SCHEMA = (  # the wording that Granite was trained on
    "You are a helpful assistant that answers in JSON. Here's the json schema you must adhere to:"
    "\n<schema>\n{text}\n</schema>\n"
)
SCHEMA_SHARE = 0.25
"""A schema that would take more of the window than this is enforced without being shown."""


def supports_tools(chat: Chat) -> bool:
    """Whether the template writes tools itself, in the tagged JSON form that we can follow."""
    source = chat.source
    return TOOL_TAGS[0] in source and "<function=" not in source and "xml_tools" not in source


def supports_fim(chat: Chat) -> bool:
    return len(_tokens(chat, GAP_TAGS)) == len(GAP_TAGS)


def encode_fim(chat: Chat, before: str, after: str) -> tuple[list[int], frozenset[int]]:
    """Returns a causal model's fill-in-the-middle prompt, and the tokens that end the middle."""
    prefix, suffix, middle = _tokens(chat, GAP_TAGS)
    prompt = [prefix, *chat.encode(before), suffix, *chat.encode(after), middle]
    return prompt, frozenset(_tokens(chat, GAP_ENDS))


def encode_conversation(chat: Chat, request: Request, window: int) -> list[int]:
    tools = () if request.tool_choice == "none" else request.tools
    messages = [_with_parsed_calls(message) for message in request.messages]
    notes = []
    if not supports_tools(chat):
        messages = [_as_plain_turn(message) for message in messages]
        if tools:
            listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
            notes.append(chat.markup(PLAIN_TOOLS, text=listed))
        tools = ()
    form = request.format
    if isinstance(form, JsonSchema) and form.shown and not _is_quoted(form.schema, messages):
        schema = json.dumps(form.schema, ensure_ascii=False)
        if len(chat.encode(schema)) <= SCHEMA_SHARE * window:
            tagged = _tokens(chat, ["<schema>"])
            notes.append(chat.markup(TAGGED_SCHEMA if tagged else PLAIN_SCHEMA, text=schema))
    if notes:
        if messages[0]["role"] == "system":
            notes.insert(0, chat.markup("{text}", text=messages.pop(0)["content"]))
        messages.insert(0, {"role": "system", "content": Markup("\n\n".join(notes))})
    return chat.encode_messages(messages, tools)


def _tokens(chat: Chat, tags: Iterable[str]) -> list[int]:
    """The token ids of those tags that the vocabulary has."""
    return [token for token in map(chat.tokenizer.token_to_id, tags) if token is not None]


def _is_quoted(schema: Mapping[str, Any], messages: list[Message]) -> bool:
    said = "\n".join(message["content"] for message in messages if message["role"] != "assistant")
    keys = schema.get("properties")
    return bool(keys) and all(json.dumps(key, ensure_ascii=False) in said for key in keys or ())


def _with_parsed_calls(message: Message) -> Message:
    plain = {"content": text_of(message), "role": message["role"].replace("developer", "system")}
    try:
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [{"name": f["name"], "arguments": _parsed(f.get("arguments"))} for f in functions]
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"A message's tool_calls are {message['tool_calls']!r:.80}. Give each a function with "
            "a name and arguments."
        ) from error
    return {**plain, "tool_calls": [{"function": call} for call in calls]} if calls else plain


def _parsed(arguments: object) -> object:
    if isinstance(arguments, str):
        with suppress(ValueError):
            return json.loads(arguments)
    return arguments or {}


def _as_plain_turn(message: Message) -> Message:
    if message["role"] == "tool":
        return {"role": "user", "content": f"Tool result: {message['content']}"}
    calls = [json.dumps(c["function"], ensure_ascii=False) for c in message.get("tool_calls", ())]
    return {
        "role": message["role"],
        "content": "\n".join(filter(None, [message["content"], *calls])),
    }
