"""`orchestra serve`: the model, the agents and the dashboard over HTTP."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import anyio
import typer

from orchestra.cli.common import DeepModelOption, ModelOption, new_app
from orchestra.cli.run import AuditOption, RoutesOption, ToolsOption, read_routes, read_tools
from orchestra.http.listening import listen
from orchestra.server.launch import require_extra
from orchestra.server.options import KEY_VARIABLE, Access, ServerLimits
from orchestra.server.scale.cluster import Fleet, configure_ray_environment, ray_cluster
from orchestra.tracing.store import TraceStore
from orchestra_engine.errors import InputError
from orchestra_engine.settings import read_settings

app = new_app()


@app.command()
def serve(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODULE:NAME]", help="Your own Orchestra, agent or list of agents."
        ),
    ] = None,
    model: ModelOption = "default",
    deep_model: DeepModelOption = "default",
    tools: ToolsOption = None,
    routes: RoutesOption = None,
    skill: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Serve it as a model and as an agent. Repeatable."),
    ] = None,
    audit: AuditOption = 0,
    host: Annotated[
        str, typer.Option(help=f"Any but a loopback address needs a key in {KEY_VARIABLE}.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A name that the server answers to. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(help="An origin whose pages may call it. Repeatable.")
    ] = None,
    store: Annotated[
        Path | None, typer.Option(help="The trace file, if not the one `orchestra trace` reads.")
    ] = None,
    durable: Annotated[
        str | None,
        typer.Option(metavar="FILE|URL", help="Keep runs and sessions in SQLite or Postgres."),
    ] = None,
    max_requests: Annotated[
        int, typer.Option(min=1, help="Running and waiting together. Beyond it: 429.")
    ] = ServerLimits.requests,
    max_body_mib: Annotated[
        int, typer.Option(min=1, help="Beyond it: 413.")
    ] = ServerLimits.body_mib,
    timeout: Annotated[
        float, typer.Option(min=1, help="Seconds for a request. Then: 504.")
    ] = ServerLimits.run_seconds,
    drain: Annotated[
        float, typer.Option(min=0, help="Seconds that open requests get after SIGTERM.")
    ] = ServerLimits.drain_seconds,
    replicas: Annotated[
        int | None, typer.Option(min=1, help="Run this many engines on Ray Serve.")
    ] = None,
    ray_address: Annotated[
        str | None, typer.Option(help="HOST:PORT or auto. Without it, Ray starts on loopback.")
    ] = None,
    replica_cpus: Annotated[
        float | None, typer.Option(min=0, help="Default: an equal share here, 2 on a cluster.")
    ] = None,
    replica_gpus: Annotated[
        float | None, typer.Option(min=0, help="Default: an equal share here, 0 on a cluster.")
    ] = None,
    replica_requests: Annotated[
        int, typer.Option(min=1, help="What one replica holds before the next takes over.")
    ] = Fleet.requests,
) -> None:
    """Serve the model, the sub-agents and the dashboard over HTTP."""
    require_extra("serve")
    from orchestra.server import lifecycle
    from orchestra.server.jobs import JobBackend
    from orchestra.server.service import Service
    from orchestra.server.spec import ServerSpec

    if replicas is None and (ray_address, replica_cpus, replica_gpus) != (None, None, None):
        raise InputError("The options for Ray need a number of replicas. Add --replicas N.")
    access = Access(
        host=host,
        api_key=read_settings().api_key,
        allowed_hosts=allow_host or (),
        allowed_origins=[origin.rstrip("/") for origin in allow_origin or ()],
    )
    limits = ServerLimits(
        body_mib=max_body_mib,
        requests=max_requests,
        run_seconds=timeout,
        drain_seconds=drain,
    )
    spec = ServerSpec(
        target=target,
        model=model,
        deep_model=deep_model,
        tools=read_tools(tools),
        routes=read_routes(routes),
        skills=skill or (),
        audit=audit,
        durable=durable or False,
    )
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port))
        if replicas is not None:
            require_extra("ray")
            configure_ray_environment(ray_address)  # before the user's module can import Ray
        local = spec.build()
        backend: JobBackend = local
        if replicas is not None:
            from orchestra.server.scale.backend import RayBackend

            wanted = Fleet(replicas, replica_cpus, replica_gpus, replica_requests)
            fleet = stack.enter_context(ray_cluster(ray_address, wanted))
            backend = RayBackend(spec, fleet, access, listener.getsockname()[1])
        traces = TraceStore(local.orchestra.keep_runs(store))
        service = Service(backend, local.agents, limits, local.skills, local.orchestra)
        anyio.run(lifecycle.serve, listener, service, traces, access)
