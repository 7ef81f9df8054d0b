"""Runs a coding agent beside a proxy, as if the shell had started it."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestra._signals import passing_signals
from orchestra.proxy.clients import CLIENTS, Launch
from orchestra.proxy.serving import Proxy
from orchestra_engine.errors import InputError


def find_client(name: str) -> str:
    program = shutil.which(name)
    if program is None:
        raise InputError(f"There is no {name} on PATH. Install it, or add its folder to PATH.")
    return os.path.abspath(program)


def run_client(
    name: str, program: str, arguments: Sequence[str], proxy: Proxy, warn: Callable[[str], None]
) -> int:
    """Gives the client's exit status, or minus the signal that ended it."""
    with tempfile.TemporaryDirectory(prefix="orchestra-") as scratch:
        launch = Launch(
            program,
            list(arguments),
            dict(os.environ),
            proxy.listen,
            proxy.state.omitted,
            Path(scratch),
        )
        CLIENTS[name](launch)
        for warning in launch.warnings:
            warn(f"{warning} It runs without compaction.")
        _bypass_http_proxies(launch.environment)
        with proxy.running():
            return _wait([launch.program, *launch.arguments], launch.environment)


def _bypass_http_proxies(environment: dict[str, str]) -> None:
    """Adds 127.0.0.1 to `NO_PROXY` if an HTTP proxy is set.

    The client must not send a request for our port, with its key, to a company's proxy.
    """
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        hosts = environment.get("no_proxy") or environment.get("NO_PROXY")
        if hosts != "*":
            hosts = f"{hosts},127.0.0.1" if hosts else "127.0.0.1"
            environment |= {"no_proxy": hosts, "NO_PROXY": hosts}


def _wait(command: list[str], environment: dict[str, str]) -> int:
    """Runs the client in our terminal and process group, and returns its exit status."""
    with passing_signals(stops=True) as adopt:
        try:
            child = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise InputError(f"Cannot run {command[0]}: {error.strerror}. Reinstall it.") from error
        adopt(child)
        return child.wait() if os.name == "nt" else _follow(child)


def _follow(child: subprocess.Popen[bytes]) -> int:
    """Waits for the client to exit, stopping this process whenever the client stops.

    At Ctrl-Z the client may stop only itself, while the shell waits for this process to stop too.
    """
    while os.WIFSTOPPED(status := _next_status(child)):
        os.kill(os.getpid(), signal.SIGSTOP)
        os.kill(child.pid, signal.SIGCONT)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode


def _next_status(child: subprocess.Popen[bytes]) -> int:
    """Waits until the child stops or exits, and returns its wait status.

    It polls, because a signal may land on any thread, and its handler runs only once the main
    thread wakes.
    """
    while True:
        changed, status = os.waitpid(child.pid, os.WUNTRACED | os.WNOHANG)
        if changed:
            return status
        time.sleep(0.05)
