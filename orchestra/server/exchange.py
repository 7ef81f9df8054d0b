"""Handles one request for work: admits it, reads it, runs its job, replies and updates metrics."""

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
from orchestra.server.jobs import BackendJob, JobResult, Listener
from orchestra.server.service import Service

HUNG_UP = 499
SESSION_HEADER = "x-session-id"
EXPOSED_HEADERS = ["x-run-id", "x-trace-id", "x-usage", "server-timing", "retry-after"]


class JobResponse(Response):
    """A response that does the work while it is being sent, and so notices a client that hangs up.

    `handle` takes the decoded body and returns the reply, or else streams events and sets
    `last_event`. The HTTP status is held back until the first event, so that most failures are sent
    with an error status.
    """

    def __init__(
        self, service: Service, route: str, handle: Callable[[JobResponse, Any], Awaitable[Any]]
    ) -> None:
        super().__init__()
        self.service = service
        self.route = route
        self.last_event: Callable[[ApiError | None], object] = lambda error: None
        """Gives a stream's last event, if it has one."""
        self.success = 200
        """The HTTP status of a successful reply that is not streamed."""
        self._handle = handle
        self._outlives_client = False
        self._run_headers: dict[str, str] = {}
        self._is_streaming = False

    @property
    def session(self) -> str | None:
        """The session id, from its header or else the query. Both are decoded as UTF-8."""
        header = self._request.headers.get(SESSION_HEADER)
        if header is None:
            return self._request.query_params.get("session")
        return header.encode("latin-1").decode(errors="surrogateescape")

    @property
    def wants_events(self) -> bool:
        if (flag := self._request.query_params.get("stream")) is not None:
            if flag.lower() not in ("true", "1", "false", "0"):
                message = f"stream is {flag!r:.60}. Give true or false."
                raise ApiError(400, "invalid_value", message, "stream")
            return flag.lower() in ("true", "1")
        return "text/event-stream" in self._request.headers.get("accept", "")

    async def perform(self, job: BackendJob, listener: Listener | None = None) -> Any:
        job_result = await self.try_perform(job, listener)
        if job_result.error is not None:
            raise job_result.error
        return job_result.value

    async def try_perform(self, job: BackendJob, listener: Listener | None = None) -> JobResult:
        """Runs a job, and returns its result even if it failed.

        A durable or approved run outlasts its client.
        """
        is_durable = (
            self.service.is_durable
            and job.request is None
            and (job.session is not None or job.name in self.service.own_agents)
        )
        self._outlives_client = is_durable or job.decision is not None

        async def on_event(job_result: JobResult) -> None:
            assert listener is not None
            self._run_headers = _identity(job_result)
            await listener(job_result)

        timeout, parent = self.service.limits.run_seconds, self._request.headers.get("traceparent")
        job = replace(job, timeout=timeout, traceparent=parent)
        job_result = await self.service.backend.perform(job, listener and on_event)
        self._run_headers = _identity(job_result) | _costs(job_result)
        self.service.metrics.count(self.route, job_result)
        return job_result

    async def event(self, data: object) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            self.service.metrics.first_chunk.labels(self.route).observe(self._elapsed())
            # The last header stops nginx from holding the events back.
            headers = {**self._run_headers, "cache-control": "no-store", "x-accel-buffering": "no"}
            headers["content-type"] = "text/event-stream; charset=utf-8"
            raw = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._write(data, is_last=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._request, self._send, self._began = Request(scope, receive), send, perf_counter()
        status, error = HUNG_UP, None
        try:
            with self.service.admit():
                reply = await self._work(await read_json(self._request, self.service.limits))
            response = Response(encode(reply), self.success, self._run_headers, "application/json")
            status = self.success
            self.service.metrics.duration.labels(self.route).observe(self._elapsed())
        except ClientDisconnect:
            return
        except Exception as failure:
            error = ApiError.of(failure)
            response = error.response(self._run_headers)
            status = error.status
        finally:
            self.service.metrics.requests.labels(self.route, status).inc()
        if self._is_streaming:
            await self._write(self.last_event(error), is_last=True)
        else:
            await response(scope, receive, send)

    async def _work(self, data: Any) -> Any:
        async def watch_client() -> None:
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
            if not self._outlives_client:
                group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(watch_client)
            await self.service.ready.wait()
            reply = await self._handle(self, data)
            group.cancel_scope.cancel()
            return reply
        raise ClientDisconnect

    async def _write(self, event: object, *, is_last: bool) -> None:
        body = b"" if event is None else _server_sent(event)
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})

    def _elapsed(self) -> float:
        return perf_counter() - self._began


def _server_sent(event: object) -> bytes:
    """Encodes a server-sent event. If it has a `type`, that is also the event's name."""
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    data = event.encode() if isinstance(event, str) else encode(event)
    return b"%sdata: %s\n\n" % (name.encode(), data)


def encode(data: object) -> bytes:
    """Encodes JSON with Unicode line breaks escaped, since some clients split a stream at them."""
    encoded = to_json(data, inf_nan_mode="null")
    for line_break in "\x85\u2028\u2029":
        encoded = encoded.replace(line_break.encode(), b"\\u%04x" % ord(line_break))
    return encoded


def _identity(job_result: JobResult) -> dict[str, str]:
    return {"x-run-id": job_result.run_id, "x-trace-id": job_result.trace_id}


def _costs(job_result: JobResult) -> dict[str, str]:
    phases = [f"{name};dur={1e3 * time:.1f}" for name, time in job_result.phases.items() if time]
    return {"x-usage": to_json(job_result.usage).decode(), "server-timing": ", ".join(phases)}
