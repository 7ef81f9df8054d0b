"""Runs jobs on the replicas of a Ray Serve deployment."""

from __future__ import annotations

import logging
import re
import socket
from typing import Any

import anyio
import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.config import RequestRouterConfig
from ray.serve.exceptions import RayServeException

from orchestra.http.listening import url_of
from orchestra.http.loopback import is_loopback
from orchestra.server.errors import ApiError, logger
from orchestra.server.jobs import BackendJob, JobResult, Listener, ServedModel
from orchestra.server.options import Access
from orchestra.server.otlp import PATH as OTLP_PATH
from orchestra.server.scale.affinity import affinity_key
from orchestra.server.scale.cluster import Fleet
from orchestra.server.scale.replica import Collector, Replica
from orchestra.server.spec import ServerSpec
from orchestra_agents.context import Tier
from orchestra_engine.errors import ModelLoadError

_ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
_LOGGING = {"log_level": "WARNING", "enable_access_log": False}
_HEALTH_CHECK_SECONDS = 2
_GRACE_SECONDS = 5  # lets a replica report its own timeout, with the trace's id


class RayBackend:
    def __init__(self, spec: ServerSpec, fleet: Fleet, access: Access, port: int) -> None:
        self._spec = spec
        self._fleet = fleet
        # A server that starts again takes over the deployment that a killed one left.
        self._name = f"orchestra-{socket.gethostname()}-{port}"
        host = ray.util.get_node_ip_address() if access.host in ("0.0.0.0", "::") else access.host
        self._collector = Collector(url_of(host, port) + OTLP_PATH, access.api_key)
        self._handle: Any = None
        if is_loopback(host) and sum(node["Alive"] for node in ray.nodes()) > 1:
            logger.warning("Replicas on other nodes cannot send traces to %s. Set --host.", host)

    async def start(self) -> dict[Tier, ServedModel]:
        self._handle = await anyio.to_thread.run_sync(self._deploy, abandon_on_cancel=True)
        models: dict[Tier, ServedModel] = await self._handle.models.remote()
        return models

    async def perform(self, job: BackendJob, listener: Listener | None) -> JobResult:
        handle = self._handle.options(stream=bool(listener), session_id=affinity_key(job) or "")
        call = (handle.stream if listener else handle.perform).remote(job)
        answer: JobResult | ApiError | None = None
        try:
            with anyio.fail_after(job.timeout and job.timeout + _GRACE_SECONDS):
                if listener is None:
                    answer = await call
                else:
                    async for answer in call:
                        if isinstance(answer, JobResult) and answer.is_event:
                            await listener(answer)
        except (RayError, RayServeException) as error:
            # It is not sent again here: part of it may have run, and an agent may have effects.
            logger.warning("A request was lost with its replica (%s).", type(error).__name__)
            message = "The replica that held this request stopped. Send the request again."
            raise ApiError(503, "replica_lost", message) from error
        except BaseException:
            call.cancel()
            raise
        if isinstance(answer, ApiError):
            raise answer
        assert answer is not None
        return answer

    async def keep_recovering(self) -> None:
        """Does nothing here. The replicas recover runs, since they have the models."""

    async def problem(self) -> str | None:
        try:
            status = await anyio.to_thread.run_sync(serve.status)
        except (RayError, RayServeException):
            return "The Ray cluster does not answer. Check it with `ray status`."
        application = status.applications.get(self._name)
        deployments = application.deployments.values() if application else ()
        counts = (count for each in deployments for count in each.replica_states.items())
        if any(state == "RUNNING" and number for state, number in counts):
            return None
        return "No replica is running. Ray is starting new ones."

    async def aclose(self) -> None:
        try:
            await anyio.to_thread.run_sync(serve.delete, self._name)
        except (RayError, RayServeException) as error:
            logger.warning("The application %s may be left in Ray: %s", self._name, error)

    def _deploy(self) -> Any:
        fleet = self._fleet
        # In this process Serve narrates its start, and warns of a dead replica once a request.
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        serve.start(proxy_location="Disabled", logging_config=_LOGGING)
        router: dict[str, Any] = {
            "request_router_class": _ROUTER,
            "request_router_kwargs": {"num_fallback_replicas": fleet.replicas - 1},
        }
        deployment = serve.deployment(
            Replica,
            num_replicas=fleet.replicas,
            ray_actor_options={"num_cpus": fleet.cpus, "num_gpus": fleet.gpus},
            max_ongoing_requests=fleet.requests,
            health_check_period_s=_HEALTH_CHECK_SECONDS,
            graceful_shutdown_wait_loop_s=0.2,
            max_constructor_retry_count=fleet.replicas,
            logging_config=_LOGGING,
            request_router_config=RequestRouterConfig(**router),
        )
        replica = deployment.bind(self._spec, self._collector, max(1, int(fleet.cpus or 0)))
        try:
            return serve.run(replica, name=self._name, route_prefix=None)
        except RuntimeError as error:  # its text ends with the replica's traceback
            cause = re.sub(r"^[\w.]+: ", "", str(error).strip().splitlines()[-1])
            raise ModelLoadError(f"A replica could not start. {cause}") from error
