"""Reads the token usage that a provider reported, from a copy of its reply."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx

from orchestra.http.bodies import decoded
from orchestra_agents.coding.session.account import ReportedUsage
from orchestra_engine.errors import InputError


def read_usage(data: bytes, encoding: str) -> ReportedUsage | None:
    """Reads the usage from a JSON reply or an event stream, even one that was cut short."""
    pieces = []
    with suppress(httpx.DecodingError, InputError):
        for piece in decoded(data, encoding):
            pieces.append(piece)
    merged: dict[str, Any] = {}
    prompt = 0
    for usage in _usages(b"".join(pieces)):
        merged |= {name: value for name, value in usage.items() if value is not None}
        prompt = prompt or _input(merged)
    if not _input(merged):
        return None
    details = merged.get("input_tokens_details") or merged.get("prompt_tokens_details")
    cached = _number(merged, "cache_read_input_tokens", "prompt_cache_hit_tokens")
    written = _number(merged, "cache_creation_input_tokens")
    return ReportedUsage(
        input=_input(merged),
        cached=cached or _number(details, "cached_tokens"),
        written=written or _number(details, "cache_write_tokens"),
        output=_number(merged, "output_tokens", "completion_tokens"),
        prompt=prompt,
    )


def _usages(reply: bytes) -> Iterator[dict[str, Any]]:
    for line in [reply] if reply.lstrip().startswith(b"{") else reply.splitlines():
        if b'"usage"' in line:
            with suppress(ValueError, AttributeError, RecursionError):
                event = json.loads(line.removeprefix(b"data:"))
                usage = (event.get("message") or event.get("response") or event).get("usage")
                if isinstance(usage, dict):
                    yield usage


def _input(usage: dict[str, Any]) -> int:
    """Counts all input tokens, cached ones included.

    Anthropic's `input_tokens` leaves out cache reads and writes, while OpenAI's includes them.
    """
    parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return _number(usage, "prompt_tokens") or sum(_number(usage, part) for part in parts)


def _number(record: object, *names: str) -> int:
    values = (record.get(name) for name in names) if isinstance(record, dict) else ()
    return next((value for value in values if isinstance(value, int) and 0 < value < 2**40), 0)
