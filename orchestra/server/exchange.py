"""The life of one request for work: admitted, read, performed, answered and counted."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

import anyio
from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from orchestra.server.body import read_json
from orchestra.server.errors import ApiError
from orchestra.server.jobs import Answer, Job, Listener
from orchestra.server.service import Service

HUNG_UP = 499
EXPOSED_HEADERS = ["x-run-id", "x-trace-id", "x-usage", "server-timing", "retry-after"]


class Exchange(Response):
    """A response that does the work as it is sent, and so notices a client that hangs up.

    `handle` takes the decoded body, and returns the reply; or it streams, and returns None. The
    status is held back until the first event, so that most failures still get one of their own.
    """

    def __init__(
        self, service: Service, route: str, handle: Callable[[Exchange, Any], Awaitable[Any]]
    ) -> None:
        super().__init__()
        self.service = service
        self.route = route
        self._handle = handle
        self._facts: dict[str, str] = {}
        self._is_streaming = False

    async def perform(self, job: Job, listener: Listener | None = None) -> Any:
        async def hear(answer: Answer) -> None:
            assert listener is not None
            self._facts = _identity(answer)
            await listener(answer)

        timeout, parent = self.service.limits.run_seconds, self._request.headers.get("traceparent")
        job = replace(job, timeout=timeout, traceparent=parent)
        answer = await self.service.backend.perform(job, listener and hear)
        self._facts = _identity(answer) | _costs(answer)
        self.service.metrics.count(self.route, answer)
        if answer.error is not None:
            raise answer.error
        return answer.value

    async def event(self, data: object) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            self.service.metrics.first_chunk.labels(self.route).observe(self._elapsed())
            # The last header stops nginx from holding the events back.
            headers = {**self._facts, "cache-control": "no-store", "x-accel-buffering": "no"}
            headers["content-type"] = "text/event-stream; charset=utf-8"
            raw = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._write(_encode(data), is_last=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._request, self._send, self._began = Request(scope, receive), send, perf_counter()
        status = HUNG_UP
        try:
            with self.service.admit():
                reply = await self._work(await read_json(self._request, self.service.limits))
            response = Response(_encode(reply), 200, self._facts, "application/json")
            status, last_event = 200, b"[DONE]"
            self.service.metrics.duration.labels(self.route).observe(self._elapsed())
        except ClientDisconnect:
            return
        except Exception as failure:
            error = ApiError.of(failure)
            response = error.response(self._facts)
            status, last_event = error.status, bytes(response.body)
        finally:
            self.service.metrics.requests.labels(self.route, status).inc()
        if self._is_streaming:
            await self._write(last_event, is_last=True)
        else:
            await response(scope, receive, send)

    async def _work(self, data: Any) -> Any:
        async def watch_client() -> None:
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(watch_client)
            await self.service.ready.wait()
            reply = await self._handle(self, data)
            group.cancel_scope.cancel()
            return reply
        raise ClientDisconnect

    async def _write(self, data: bytes, *, is_last: bool) -> None:
        body = b"data: " + data + b"\n\n"
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})

    def _elapsed(self) -> float:
        return perf_counter() - self._began


def _encode(data: object) -> bytes:
    """Some clients split a stream at every Unicode line break, so none is written raw."""
    return to_json(data, inf_nan_mode="null", ensure_ascii=True)


def _identity(answer: Answer) -> dict[str, str]:
    return {"x-run-id": answer.run_id, "x-trace-id": answer.trace_id}


def _costs(answer: Answer) -> dict[str, str]:
    phases = [f"{name};dur={1e3 * time:.1f}" for name, time in answer.phases.items() if time]
    return {"x-usage": to_json(answer.usage).decode(), "server-timing": ", ".join(phases)}
