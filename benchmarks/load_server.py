"""A real `orchestra serve` process on a free loopback port, with the load's tools and routes."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.load_work import ROUTES, TOOLS


class Server:
    def __init__(self, url: str, process: psutil.Process) -> None:
        self.url, self.process = url, process
        self._idle: list[httpx.AsyncClient] = []  # one pool for all costs CPU that the engine needs

    async def call(self, agent: str, input: Any) -> None:
        if not self._idle:
            self._idle.append(httpx.AsyncClient(timeout=None, verify=False, trust_env=False))
        client = self._idle.pop()
        try:
            (await client.post(f"{self.url}/v1/agents/{agent}", json=input)).raise_for_status()
        finally:
            self._idle.append(client)

    def metric(self, name: str) -> int:
        text = httpx.get(f"{self.url}/metrics", trust_env=False, timeout=60).text
        families = text_string_to_metric_families(text)
        return int(sum(s.value for family in families for s in family.samples if s.name == name))


@contextmanager
def start_server(folder: Path, *arguments: str) -> Iterator[Server]:
    """`folder` gets its log, and its traces as server.db."""
    command = [str(Path(sys.executable).with_name("orchestra")), "serve", *arguments]
    for name, content in {"tools": TOOLS, "routes": ROUTES}.items():
        (folder / name).write_text(json.dumps(content))
        command += [f"--{name}", str(folder / name)]
    command += ["--port", "0", "--store", str(folder / "server.db")]
    environment = {**os.environ, "ORCHESTRA_API_KEY": ""}
    log = folder / "log"
    with log.open("w") as out, subprocess.Popen(command, stderr=out, env=environment) as process:
        try:
            print("Starting the server.", file=sys.stderr)
            while not (ready := re.search(r"Ready.* (http://\S+)/v1", log.read_text())):
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.2)
            yield Server(ready[1], psutil.Process(process.pid))
        finally:
            process.terminate()
