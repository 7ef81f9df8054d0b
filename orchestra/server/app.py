"""Builds the FastAPI app from the routers, error handlers and middleware."""

from __future__ import annotations

from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from orchestra.server.dashboard import dashboard_router
from orchestra.server.errors import ApiError
from orchestra.server.exchange import EXPOSED_HEADERS, HUNG_UP
from orchestra.server.guards import Guard
from orchestra.server.openapi import add_work_routes
from orchestra.server.options import Access, ServerLimits
from orchestra.server.otlp import otlp_router
from orchestra.server.routes import service_router
from orchestra.server.run_routes import run_router
from orchestra.server.schemas import describe_agent
from orchestra.server.service import Service
from orchestra.tracing.store import TraceStore
from orchestra_engine.errors import OrchestraError


def create_app(service: Service | None, store: TraceStore, access: Access) -> FastAPI:
    """Builds the app. Without a `service`, it has only the dashboard and the OTLP receiver."""
    app = FastAPI(
        title="Orchestra",
        version=version("orchestra-dllm"),
        docs_url=None,  # these two pages load their scripts from the internet
        redoc_url=None,
        # FastAPI is not traced: a run is the root of its own trace, and the dashboard's polling is
        # noise.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    limits = service.limits if service else ServerLimits()
    if service is not None:
        for name, agent in service.agents.items():
            describe_agent(name, agent)  # refuses an agent that cannot be served
        app.include_router(service_router(service))
        app.include_router(run_router(service))
    app.include_router(dashboard_router(service, store, limits))
    app.include_router(otlp_router(store, limits))
    if service is not None:
        document = app.openapi()
        add_work_routes(document, service.agents)
    expected = (ApiError, OrchestraError, HTTPException, RequestValidationError, ClientDisconnect)
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, access=access)
    if access.allowed_origins:  # outside the guard, because a preflight carries no key
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.allowed_origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=EXPOSED_HEADERS,
        )
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=HUNG_UP)
    if isinstance(error, HTTPException):
        message = f"There is no route {request.method} {request.scope['path']}. See /openapi.json."
        return ApiError(error.status_code, "unknown_route", message).response(error.headers)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        name = str(fault["loc"][-1])
        error = ApiError(400, "invalid_value", f"{name} is wrong: {fault['msg']}.", name)
    return ApiError.of(error).response()
