"""The dashboard: static files, and the JSON that they read."""

from __future__ import annotations

import json
import time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request
from starlette.responses import Response

from orchestra.server.dashboard import chores, comparison, performance, runs, savings
from orchestra.server.dashboard.files import static_response
from orchestra.server.dashboard.periods import Period
from orchestra.server.dashboard.playground import playground_router
from orchestra.server.errors import ApiError
from orchestra.server.options import ServerLimits
from orchestra.server.service import Service
from orchestra.tracing.schema import storable
from orchestra.tracing.store import TraceStore

_Name = Annotated[str, Query(max_length=2000)]
_Search = Annotated[str, Query(max_length=200)]
_Seconds = Annotated[int, Query(ge=0, le=10**9)]
_Moment = Annotated[float | None, Query(ge=0, le=2**33)]
_Limit = Annotated[int, Query(ge=1, le=1000)]
_Offset = Annotated[int, Query(ge=0, le=10**9)]


def _period(seconds: _Seconds = 0, since: _Moment = None, until: _Moment = None) -> Period:
    """Reads a period from the query. If given, `seconds` sets `since` to that long ago."""
    return Period(time.time() - seconds if seconds else since, until)


_Period = Annotated[Period, Depends(_period)]


def dashboard_router(service: Service | None, store: TraceStore, limits: ServerLimits) -> APIRouter:
    """Builds the dashboard's routes.

    Those that read the store are plain functions, which FastAPI runs in threads.
    """
    router = APIRouter(tags=["dashboard (may change between releases)"])
    if service is not None:
        router.include_router(playground_router(service, limits))

    @router.get("/", include_in_schema=False)
    async def page() -> Response:
        return static_response("index.html")

    @router.get("/static/{name:path}", include_in_schema=False)
    async def static_file(name: str) -> Response:
        return static_response(name)

    @router.get("/api/status")
    def status(request: Request) -> dict[str, Any]:
        model = service and service.models.get("fast")
        return {
            "revision": store.revision(),
            "serving": service is not None,
            "loading": service is not None and not service.ready.is_set(),
            "model": model and model.name,
            "skills": service.skills if service else [],
            "needs_key": "authorization" in request.headers,
            "store": storable(str(store.path)),
            "is_default_store": store.path == TraceStore().path,
        }

    @router.get("/api/runs")
    def list_runs(
        period: _Period,
        search: _Search = "",
        only: Literal["all", "failed", "escalated", "running", "waiting"] = "all",
        order: Literal["newest", "slowest"] = "newest",
        limit: _Limit = 50,
        offset: _Offset = 0,
        agent: _Name = "",
        pipeline: _Name = "",
        session: _Name = "",
        back_to: _Moment = None,
    ) -> dict[str, Any]:
        """With `back_to`, the list goes on past `limit` to the runs that began at that moment."""
        where = runs.RunSelection(
            search=search,
            only=only,
            agent=agent,
            name=pipeline or None,
            session=session or None,
            **period._asdict(),
        )
        return runs.find(store, where, order == "slowest", limit, offset, back_to)

    @router.get("/api/runs/{run_id}")
    def get_run(run_id: str, steps: Annotated[str, Query(max_length=5_000)] = "") -> Response:
        """`steps` are the ids, joined by commas, of those to show even in a large run."""
        return _found(runs.describe(store, run_id, steps.split(",")))

    @router.get("/api/traces/{trace_id}/steps/{span_id}")
    def get_step(trace_id: str, span_id: str) -> Response:
        return _found(runs.step_facts(store, trace_id, span_id))

    @router.get("/api/performance")
    def get_performance(period: _Period, search: _Search = "", limit: _Limit = 30) -> Response:
        return _json(performance.summarize(store, period, search, limit))

    @router.get("/api/comparison")
    def get_comparison(
        before: _Name = "",
        after: _Name = "",
        pipeline: _Name = "",
        seconds: _Seconds = 0,
        at: _Moment = None,
    ) -> Response:
        """Of the runs `before` and `after`; or else of a pipeline's `seconds` around `at`."""
        if before or after:
            return _json(comparison.of_runs(store, before, after))
        return _json(comparison.of_periods(store, pipeline, seconds, at))

    @router.get("/api/savings")
    def get_savings(period: _Period, limit: _Limit = 50, offset: _Offset = 0) -> Response:
        return _json(savings.summarize(store, period, limit, offset))

    @router.get("/api/savings/conversation")
    def get_conversation(id: _Search) -> Response:
        return _found(savings.conversation(store, id))

    @router.get("/api/savings/compactions/{run_id}")
    def get_compaction(run_id: str) -> Response:
        return _found(savings.compacted_messages(store, run_id))

    @router.get("/api/chores")
    def list_chores() -> Response:
        return _json(chores.overview(store))

    @router.get("/api/chores/{chore_id}")
    def get_chore(chore_id: str, period: _Period) -> Response:
        return _found(chores.describe(store, chore_id, period))

    return router


def _found(answer: dict[str, Any] | None) -> Response:
    if answer is None:
        raise ApiError(404, "not_found", "The store does not hold that. Choose one that is listed.")
    return _json(answer)


def _json(value: object) -> Response:
    """Encodes a response with `json`, since FastAPI refuses lone surrogates in users' text."""
    return Response(json.dumps(value), media_type="application/json")
