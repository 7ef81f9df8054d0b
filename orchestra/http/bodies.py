"""Serializes and decompresses HTTP bodies."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import httpx

from orchestra_agents.coding.transcripts.decoding import decompress_zstd
from orchestra_engine.errors import InputError

MAX_READ_BYTES = 128 * 2**20
"""The most bytes of a body to parse. A longer body is still relayed."""


def write_body(body: dict[str, Any]) -> bytes:
    """Serializes a body. A lone surrogate comes out as its JSON escape."""
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text.encode(errors="backslashreplace")


def decoded(data: bytes, encoding: str) -> Iterator[bytes]:
    """Undoes a body's `Content-Encoding`, yielding small pieces because it may expand greatly."""
    pieces: Iterator[bytes] = iter([data])
    if encoding.strip().lower() == "zstd":  # httpx would need a second zstd library, of 24 MB
        pieces = decompress_zstd(data)
    elif encoding:
        parts = (data[start : start + 2048] for start in range(0, len(data), 2048))
        headers = {"content-encoding": encoding}
        pieces = httpx.Response(200, headers=headers, content=parts).iter_bytes()
    size = 0
    for piece in pieces:
        if (size := size + len(piece)) > MAX_READ_BYTES:
            raise InputError(f"The body is over the limit of {MAX_READ_BYTES >> 20} MiB.")
        yield piece
