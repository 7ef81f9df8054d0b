"""Recognises the API routes that carry a conversation, and parses their requests."""

from __future__ import annotations

import json

from orchestra.http.bodies import decoded
from orchestra_agents.coding.session import ModelRequest
from orchestra_agents.coding.transcripts.dialects import ANTHROPIC, CHAT, RESPONSES

_GENERATING = {"/messages": ANTHROPIC, "/responses": RESPONSES, "/chat/completions": CHAT}
_COUNTING = {"/messages/count_tokens": ANTHROPIC, "/responses/input_tokens": RESPONSES}


def is_model_route(path: str) -> bool:
    return path.endswith((*_GENERATING, *_COUNTING))


def only_counts(path: str) -> bool:
    return path.endswith(tuple(_COUNTING))


def read_request(path: str, encoding: str, data: bytes) -> ModelRequest | None:
    """Parses a request, or returns None if it holds no whole conversation.

    Raises if it cannot be read.
    """
    routes = _GENERATING | _COUNTING
    dialect = next(dialect for end, dialect in routes.items() if path.endswith(end))
    body = json.loads(b"".join(decoded(data, encoding)))
    messages = body.get(dialect.key)
    if not isinstance(messages, list) or not messages:
        return None
    has_references = any(message.get("type") == "item_reference" for message in messages)
    if has_references or body.get("previous_response_id") or body.get("conversation"):
        return None
    return ModelRequest(dialect, messages, body)
