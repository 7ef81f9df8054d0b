"""Runs, approvals and sessions as JSON, from the orchestra that holds them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python

from orchestra.runtime import Orchestra, Result
from orchestra.runtime.approvals import NotFoundError
from orchestra.server.errors import ApiError
from orchestra.server.jobs import StateQuery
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
    orchestra: Orchestra, agents: Mapping[str, Agent[Any, Any]], query: StateQuery
) -> dict[str, Any]:
    def describe(result: Result[Any]) -> dict[str, Any]:
        failure = result.error if result.steps.has_failed else None
        output = output_of(result, agents.get(result.steps.name))
        error = None if failure is None else ApiError.of(failure, is_logged=True)
        return run_json(result, output, error)

    if query.about == "approvals":
        approvals = await orchestra.approvals(query.id or None)
        return {"object": "list", "data": [asdict(approval) for approval in approvals]}
    if query.about == "run":
        return describe(await orchestra.result(query.id))
    messages, runs = await orchestra.history(query.id), await orchestra.runs(query.id)
    if not (messages or runs):
        raise NotFoundError(f"There is no session {query.id!r:.60}. Check the id.")
    if query.about == "deletion":
        await orchestra.forget(query.id)
        return {"id": query.id, "deleted": True}
    return {"id": query.id, "messages": messages, "runs": [describe(run) for run in runs]}
