"""An ASGI application that forwards requests to an upstream, and streams the replies back.

Subclass `RelayedRequest` to change a request, answer it locally, or read the reply.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping, MutableMapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeAlias

import anyio
import httpx

from orchestra.http.bodies import MAX_READ_BYTES
from orchestra.http.loopback import is_from_local_program
from orchestra.http.upstream import Upstream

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


@dataclass(frozen=True)
class IncomingRequest:
    method: str
    path: str
    headers: httpx.Headers
    body: bytes
    """The raw body, still in its `Content-Encoding`."""
    query: bytes = b""


@dataclass(frozen=True)
class LocalReply:
    """A reply that is made here and not by the upstream.

    For a stream, `body` holds all the events.
    """

    body: bytes
    content_type: str = "application/json"
    status: int = 200


class RelayedRequest:
    """The hooks for one request. By default everything is passed on byte for byte."""

    def __init__(self, request: IncomingRequest) -> None:
        self.request = request
        self.added_headers: Headers = []
        """Headers to add to the reply, whether it is local or the upstream's."""
        self.keeps_reply = False
        self.reply = bytearray()
        """With `keeps_reply`, a copy of the upstream's raw body, up to the read limit."""
        self.is_complete = False

    async def prepare(self) -> bytes | LocalReply | None:
        """Returns a replacement body, a local reply, or None to forward the request unchanged."""
        return None

    def rejected(self, status: int) -> None:
        """Called when the upstream rejects the replacement body. The original is sent next."""

    def answered(self, response: httpx.Response) -> None:
        """Called once the upstream's status and headers have been passed on to the client."""

    def failed(self, error: Exception) -> None:
        """Called when the upstream cannot be reached, or breaks off its reply."""

    def finish(self) -> None:
        """Called once, whatever happened, and before the client has the end of the reply."""


@dataclass
class Relay:
    name: str
    upstreams: Mapping[int, Upstream]
    """The upstream for each listening port. Nothing in a request can name another host."""
    begin: Callable[[IncomingRequest], RelayedRequest]

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        headers = httpx.Headers(scope["headers"])
        if refusal := _refusal(scope, headers):
            return await _answer(send, self._error(*refusal))
        body = bytearray()
        while True:
            event = await receive()
            if event["type"] == "http.disconnect":
                return
            body += event.get("body", b"")
            if len(body) > MAX_BODY_BYTES:
                limit = f"The request is over the limit of {MAX_BODY_BYTES >> 20} MiB. Send less."
                return await _answer(send, self._error(413, limit))
            if not event.get("more_body"):
                break
        query = scope["query_string"]
        exchange = self.begin(
            IncomingRequest(scope["method"], scope["path"], headers, bytes(body), query)
        )
        del body
        answer = None
        with ExitStack() as ending:
            ending.callback(exchange.finish)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_hang_up, receive, tasks.cancel_scope)
                answer = await self._relay(scope, exchange, send, ending.close)
                tasks.cancel_scope.cancel()
        # Returning with a reply unfinished drops the connection, as the upstream did.
        if answer is not None:
            await _answer(send, answer, exchange.added_headers)
        elif exchange.is_complete:
            await send({"type": "http.response.body"})

    async def _relay(
        self, scope: Event, exchange: RelayedRequest, send: Send, finish: Callable[[], None]
    ) -> LocalReply | None:
        """Forwards a request and streams the reply back, or returns a local reply to send.

        After streaming it returns None, and the caller sends the event that ends the reply.
        """
        upstream, method = self.upstreams[scope["server"][1]], scope["method"]
        query = b"?" + scope["query_string"] if scope["query_string"] else b""
        target, headers = scope["raw_path"] + query, _end_to_end(scope["headers"], *_OURS_TO_SET)
        replaced = await exchange.prepare()
        if isinstance(replaced, LocalReply):
            exchange.is_complete = True
            return replaced
        try:
            if replaced is not None:
                plain = _end_to_end(headers, b"content-encoding")
                reply = await upstream.send(method, target, plain, replaced)
                if reply.status_code in _INVALID:
                    await _close(reply)
                    exchange.rejected(reply.status_code)
                    replaced = None
            if replaced is None:
                reply = await upstream.send(method, target, headers, exchange.request.body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            exchange.failed(error)
            cause = f"Cannot reach {upstream.host} ({type(error).__name__}). Check the upstream."
            return self._error(502, cause)
        try:
            await _pass_on(reply, exchange, send)
            finish()  # before the client can send its next request
        except httpx.HTTPError as error:
            exchange.failed(error)
        finally:
            await _close(reply)
        return None

    def _error(self, status: int, message: str) -> LocalReply:
        """An error reply in a shape that the clients of all three protocols display."""
        error = {"type": "proxy_error", "message": f"Orchestra's {self.name}: {message}"}
        return LocalReply(json.dumps({"type": "error", "error": error}).encode(), status=status)


async def _pass_on(reply: httpx.Response, exchange: RelayedRequest, send: Send) -> None:
    headers = _end_to_end(reply.headers.raw) + exchange.added_headers
    await send({"type": "http.response.start", "status": reply.status_code, "headers": headers})
    exchange.answered(reply)
    async for chunk in reply.aiter_raw():
        if exchange.keeps_reply and len(exchange.reply) < MAX_READ_BYTES:
            exchange.reply += chunk
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    exchange.is_complete = True


async def _cancel_on_hang_up(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


async def _close(reply: httpx.Response) -> None:
    with anyio.CancelScope(shield=True):
        await reply.aclose()


def _refusal(scope: Event, headers: httpx.Headers) -> tuple[int, str] | None:
    if not is_from_local_program(headers):
        return 403, "It takes no requests from web pages or under other names. Use 127.0.0.1."
    if headers.get("upgrade", "").lower() == "websocket":
        return 426, "It does not relay WebSockets. Use HTTP."  # Codex then falls back to HTTP
    if not scope["raw_path"].startswith(b"/"):
        return 400, "The request has no path. Give it one that begins with a slash."
    return None


def _end_to_end(headers: Headers, *unwanted: bytes) -> Headers:
    options = b",".join(value for name, value in headers if name.lower() == b"connection")
    dropped = {*_HOP_BY_HOP, *unwanted, *(name.strip() for name in options.lower().split(b","))}
    return [(name, value) for name, value in headers if name.lower() not in dropped]


async def _answer(
    send: Send, answer: LocalReply, added: Sequence[tuple[bytes, bytes]] = ()
) -> None:
    headers = [
        (b"content-type", answer.content_type.encode()),
        (b"content-length", b"%d" % len(answer.body)),
        *added,
    ]
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    await send({"type": "http.response.body", "body": answer.body})
