"""Makes HTTP requests to a hosted model. Each yields events or raises an `AttemptError`."""

from __future__ import annotations

import json
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress
from functools import cache
from typing import Any

import anyio
import httpx
from anyio.lowlevel import RunVar

from orchestra_engine.errors import InputError, ModelError
from orchestra_engine.hosted.endpoint import Endpoint
from orchestra_engine.hosted.faults import AttemptError
from orchestra_engine.hosted.wire import ChatChunk, Listing, Listings

MAX_REPLY_BYTES = 128 * 2**20
CONNECT_TIMEOUT = 10.0
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")

Decoder = Callable[[Any], Any]
"""Turns an event of another API into a Chat Completions chunk."""


class Transport:
    def __init__(self, endpoint: Endpoint, timeout: float, connections: int) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._connections = connections
        # Connections belong to the event loop that opened them.
        self._clients: RunVar[httpx.AsyncClient | None] = RunVar("client", None)

    async def models(self) -> list[Listing] | None:
        """Returns the server's models, which may be none, or None if it cannot be asked now."""
        with anyio.move_on_after(min(self._timeout, CONNECT_TIMEOUT)), suppress(httpx.HTTPError):
            async with self._client().stream("GET", self._endpoint.url("models")) as response:
                if response.status_code in (408, 429, 500, 502, 503, 504):
                    return None
                try:
                    return Listings.model_validate_json(await self._body_of(response)).data
                except ValueError:
                    return []
        return None

    async def json(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """Returns the parsed JSON reply to a GET, or to a POST if `body` is given."""
        method, content = ("GET", None) if body is None else ("POST", _encode(body))
        url, headers = self._endpoint.url(path), {"content-type": "application/json"}
        try:
            async with self._client().stream(
                method, url, content=content, headers=headers
            ) as reply:
                data = await self._body_of(reply)
            if not reply.is_success:
                raise AttemptError.from_body(self._endpoint, reply.status_code, data, reply.headers)
            return json.loads(data)
        except httpx.HTTPError as error:
            raise AttemptError(self._describe(error)) from None
        except (ValueError, RecursionError):
            raise AttemptError("sent something other than JSON") from None

    async def events(
        self,
        path: str,
        body: Mapping[str, Any],
        traceparent: str | None,
        decode: Decoder | None = None,
    ) -> AsyncGenerator[ChatChunk | None, None]:
        """Posts `body` and yields each event of the reply, then None if its end was marked."""
        client = self._client()
        headers = {"content-type": "application/json"}
        if traceparent and _TRACEPARENT.fullmatch(traceparent):
            headers["traceparent"] = traceparent
        request = client.build_request(
            "POST", self._endpoint.url(path), content=_encode(body), headers=headers
        )
        response = None
        try:
            response = await client.send(request, stream=True)
            if not response.is_success:
                data = await self._body_of(response)
                raise AttemptError.from_body(
                    self._endpoint, response.status_code, data, response.headers
                )
            if "application/json" in response.headers.get("content-type", ""):
                yield self._parse(await self._body_of(response), decode)
                yield None
                return
            async with aclosing(server_sent_data(self._bytes_of(response))) as stream:
                async for data in stream:
                    if data == b"[DONE]":
                        # Reading to the end keeps the connection for the next request.
                        with anyio.move_on_after(0.25), suppress(httpx.HTTPError):
                            async for _ in stream:
                                pass
                        yield None
                        return
                    yield self._parse(data, decode)
        except httpx.HTTPError as error:
            raise AttemptError(self._describe(error)) from None
        finally:
            if response is not None:
                with anyio.CancelScope(shield=True):
                    await response.aclose()

    async def aclose(self) -> None:
        if client := self._clients.get():
            self._clients.set(None)
            await client.aclose()

    def _client(self) -> httpx.AsyncClient:
        client = self._clients.get()
        if client is None:
            client = httpx.AsyncClient(
                headers=self._endpoint.headers,
                timeout=httpx.Timeout(
                    self._timeout, connect=min(self._timeout, CONNECT_TIMEOUT), pool=None
                ),
                limits=httpx.Limits(max_connections=self._connections),
                verify=_certificates(),
                trust_env=not self._endpoint.is_loopback,  # no proxy sees a local server's key
            )
            self._clients.set(client)
        return client

    async def _bytes_of(self, response: httpx.Response) -> AsyncIterator[bytes]:
        size = 0
        async for data in response.aiter_bytes():
            size += len(data)
            if size > MAX_REPLY_BYTES:
                raise ModelError(
                    f"The reply from {self._endpoint.address} is over the limit of "
                    f"{MAX_REPLY_BYTES >> 20} MiB. Lower max_tokens, or check the server."
                )
            yield data

    async def _body_of(self, response: httpx.Response) -> bytes:
        return b"".join([data async for data in self._bytes_of(response)])

    def _parse(self, data: bytes, decode: Decoder | None) -> ChatChunk:
        try:
            fields = json.loads(data)
            if decode:
                fields = decode(fields)
            if isinstance(fields, dict) and fields.get("error"):
                raise AttemptError.from_body(self._endpoint, 200, json.dumps(fields).encode(), {})
            return ChatChunk.model_validate(fields)
        except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
            sample = self._endpoint.quote(data.decode(errors="replace"))[:80]
            raise AttemptError(f"sent something other than a completion: {sample}") from None

    def _describe(self, error: httpx.HTTPError) -> str:
        detail = self._endpoint.quote(str(error)).rstrip(".") or type(error).__name__
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return f"could not be reached: {detail}"
        if isinstance(error, httpx.TimeoutException):
            return f"sent nothing for {self._timeout:g} s"
        return f"broke off its reply: {detail}"


async def server_sent_data(source: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Yields the payload of each `data:` line.

    Lines are split as bytes: as text, they would also break at a U+2028 inside a JSON string.
    """
    pending = bytearray()
    async for piece in source:
        end = max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1
        if end:
            lines, pending = bytes(pending + piece[:end]).splitlines(), bytearray()
            for line in lines:
                if line.startswith(b"data:") and (data := line[5:].strip()):
                    yield data
        pending += piece[end:]
    if pending.startswith(b"data:") and (data := bytes(pending[5:].strip())):
        yield data


def _encode(body: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(body, allow_nan=False, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The request is not JSON: {error}. Use plain JSON values.") from error


@cache
def _certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # cached, because it takes tens of milliseconds
