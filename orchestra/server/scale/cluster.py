"""Starts a private Ray cluster on loopback, or joins a running one."""

from __future__ import annotations

import logging
import math
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from orchestra.http.loopback import is_loopback
from orchestra_engine.errors import InputError, OrchestraError

_OPEN_TO_NETWORK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_REMOTE_REPLICA_CPUS = 2


@dataclass(frozen=True)
class Fleet:
    replicas: int
    cpus: float | None = None
    gpus: float | None = None
    """The CPUs and GPUs of each replica. In a private cluster, None is an equal share of them."""
    requests: int = 16
    """The most requests that one replica holds. Further ones go to the next replica, or wait."""


def configure_ray_environment(address: str | None) -> None:
    """Sets the variables that turn off Ray's usage reports and keep a local cluster on loopback.

    Ray reads them as it is imported, and its processes inherit them.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        if "ray" in sys.modules and os.environ.get(_OPEN_TO_NETWORK) != "0":
            raise InputError("Ray was imported too early to stay on loopback. Use --ray-address.")
        # Serve opens one port for each replica on every interface, and has no setting for that.
        os.environ["RAY_AUTH_MODE"] = "token"
    if address is None or is_loopback(_host_of(address)):
        # Despite its name this holds on Linux too. Without it, Ray takes the address that it finds
        # by opening a socket towards a public DNS server, and listens on every interface.
        os.environ[_OPEN_TO_NETWORK] = "0"


@contextmanager
def ray_cluster(address: str | None, fleet: Fleet) -> Iterator[Fleet]:
    """Starts or joins a cluster, and yields `fleet` with its CPUs and GPUs filled in.

    Enter it on the main thread: a private cluster's processes end with the thread that began them.
    """
    configure_ray_environment(address)
    import ray

    with tempfile.TemporaryDirectory(prefix="orchestra-ray-") as folder:
        try:
            yield _start(fleet, Path(folder)) if address is None else _join(address, fleet)
        finally:
            ray.shutdown()


@contextmanager
def _temporary_home(folder: Path) -> Iterator[str]:
    """Sets HOME to `folder` while Ray's own processes start, and yields the user's real home.

    Unless its home holds a description of the cluster, Ray asks three clouds' metadata services
    where it is running, even with usage reports off.
    """
    home = Path.home()
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    if not (os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH")):
        token = home / ".ray" / "auth_token"  # where a server that joins this cluster will look
        if not token.exists():
            token.parent.mkdir(parents=True, exist_ok=True)
            token.touch(mode=0o600)
            token.write_text(secrets.token_hex(32))
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(token)
    os.environ["HOME"] = str(folder)
    try:
        yield str(home)
    finally:
        os.environ["HOME"] = str(home)


def _start(fleet: Fleet, folder: Path) -> Fleet:
    import ray

    # Ray's workers yield to every other process, so on a busy machine a replica would starve.
    os.environ.setdefault("RAY_worker_niceness", "0")
    try:
        with _temporary_home(folder) as home:
            ray.init(
                "local",
                num_cpus=None if fleet.cpus is None else math.ceil(fleet.cpus * fleet.replicas),
                resources={"TPU": 0},  # describing a TPU asks a metadata service too
                object_store_memory=256 * 2**20,
                include_dashboard=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": home}},
            )
    except Exception as error:  # Ray raises bare Exceptions
        raise OrchestraError(
            f"Ray did not start: {str(error).partition('. ')[0]}. On a very busy machine its "
            "processes miss their own deadlines, so try again, or see Ray's raylet.err."
        ) from error
    cpus = fleet.cpus
    if cpus is None:
        cpus = _round_down(ray.cluster_resources()["CPU"] / fleet.replicas)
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
            "and run this on one of its nodes. Set RAY_AUTH_TOKEN if it has a token."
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
