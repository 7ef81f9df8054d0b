"""The Playground's own routes. To generate text, it calls the server's public API instead."""

from __future__ import annotations

import json
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Query, Request
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from orchestra.server.body import read_bytes
from orchestra.server.dashboard.compaction import side_by_side
from orchestra.server.errors import ApiError
from orchestra.server.exchange import JobResponse
from orchestra.server.jobs import BackendJob, JobResult
from orchestra.server.options import ServerLimits
from orchestra.server.service import Service
from orchestra_agents.compactor import CompactorOutput


def playground_router(service: Service, limits: ServerLimits) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.post("/api/record")
    async def fill_record(skill: Annotated[str, Query(max_length=2000)] = "") -> Response:
        """The body is the extractor's input. The answer is its `output`, and its `canvases`."""
        if skill and skill not in service.skills:
            message = f"This server has no skill {skill[:200]!r}. Serve it with --skill."
            raise ApiError(404, "agent_not_found", message)

        async def handle(exchange: JobResponse, data: Any) -> Any:
            job = BackendJob(name="extractor", input=data, skill=skill or None, keeps_canvases=True)
            return await exchange.perform(job)

        return JobResponse(service, "agents/extractor", handle)

    @router.post("/api/compaction")
    async def compact(request: Request, budget: Annotated[int, Query(ge=1)]) -> Response:
        """The body is a file's bytes, which go to the compactor as they are."""
        if "compactor" not in service.agents:
            raise ApiError(404, "agent_not_found", "This server has no compactor. Serve it too.")
        data = await read_bytes(request, limits)
        job = BackendJob(
            name="compactor",
            input={"messages": data, "budget": budget},
            timeout=limits.run_seconds,
            traceparent=request.headers.get("traceparent"),
        )
        with service.admit():
            job_result = await _unless_hung_up(request, service, job)
        headers = {"x-run-id": job_result.run_id}
        if job_result.error:
            return job_result.error.response(headers)
        result = CompactorOutput.model_validate(job_result.value)
        shown = await anyio.to_thread.run_sync(side_by_side, data, result)
        return Response(json.dumps(shown), headers=headers, media_type="application/json")

    return router


async def _unless_hung_up(request: Request, service: Service, job: BackendJob) -> JobResult:
    async def watch_client() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(watch_client)
        await service.ready.wait()
        job_result = await service.backend.perform(job, None)
        group.cancel_scope.cancel()
        return job_result
    raise ClientDisconnect
