"""The routes that use the backend: OpenAI's, Mercury's, the agents', health and metrics."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import Response

from orchestra.server.exchange import JobResponse
from orchestra.server.generation import GENERATION_ROUTES, generate
from orchestra.server.jobs import BackendJob
from orchestra.server.parameters import ReadBody, parse
from orchestra.server.replies import Json, usage_json
from orchestra.server.schemas import describe_agent
from orchestra.server.service import ALIASES, Service


def service_router(service: Service) -> APIRouter:
    router = APIRouter()
    created = int(time.time())

    def offer(path: str, route: str, handle: Callable[[JobResponse, Any], Awaitable[Any]]) -> None:
        async def endpoint() -> Response:
            return JobResponse(service, route, handle)

        router.add_api_route(path, endpoint, methods=["POST"], include_in_schema=False)

    for path, (route, body) in GENERATION_ROUTES.items():
        offer(path, route, partial(generate, body))
    offer("/v1/read", "read", _read)

    @router.get("/v1/agents")
    async def list_agents() -> Json:
        """The agents, each with the JSON Schema of its input and of its output."""
        agents = [describe_agent(name, agent) for name, agent in service.agents.items()]
        return {"object": "list", "data": agents}

    @router.get("/v1/models")
    async def list_models() -> Json:
        """The loaded models, also as `default` and `deep`; the skills; your agents that chat."""
        await service.ready.wait()
        names = [
            name for tier, model in service.models.items() for name in (model.name, ALIASES[tier])
        ]
        names += service.skills
        names += [name for name in service.own_agents if name in service.chat_inputs]
        return {"object": "list", "data": [await get_model(name) for name in dict.fromkeys(names)]}

    @router.get("/v1/models/{model:path}")
    async def get_model(model: str) -> Json:
        await service.ready.wait()
        capabilities = service.served(model).capabilities
        return {
            "id": model,
            "object": "model",
            "created": created,
            "owned_by": "orchestra",
            "context_length": capabilities.context_window,
            "capabilities": asdict(capabilities),
        }

    @router.get("/healthz")
    async def health() -> Json:
        """200 when ready; 503 while the model loads or the server drains. It needs no key."""
        await service.check_health()
        return {"status": "ok"}

    @router.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router


async def _read(exchange: JobResponse, data: Any) -> Json:
    body = parse(ReadBody, data)
    tier = exchange.service.tier_of(body.model)
    reading = await exchange.perform(
        BackendJob(name=exchange.route, request=body.request(), tier=tier)
    )
    return {
        "answers": reading.answers,
        "usage": usage_json(reading.usage),
        "timings": reading.timings,
    }
