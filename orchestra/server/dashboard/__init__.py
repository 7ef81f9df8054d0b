"""The dashboard: static files, and the JSON that they read."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, Query, Request
from starlette.responses import FileResponse, Response

from orchestra.server.body import read_bytes
from orchestra.server.dashboard import compaction, comparison, performance, runs, savings
from orchestra.server.errands import Errand
from orchestra.server.errors import ApiError
from orchestra.server.options import Limits
from orchestra.server.service import Service
from orchestra.tracing.schema import storable
from orchestra.tracing.store import RunFilter, TraceStore
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.compactor import CompactorOutput

_FILES = {path.name: path for path in (Path(__file__).parent / "static").iterdir()}
# Windows takes these from its registry, where scripts are often plain text.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_Name = Annotated[str, Query(max_length=2000)]
_Seconds = Annotated[int, Query(ge=0, le=10**9)]
_Moment = Annotated[float | None, Query(ge=0, le=2**33)]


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
    def status(request: Request) -> dict[str, Any]:
        model = service and service.models.get("fast")
        return {
            "revision": store.revision(),
            "serving": service is not None,
            "loading": service is not None and not service.ready.is_set(),
            "model": model and model.name,
            "needs_key": "authorization" in request.headers,
            "other_store": None if store.path == TraceStore().path else storable(str(store.path)),
        }

    @router.get("/api/runs")
    def list_runs(
        search: Annotated[str, Query(max_length=200)] = "",
        only: Literal["all", "failed", "escalated", "running"] = "all",
        order: Literal["newest", "slowest"] = "newest",
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
        agent: _Name = "",
        seconds: _Seconds = 0,
        since: _Moment = None,
        until: _Moment = None,
    ) -> dict[str, Any]:
        """`seconds` keeps the runs of that long ago or later, in place of `since`."""
        since = time.time() - seconds if seconds else since
        where = runs.Selection(search=search, only=only, agent=agent, since=since, until=until)
        return runs.find(store, where, order == "slowest", limit, offset)

    @router.get("/api/comparison")
    def get_comparison(
        before: _Name = "",
        after: _Name = "",
        pipeline: _Name = "",
        seconds: _Seconds = 3600,
        at: _Moment = None,
    ) -> dict[str, Any]:
        """Of the runs `before` and `after`; or else of a pipeline's `seconds` around `at`."""
        names = comparison.pipelines(store)
        pipeline = pipeline or next(iter(names), "")
        sides: tuple[RunFilter, RunFilter] = comparison.periods(pipeline, seconds, at)
        if before and after:
            sides = comparison.OneRun(id=before), comparison.OneRun(id=after)
        return {"pipelines": names, "pipeline": pipeline, **comparison.compare(store, *sides)}

    @router.get("/api/runs/{run_id}")
    def get_run(run_id: str) -> Response:
        return _found(runs.describe(store, run_id))

    @router.get("/api/traces/{trace_id}/steps/{span_id}")
    def get_step(trace_id: str, span_id: str) -> Response:
        return _found(runs.step_facts(store, trace_id, span_id))

    @router.get("/api/performance")
    def get_performance(seconds: _Seconds = 0) -> dict[str, Any]:
        return performance.summarize(store, seconds or None)

    @router.get("/api/savings")
    def get_savings() -> dict[str, Any]:
        return savings.summarize(store)

    @router.get("/api/savings/requests")
    def get_proxied_requests(conversation: Annotated[str, Query(max_length=200)]) -> Response:
        return _json(savings.requests_of(store, conversation))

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

    @router.post("/api/compaction", include_in_schema=False)
    async def compact(request: Request, budget: Annotated[int, Query(ge=1)]) -> Response:
        """The body is a file's bytes, which go to the compactor as they are."""
        if service is None or "compactor" not in service.agents:
            raise ApiError(404, "agent_not_found", "This server has no compactor. Serve it too.")
        data = await read_bytes(request, limits)
        errand = Errand(name="compactor", input={"messages": data, "budget": budget})
        with service.admit():
            await service.ready.wait()
            receipt = await service.backend.perform(errand, None)
        if receipt.error:
            raise receipt.error
        result = CompactorOutput.model_validate(receipt.value)
        shown = await anyio.to_thread.run_sync(compaction.side_by_side, data, result)
        return _json(shown | {"run": receipt.run_id})

    return router


def _found(answer: dict[str, Any] | None) -> Response:
    if answer is None:
        raise ApiError(404, "not_found", "The store does not hold that. Choose a listed run.")
    return _json(answer)


def _json(value: object) -> Response:
    """Users' text may hold half a surrogate pair, which FastAPI's own encoder refuses."""
    return Response(json.dumps(value), media_type="application/json")
