"""Receives the spans of replicas and other processes over OTLP/HTTP, into the trace store."""

from __future__ import annotations

import anyio
from fastapi import APIRouter, Request
from starlette.responses import Response

from orchestra.server.body import read_bytes
from orchestra.server.errors import ApiError
from orchestra.server.options import ServerLimits
from orchestra.tracing.receiver import SpanReceiver
from orchestra.tracing.store import TraceStore

PATH = "/v1/traces"
_PROTOBUF = "application/x-protobuf"


def otlp_router(store: TraceStore, limits: ServerLimits) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    receiver = SpanReceiver(store)
    one_at_a_time = anyio.CapacityLimiter(1)

    @router.post(PATH)
    async def receive(request: Request) -> Response:
        headers = request.headers
        if headers.get("content-type") != _PROTOBUF or "content-encoding" in headers:
            message = f"Spans must be uncompressed {_PROTOBUF}. Set the exporter's options so."
            raise ApiError(415, "unsupported_media_type", message)
        body = await read_bytes(request, limits)
        await anyio.to_thread.run_sync(receiver.receive, body, limiter=one_at_a_time)
        return Response(media_type=_PROTOBUF)

    return router
