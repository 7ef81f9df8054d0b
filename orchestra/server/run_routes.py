"""The routes that run an agent, decide an approval, and look up a run or a session."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError
from starlette.responses import Response

from orchestra.server.errors import ApiError
from orchestra.server.exchange import JobResponse, encode
from orchestra.server.jobs import ApprovalDecision, BackendJob, JobResult, StateQuery
from orchestra.server.service import Service

ACCEPTED = 202


class DecisionBody(BaseModel):
    """Approve or deny what a run waits for. The answer comes when the run ends or waits again."""

    model_config = ConfigDict(extra="forbid")

    approved: StrictBool
    arguments: dict[str, Any] | None = Field(None, description="Those to change, if approved.")
    reason: str | None = Field(None, description="What the model is told, if denied.")


def run_router(service: Service) -> APIRouter:
    router = APIRouter()

    async def look_up(query: StateQuery) -> Response:
        with service.admit():
            await service.ready.wait()
            job = BackendJob(name=query.about, query=query, timeout=service.limits.run_seconds)
            job_result = await service.backend.perform(job, None)
        return Response(encode(job_result.value), media_type="application/json")

    @router.post("/v1/agents/{name:path}", include_in_schema=False)
    async def run_agent(name: str) -> Response:
        if name not in service.agents:
            message = f"There is no agent {name[:200]!r}. Choose from {', '.join(service.agents)}."
            raise ApiError(404, "agent_not_found", message)

        async def handle(exchange: JobResponse, data: Any) -> Any:
            job_result = await _relay(
                exchange, BackendJob(name=name, input=data, session=exchange.session)
            )
            if job_result.error is not None:
                raise job_result.error
            if job_result.run["status"] != "waiting":
                return job_result.value
            exchange.success = ACCEPTED
            return job_result.run

        return JobResponse(service, f"agents/{name}", handle)

    @router.get("/v1/approvals")
    async def list_approvals(session: str = "") -> Response:
        """What runs are waiting for, the oldest first."""
        return await look_up(StateQuery("approvals", session))

    @router.post("/v1/approvals/{approval}", include_in_schema=False)
    async def decide(approval: str) -> Response:
        async def handle(exchange: JobResponse, data: Any) -> Any:
            job = BackendJob(name="approvals", decision=_decision(approval, data))
            return (await _relay(exchange, job)).run

        return JobResponse(service, "approvals", handle)

    @router.get("/v1/runs/{run}")
    async def get_run(run: str) -> Response:
        """How a run stands that is durable, has waited, or belongs to a session."""
        return await look_up(StateQuery("run", run))

    @router.get("/v1/sessions/{session:path}")
    async def get_session(session: str) -> Response:
        """A session's conversation and its runs."""
        return await look_up(StateQuery("session", session))

    @router.delete("/v1/sessions/{session:path}")
    async def delete_session(session: str) -> Response:
        """Delete a session and its runs. Their traces stay."""
        return await look_up(StateQuery("deletion", session))

    return router


async def _relay(exchange: JobResponse, job: BackendJob) -> JobResult:
    """Runs a job, and streams its events if the client asked for them.

    A stream ends with the event `done`, which holds the run, or with `error`.
    """
    if not exchange.wants_events:
        return await exchange.try_perform(job)

    async def relay(job_result: JobResult) -> None:
        await exchange.event(job_result.value)

    exchange.last_event = lambda error: error and {"type": "error", **error.body()}
    job_result = await exchange.try_perform(job, relay)
    if job_result.error is not None:
        raise job_result.error
    await exchange.event({"type": "done", **job_result.run})
    return job_result


def _decision(approval: str, data: Any) -> ApprovalDecision:
    try:
        body = DecisionBody.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0]) if fault["loc"] else "The body"
        message = f'{name} is wrong: {fault["msg"]}. Send {{"approved": true}}, or false.'
        raise ApiError(400, "invalid_value", message, name if fault["loc"] else None) from error
    if body.arguments and not body.approved:
        message = "A denial has no arguments. Leave them out, or approve."
        raise ApiError(400, "invalid_value", message, "arguments")
    return ApprovalDecision(approval, body.approved, body.arguments, body.reason or "")
