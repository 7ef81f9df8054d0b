"""The HTTP side: an ASGI application that passes requests up, and replies back as they come."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import anyio
import httpx

from orchestra.proxy.exchange import Exchange
from orchestra.proxy.upstream import LOOPBACK, Upstream
from orchestra.proxy.wire import MAX_READ_BYTES

Event: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Event]]
Send: TypeAlias = Callable[[Event], Awaitable[None]]
Headers: TypeAlias = list[tuple[bytes, bytes]]

MAX_BODY_BYTES = 512 * 2**20
_INVALID = (400, 422)
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
_OURS_TO_SET = (b"host", b"content-length", b"expect")


@dataclass
class Relay:
    upstreams: Mapping[int, Upstream]
    """By the port that a request came to. Nothing in a request can name another host."""
    begin: Callable[[httpx.Headers], Exchange]

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        headers = httpx.Headers(scope["headers"])
        if refusal := _refusal(scope, headers):
            return await _answer(send, *refusal)
        body = bytearray()
        while True:
            event = await receive()
            if event["type"] == "http.disconnect":
                return
            body += event.get("body", b"")
            if len(body) > MAX_BODY_BYTES:
                limit = f"The request is over the limit of {MAX_BODY_BYTES >> 20} MiB. Send less."
                return await _answer(send, 413, limit)
            if not event.get("more_body"):
                break
        exchange = self.begin(headers)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_hang_up, receive, tasks.cancel_scope)
                await self._relay(scope, bytes(body), exchange, send)
                tasks.cancel_scope.cancel()
        finally:
            exchange.finish()

    async def _relay(self, scope: Event, body: bytes, exchange: Exchange, send: Send) -> None:
        upstream = self.upstreams[scope["server"][1]]
        target = scope["raw_path"] + (
            b"?" + scope["query_string"] if scope["query_string"] else b""
        )
        headers = _end_to_end(scope["headers"], *_OURS_TO_SET)
        compacted = await exchange.rewrite(scope["method"], scope["path"], body)
        try:
            if compacted is not None:
                plain = _end_to_end(headers, b"content-encoding")
                reply = await upstream.send(scope["method"], target, plain, compacted)
                if reply.status_code in _INVALID:
                    await _close(reply)
                    exchange.rejected(reply.status_code)
                    compacted = None
            if compacted is None:
                reply = await upstream.send(scope["method"], target, headers, body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            exchange.failed(error)
            cause = f"Cannot reach {upstream.host} ({type(error).__name__}). Check the upstream."
            return await _answer(send, 502, cause)
        try:
            await _pass_on(reply, exchange, send)
        except httpx.HTTPError as error:
            # Returning with the reply unfinished drops the connection, as the provider did.
            exchange.failed(error)
        finally:
            await _close(reply)


async def _pass_on(reply: httpx.Response, exchange: Exchange, send: Send) -> None:
    headers = _end_to_end(reply.headers.raw)
    await send({"type": "http.response.start", "status": reply.status_code, "headers": headers})
    exchange.answered(reply)
    async for chunk in reply.aiter_raw():
        if exchange.plan is not None and len(exchange.reply) < MAX_READ_BYTES:
            exchange.reply += chunk
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    exchange.is_complete = True
    exchange.finish()  # before the client can send the thread's next request
    await send({"type": "http.response.body"})


async def _cancel_on_hang_up(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


async def _close(reply: httpx.Response) -> None:
    with anyio.CancelScope(shield=True):
        await reply.aclose()


def _refusal(scope: Event, headers: httpx.Headers) -> tuple[int, str] | None:
    host = headers.get("host", "localhost").lower()
    is_page = "origin" in headers or headers.get("sec-fetch-site", "none") != "none"
    if is_page or (host not in LOOPBACK and host.rpartition(":")[0] not in LOOPBACK):
        return 403, "It takes no requests from web pages or under other names. Use 127.0.0.1."
    if headers.get("upgrade", "").lower() == "websocket":
        return 426, "It does not relay WebSockets. Use HTTP."  # at which Codex does
    if not scope["raw_path"].startswith(b"/"):
        return 400, "The request has no path. Give it one that begins with a slash."
    return None


def _end_to_end(headers: Headers, *unwanted: bytes) -> Headers:
    options = b",".join(value for name, value in headers if name.lower() == b"connection")
    dropped = {*_HOP_BY_HOP, *unwanted, *(name.strip() for name in options.lower().split(b","))}
    return [(name, value) for name, value in headers if name.lower() not in dropped]


async def _answer(send: Send, status: int, message: str) -> None:
    """In a shape that the clients of all three protocols show."""
    error = {"type": "proxy_error", "message": f"Orchestra's proxy: {message}"}
    body = json.dumps({"type": "error", "error": error}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
