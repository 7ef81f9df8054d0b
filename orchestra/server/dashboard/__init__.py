"""The dashboard: static files, and the JSON that they read."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, Query, Request
from starlette.responses import FileResponse, Response

from orchestra.server.body import read_bytes
from orchestra.server.dashboard import performance, runs
from orchestra.server.errors import ApiError
from orchestra.server.options import Limits
from orchestra.server.service import Service
from orchestra.tracing.store import TraceStore
from orchestra_agents.transcripts import load_transcript

_FILES = {path.name: path for path in (Path(__file__).parent / "static").iterdir()}
# Windows takes these from its registry, where scripts are often plain text.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def dashboard_router(service: Service | None, store: TraceStore, limits: Limits) -> APIRouter:
    """The routes that read the store are plain functions, which FastAPI runs in threads."""
    router = APIRouter(tags=["dashboard (may change between releases)"])

    @router.get("/", include_in_schema=False)
    async def page() -> Response:
        return await static_file("index.html")

    @router.get("/static/{name}", include_in_schema=False)
    async def static_file(name: str) -> Response:
        if name not in _FILES:
            raise ApiError(404, "unknown_route", "The dashboard has no such file. Reload it.")
        media_type = _MEDIA_TYPES.get(_FILES[name].suffix, "text/html")
        return FileResponse(_FILES[name], headers=_HEADERS, media_type=media_type)

    @router.get("/api/status")
    def status() -> dict[str, Any]:
        model = service and service.models.get("fast")
        return {
            "revision": store.revision(),
            "serving": service is not None,
            "loading": service is not None and not service.ready.is_set(),
            "model": model and model.name,
        }

    @router.get("/api/runs")
    def list_runs(
        search: Annotated[str, Query(max_length=200)] = "",
        only: Literal["all", "failed", "escalated"] = "all",
        order: Literal["newest", "slowest"] = "newest",
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    ) -> dict[str, Any]:
        return runs.find(store, runs.Selection(search=search, only=only), order == "slowest", limit)

    @router.get("/api/runs/{run_id}")
    def get_run(run_id: str) -> Response:
        return _found(runs.describe(store, run_id))

    @router.get("/api/traces/{trace_id}/steps/{span_id}")
    def get_step(trace_id: str, span_id: str) -> Response:
        return _found(runs.step_facts(store, trace_id, span_id))

    @router.get("/api/performance")
    def get_performance(seconds: Annotated[int, Query(ge=0, le=10**9)] = 0) -> dict[str, Any]:
        return performance.summarize(store, seconds or None)

    @router.post("/api/transcript", include_in_schema=False)
    async def read_transcript(request: Request) -> Response:
        """The messages in a transcript or log of any format that the compactor reads."""
        try:
            text = (await read_bytes(request, limits)).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            message = f"The file is not UTF-8 text (byte {error.start}). Save it as UTF-8."
            raise ApiError(400, "invalid_input", message) from error
        transcript = await anyio.to_thread.run_sync(load_transcript, text)
        return _json(transcript.document(transcript.messages))

    return router


def _found(answer: dict[str, Any] | None) -> Response:
    if answer is None:
        raise ApiError(404, "not_found", "The store does not hold that. Choose a listed run.")
    return _json(answer)


def _json(value: object) -> Response:
    """Users' text may hold half a surrogate pair, which FastAPI's own encoder refuses."""
    return Response(json.dumps(value), media_type="application/json")
