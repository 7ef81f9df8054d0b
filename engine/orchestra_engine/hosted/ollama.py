"""Finds Ollama's context window, and checks that a prompt fits in it.

Ollama's OpenAI routes do not report the window, and silently truncate a longer prompt.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from orchestra_engine.hosted.faults import AttemptError
from orchestra_engine.hosted.reply import CHARACTERS_PER_TOKEN
from orchestra_engine.hosted.transport import Transport
from orchestra_engine.hosted.wire import Listing, Wire
from orchestra_engine.request import Message

SMALLEST_DEFAULT_WINDOW = 4096
_TEMPLATE_TOKENS = 512


class _Loaded(Wire):
    name: str
    context_length: int | None = None


class _Running(Wire):
    models: list[_Loaded]


def is_ollama(listing: Listing) -> bool:
    """Whether a listing is Ollama's: `[HOST/NAMESPACE/]NAME:TAG`, owned by the namespace."""
    *namespaces, name = ["library", *listing.id.split("/")]
    return ":" in name and listing.owned_by == namespaces[-1]


async def loaded_window(transport: Transport, model: str) -> int:
    """Returns the window that Ollama runs the model with, usually far below the model's own."""
    with suppress(AttemptError):
        await transport.json("../api/generate", {"model": model, "stream": False})  # loads it
    with suppress(AttemptError, ValidationError):
        for loaded in _Running.model_validate(await transport.json("../api/ps")).models:
            if loaded.name.lower() in (model.lower(), f"{model.lower()}:latest"):
                return loaded.context_length or SMALLEST_DEFAULT_WINDOW
    return SMALLEST_DEFAULT_WINDOW


async def check_fit(transport: Transport, body: Mapping[str, Any], window: int) -> None:
    """Raises an `AttemptError` if Ollama would truncate the prompt.

    Ollama's native routes can be told not to truncate, so a long prompt is tried there first, for
    one token. The prompt then stays in Ollama's cache for the real request.
    """
    asked = {name: body[name] for name in ("prompt", "suffix", "tools") if name in body}
    if "messages" in body:
        asked["messages"] = [_native(message) for message in body["messages"]]
    size = len(json.dumps(asked, ensure_ascii=False, default=str).encode(errors="replace"))
    if size + _TEMPLATE_TOKENS <= window:  # a token is a byte at least
        return
    trial = {"model": body["model"], "stream": False, "truncate": False, **asked}
    path = "../api/chat" if "messages" in body else "../api/generate"
    try:
        await transport.json(path, trial | {"options": {"num_predict": 1}})
    except AttemptError as fault:
        if fault.is_too_long or (fault.status == 404 and size > CHARACTERS_PER_TOKEN * window):
            raise AttemptError(
                f"would cut a prompt that is over its window of {window:,} tokens, which "
                "OLLAMA_CONTEXT_LENGTH sets",
                400,
                "context_length_exceeded",
            ) from None


def _native(message: Message) -> Message:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text", "") for part in content)
    calls = []
    for call in message.get("tool_calls") or ():
        with suppress(KeyError, TypeError, ValueError):  # the request itself is refused for that
            function = call["function"]
            calls.append({"function": function | {"arguments": json.loads(function["arguments"])}})
    return {"role": message.get("role"), "content": content, "tool_calls": calls}
