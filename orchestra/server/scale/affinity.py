"""Which errands share enough of a prefix to be worth one replica's cache."""

from __future__ import annotations

import hashlib

from pydantic_core import to_json

from orchestra.server.errands import Errand
from orchestra_engine.request import ReadRequest

PREFIX_BYTES = 1024


def affinity_key(errand: Errand) -> str | None:
    """None for a short errand: every replica soon holds a short prefix, so those are spread."""
    request = errand.request
    if errand.affinity:
        return _digest(errand.affinity.encode())
    if request is None:
        content = errand.input
    elif isinstance(request, ReadRequest):
        content = request.text
    else:
        content = request.prompt or [request.tools, request.messages]
    prefix = to_json(content)[:PREFIX_BYTES]
    return _digest(prefix) if len(prefix) == PREFIX_BYTES else None


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
