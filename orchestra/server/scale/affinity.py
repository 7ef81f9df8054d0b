"""Finds the jobs that share enough of a prefix to benefit from one replica's cache."""

from __future__ import annotations

import hashlib

from pydantic_core import to_json

from orchestra.server.jobs import BackendJob
from orchestra_engine.request import ReadRequest

PREFIX_BYTES = 1024


def affinity_key(job: BackendJob) -> str | None:
    """Returns a key that routes jobs with the same `affinity`, or long prefix, to one replica.

    None for a short job. Every replica soon caches a short prefix, so such jobs are spread.
    """
    request = job.request
    if job.affinity:
        return _digest(job.affinity.encode())
    if request is None:
        content = job.input
    elif isinstance(request, ReadRequest):
        content = request.text
    else:
        content = request.prompt or [request.tools, request.messages]
    prefix = to_json(content)[:PREFIX_BYTES]
    return _digest(prefix) if len(prefix) == PREFIX_BYTES else None


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
