"""Runs, approvals and sessions as JSON, from the orchestra that holds them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python

from orchestra.runtime import Orchestra, Result
from orchestra.runtime.approvals import NotFoundError
from orchestra.server.errands import Inquiry
from orchestra.server.errors import ApiError
from orchestra_agents.agent import Agent


def run_json(result: Result[Any], output: Any, error: ApiError | None) -> dict[str, Any]:
    return {
        "id": result.id,
        "agent": result.steps.name,
        "session": result.session,
        "status": result.status,
        "output": output,
        "error": error and error.message,
        "approvals": [asdict(approval) for approval in result.approvals],
        "usage": asdict(result.usage) | {"cost": result.cost},
    }


def output_of(result: Result[Any], agent: Agent[Any, Any] | None) -> Any:
    if not result.ok:
        return None
    return to_jsonable_python(result.output) if agent is None else agent.dump(result.output)


async def look_up(
    orchestra: Orchestra, agents: Mapping[str, Agent[Any, Any]], inquiry: Inquiry
) -> dict[str, Any]:
    def describe(result: Result[Any]) -> dict[str, Any]:
        failure = result.error if result.steps.has_failed else None
        output = output_of(result, agents.get(result.steps.name))
        error = None if failure is None else ApiError.of(failure, is_logged=True)
        return run_json(result, output, error)

    if inquiry.about == "approvals":
        approvals = await orchestra.approvals(inquiry.id or None)
        return {"object": "list", "data": [asdict(approval) for approval in approvals]}
    if inquiry.about == "run":
        return describe(await orchestra.result(inquiry.id))
    messages, runs = await orchestra.history(inquiry.id), await orchestra.runs(inquiry.id)
    if not (messages or runs):
        raise NotFoundError(f"There is no session {inquiry.id!r:.60}. Check the id.")
    if inquiry.about == "deletion":
        await orchestra.forget(inquiry.id)
        return {"id": inquiry.id, "deleted": True}
    return {"id": inquiry.id, "messages": messages, "runs": [describe(run) for run in runs]}
