"""Remembers, in memory only, whose keys work and which local replies each caller was just given."""

from __future__ import annotations

import hashlib
import secrets
import time
from typing import Any

import httpx

from orchestra.takeover.apis.base import ID_MARK, Json
from orchestra.takeover.apis.responses import input_items

TRUSTED_SECONDS = 300.0
"""For this long after the upstream accepts a key with a prompt, that pair gets local answers."""
MAX_REMEMBERED = 10_000

_CREDENTIALS = ("auth", "key", "token", "secret", "cookie", "organization", "project", "account")
_PER_REQUEST = ("idempotency-key",)


class Callers:
    def __init__(self) -> None:
        self._secret = secrets.token_bytes(32)
        self._accepted: dict[bytes, dict[str, float]] = {}
        self._turns: dict[tuple[bytes, str], list[Json]] = {}

    def identify(self, headers: httpx.Headers, query: bytes) -> bytes:
        """Returns a keyed digest of the query and of every header that may be a credential.

        Headers are matched by parts of their names, because gateways give credentials many names.
        """
        names = {n for n in headers if any(part in n for part in _CREDENTIALS)} - {*_PER_REQUEST}
        facts = ascii([query, [(name, headers[name]) for name in sorted(names)]])
        return hashlib.blake2b(facts.encode(), key=self._secret, digest_size=16).digest()

    def is_trusted(self, caller: bytes, prompt: str) -> bool:
        at = self._accepted.get(caller, {}).get(prompt)
        return at is not None and time.monotonic() - at < TRUSTED_SECONDS

    def accepted(self, caller: bytes, prompt: str) -> None:
        prompts = self._accepted.get(caller, {})
        _remember(prompts, prompt, time.monotonic(), 256)
        _remember(self._accepted, caller, prompts, MAX_REMEMBERED)

    def refused(self, caller: bytes) -> None:
        self._accepted.pop(caller, None)

    def remember_reply(self, caller: bytes, body: Json, response: Json) -> None:
        """Remembers a local Responses reply.

        A later request may refer to its id, which the upstream has never seen.
        """
        if body.get("store") is not False:
            items = [*input_items(body["input"]), *response["output"]]
            _remember(self._turns, (caller, response["id"]), items, MAX_REMEMBERED)

    def continued(self, caller: bytes, body: Json) -> Json | None:
        """Rewrites a Responses request that refers to local replies, so the upstream can read it.

        Those turns are written out in `input`, without their ids. None if it refers to none.
        """
        earlier = self._turns.get((caller, str(body.get("previous_response_id"))), [])
        items = [*earlier, *input_items(body.get("input") or [])]
        if not any(ID_MARK in str(item.get("id")) for item in items):
            return None
        rest = {n: v for n, v in body.items() if n != "previous_response_id" or not earlier}
        return rest | {"input": [*map(_without_our_id, items)]}


def _without_our_id(item: Json) -> Json:
    if ID_MARK not in str(item.get("id")):
        return item
    if item.get("type") == "message":
        return {"role": "assistant", "content": "".join(p["text"] for p in item["content"])}
    return {name: value for name, value in item.items() if name != "id"}


def _remember(held: dict[Any, Any], key: Any, value: Any, most: int) -> None:
    held.pop(key, None)
    held[key] = value
    if len(held) > most:
        del held[next(iter(held))]
