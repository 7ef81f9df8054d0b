"""Real servers on free loopback ports: in a thread, or as the command that users run."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
import httpx
from anyio.from_thread import start_blocking_portal
from prometheus_client.parser import text_string_to_metric_families

from orchestra import Orchestra
from orchestra.catalog import builtin_agents
from orchestra.http.listening import listen
from orchestra.server import lifecycle
from orchestra.server.local import LocalBackend
from orchestra.server.options import Access, ServerLimits
from orchestra.server.service import Service
from orchestra.testing import Capabilities, FunctionModel, Usage
from orchestra.tracing.store import TraceStore
from orchestra_engine.completion import Cell, Chunk, Completion, Timings

CHAT = "/v1/chat/completions"
HELLO = {"model": "default", "messages": [{"role": "user", "content": "Hello"}]}


class Client(httpx.Client):
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        super().__init__(base_url=self.url, timeout=120, trust_env=False)

    def events(self, path, body):
        """A stream's events, and whether it ended with [DONE]."""
        response = self.post(path, json={**body, "stream": True})
        assert response.headers["content-type"].startswith("text/event-stream"), response.text
        lines = [line.removeprefix("data: ") for line in response.text.splitlines() if line]
        return [json.loads(line) for line in lines if line != "[DONE]"], lines[-1] == "[DONE]"

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def begin(self, path, body, *, length=None):
        """A socket on which a request was sent and nothing was read."""
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(data)}"
        head += f"\r\nAuthorization: {self.headers.get('authorization')}"
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(head.encode() + b"\r\n\r\n" + data)
        return connection


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


@contextmanager
def thread_server(
    store, model=None, *, access=None, limits=None, engine=True, skills=(), **options
):
    """`model` is a Model or a function from a request to a reply."""
    model = FunctionModel(model) if callable(model) else model
    options = {"deep_model": None, "encoders": False, "store": store, **options}

    async def prepare():
        orchestra = Orchestra(model, **options)
        agents = builtin_agents() | orchestra.agents
        backend = LocalBackend(orchestra, agents, skills)
        service = Service(
            backend, backend.agents, limits or ServerLimits(), backend.skills, orchestra
        )
        return service if engine else None, anyio.Event()

    with start_blocking_portal() as portal, listen("127.0.0.1", 0) as listener:
        service, stop = portal.call(prepare)
        client = Client(listener.getsockname()[1])
        client.model, client.store = model, TraceStore(store)
        client.stop = lambda: portal.call(stop.set)
        arguments = (listener, service, client.store, access or Access(), stop)
        serving = portal.start_task_soon(lifecycle.serve, *arguments)
        try:
            with client:
                yield client
        finally:
            client.stop()
            serving.result()


@dataclass
class Command:
    process: subprocess.Popen
    log_path: Path
    client: Client | None = None

    @property
    def log(self):
        return self.log_path.read_text()

    def wait_for(self, pattern, seconds=240):
        def find():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not has_ended, self.log
            return match

        return eventually(find, seconds)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(90)


@contextmanager
def command_server(folder, *arguments, ready=r"Ready.*127\.0\.0\.1:(\d+)", env=None):
    """Runs `orchestra ARGUMENTS --port 0` in `folder`, which also holds its traces."""
    log_path = folder / "server.log"
    with log_path.open("w") as log:
        process = subprocess.Popen(
            [Path(sys.executable).with_name("orchestra"), *arguments, "--port", "0"],
            cwd=folder,
            env={
                **os.environ,
                "ORCHESTRA_DATA_DIR": str(folder),
                "ORCHESTRA_API_KEY": "",
                **(env or {}),
            },
            stderr=log,
        )
    command = Command(process, log_path)
    try:
        with Client(int(command.wait_for(ready)[1])) as command.client:
            yield command
    finally:
        try:
            command.stop()
        finally:
            process.kill()


class CanvasModel(FunctionModel):
    """Denoises "The sky is blue." in three passes, with one wrong draft on the way."""

    def __init__(self):
        capabilities = Capabilities(context_window=512, canvas=True, fill_in_middle=True)
        super().__init__(str, name="canvas", capabilities=capabilities)

    async def stream(self, request):
        self.requests.append(request)
        passes = [
            ("The", [Cell(" sky", "draft"), Cell("", "noise")]),
            (" sky", [Cell(" is", "pinned"), Cell(" green", "draft")]),
            (" is blue", [Cell("", "noise")]),
            ("", [Cell("", "noise")]),  # nothing changed, so no frame is sent
        ]
        for text, canvas in passes:
            yield Chunk(text=text, canvas=canvas if request.show_canvas else None)
        completion = Completion(
            text="The sky is blue.",
            usage=Usage(input_tokens=9, cached_tokens=4, output_tokens=6, passes=3),
            timings=Timings(prefill=1e-6, denoise=1e-6, batch_size=1),
        )
        yield Chunk(text=".", completion=completion)
