"""Starts a private Ray cluster that talks only to loopback, or joins a running one."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from unittest.mock import patch
from urllib.parse import urlsplit

from orchestra.server.options import is_loopback
from orchestra_engine.errors import InputError, OrchestraError

_LOOPBACK = "127.0.0.1"
_REMOTE_REPLICA_CPUS = 2


@dataclass(frozen=True)
class Fleet:
    replicas: int
    cpus: float | None = None
    gpus: float | None = None
    """For each replica. In a private cluster, None is an equal share of the machine."""
    requests: int = 16
    """The most that one replica holds. Further ones go to the next replica, or wait."""


def keep_ray_quiet(address: str | None) -> None:
    """Ray reads these as it is imported, and its processes inherit them."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None or is_loopback(_host_of(address)):
        # Despite its name this holds on Linux too. Without it, Ray replaces 127.0.0.1 by the
        # address that it finds by opening a socket towards a public DNS server, and listens on
        # every interface.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"


def keep_replica_on_loopback() -> None:
    """Call it in a replica's constructor.

    Serve then opens a gRPC port on every interface, whatever the node's address, and has no
    setting for it. On a loopback node it is bound to that address instead.
    """
    import ray
    from ray._common.tls_utils import add_port_to_grpc_server as add_port

    if ray.util.get_node_ip_address() == _LOOPBACK:
        target = "ray.serve._private.replica.add_port_to_grpc_server"
        patch(target, lambda server, _: add_port(server, f"{_LOOPBACK}:0")).start()


@contextmanager
def ray_cluster(address: str | None, fleet: Fleet) -> Iterator[Fleet]:
    """Yields the fleet with its shares filled in.

    Enter it on the main thread: a private cluster's processes end with the thread that began them.
    """
    keep_ray_quiet(address)
    import ray

    try:
        yield _start(fleet) if address is None else _join(address, fleet)
    finally:
        ray.shutdown()


def _start(fleet: Fleet) -> Fleet:
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node
    from ray._private.utils import get_num_cpus

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise InputError("Ray was imported too early to keep it on loopback. Use --ray-address.")
    # Ray's workers yield to every other process, so on a busy machine a replica would starve.
    os.environ.setdefault("RAY_worker_niceness", "0")
    cpus = _round_down(get_num_cpus() / fleet.replicas) if fleet.cpus is None else fleet.cpus
    # Even with its dashboard and usage reports off, Ray's API server asks three clouds' metadata
    # services where it is running. No setting stops that, and nothing here needs the server.
    no_api_server = patch.object(Node, "start_api_server")
    # The node's agent is then of no use either. In full it can take longer to start than the 15 s
    # that the node waits for it, so it runs as it does where the dashboard is not installed.
    minimal_agent = patch("ray._private.utils.get_dashboard_dependency_error", ImportError)
    with no_api_server, minimal_agent:
        try:
            ray.init(
                "local",
                num_cpus=math.ceil(cpus * fleet.replicas),
                resources={"TPU": 0},  # describing a TPU asks a metadata service too
                object_store_memory=256 * 2**20,
                include_dashboard=False,
                logging_level=logging.ERROR,
                _node_ip_address=_LOOPBACK,
            )
        except Exception as error:  # Ray raises bare Exceptions
            raise OrchestraError(
                f"Ray did not start: {str(error).partition('. ')[0]}. On a very busy machine its "
                "processes miss their own deadlines, so try again, or see Ray's raylet.err."
            ) from error
    gpus = ray.cluster_resources().get("GPU", 0)
    if (fleet.gpus or 0) * fleet.replicas > gpus:
        raise InputError(
            f"The replicas ask for {(fleet.gpus or 0) * fleet.replicas:g} GPUs, and this machine "
            f"has {gpus:g}. Lower --replica-gpus."
        )
    # A replica's share must lie on one GPU.
    share = gpus and _round_down(1 / math.ceil(fleet.replicas / gpus))
    return replace(fleet, cpus=cpus, gpus=share if fleet.gpus is None else fleet.gpus)


def _join(address: str, fleet: Fleet) -> Fleet:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError as error:
        raise InputError(
            f"The token for the Ray cluster at {address} is missing or wrong. "
            "Set RAY_AUTH_TOKEN to the one that the cluster was started with."
        ) from error
    except (ConnectionError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {address}. Start one with `ray start --head`, "
            "and run this on one of its nodes."
        ) from error
    cpus = _REMOTE_REPLICA_CPUS if fleet.cpus is None else fleet.cpus
    return replace(fleet, cpus=cpus, gpus=fleet.gpus or 0)


def _round_down(share: float) -> float:
    return math.floor(1000 * share) / 1000


def _host_of(address: str) -> str:
    try:
        parts = urlsplit(f"//{address}")
        if address == "auto" or (parts.hostname and parts.port and not parts.path):
            return parts.hostname or ""
    except ValueError:
        pass
    raise InputError(
        f"--ray-address is {address!r}. Give HOST:PORT or auto; Ray Client (ray://) cannot stream."
    )
