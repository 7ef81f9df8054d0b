"""The delay that a real proxy process adds, and its memory with many conversations.

    python -m benchmarks.proxy.speed delay
    python -m benchmarks.proxy.speed memory

The history is the largest public transcripts, one after another, as Messages requests. Each is
also sent straight to the upstream, which answers at once, and the difference is the delay.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.compaction.corpus import transcript_files
from orchestra.tracing.store import TraceStore
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.session.breakpoints import unmarked, with_mark_of
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.coding.transcripts.dialects import ANTHROPIC

HISTORY = 200_000
CONVERSATIONS = 32
MARK = {"cache_control": {"type": "ephemeral"}}


class Upstream(BaseHTTPRequestHandler):
    """It reports no usage, so the proxy's count stays the budget's. `x-size` is the body's."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        size = len(self.rfile.read(int(self.headers["content-length"])))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nx-size: %d\r\ncontent-length: 2\r\n\r\n{}" % size)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def proxy(upstream: int, *options: str) -> Iterator[tuple[int, psutil.Process, TraceStore]]:
    with tempfile.TemporaryDirectory() as state:
        command = [sys.executable, "-c", "from orchestra.cli import main; main()", "proxy"]
        command += ["--port", "0", "--upstream", f"http://127.0.0.1:{upstream}", "--state", state]
        with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as process:
            try:
                assert process.stderr is not None
                port = int(process.stderr.readline().split()[2].rpartition(":")[2])
                yield port, psutil.Process(process.pid), TraceStore(Path(state, "traces.db"))
            finally:
                process.terminate()


def timed(connection: HTTPConnection, data: bytes) -> tuple[float, int]:
    """Milliseconds, and how many bytes reached the upstream."""
    start = time.perf_counter()
    connection.request("POST", "/v1/messages", data)
    reply = connection.getresponse()
    reply.read()
    return 1000 * (time.perf_counter() - start), int(reply.headers["x-size"])


def requests_of(path: Path) -> Iterator[dict[str, Any]]:
    """Each request, marked for caching as Claude Code marks it."""
    transcript = load_transcript(path.read_bytes(), to="anthropic")
    system = "\n".join(ANTHROPIC.system_texts(transcript.body)) or "You are a coding agent."
    body = {"model": "scripted", "system": [{"type": "text", "text": system, **MARK}]}
    messages, marked = unmarked(transcript.messages), [{"content": [MARK]}]
    for index, message in enumerate(messages):
        if message["role"] == "assistant" and index and messages[index - 1]["role"] != "assistant":
            yield body | {"messages": with_mark_of(marked, messages[:index])}


def sized_requests(least: int, most: int) -> list[tuple[int, dict[str, Any]]]:
    counter, found = TokenCounter(), []
    size, earlier = 0, list[Any]()
    for path in sorted(transcript_files(), key=lambda path: -path.stat().st_size):
        messages: list[Any] = []
        for body in requests_of(path):
            size += counter.messages(body["messages"][len(messages) :], ANTHROPIC)
            messages = body["messages"]
            if size > most:
                return found
            if size >= least:
                found.append((size, body | {"messages": earlier + messages}))
        earlier += unmarked(messages)
    return found


def encode(body: dict[str, Any], conversation: int) -> bytes:
    opening = {"role": "user", "content": f"This is conversation {conversation}."}
    return json.dumps(body | {"messages": [opening, *body["messages"]]}).encode()


def wait_until_idle(process: psutil.Process) -> None:
    """Stands for the seconds that a model takes over its answer."""
    while process.cpu_percent(0.025) > 0:
        pass


def delay(upstream: int) -> None:
    requests = sized_requests(HISTORY - 35_000, HISTORY + 6000)
    cases = {
        "below the trigger": (["--trigger", "400000"], HISTORY - 10_000, 1),
        "trigger of 200,000": (["--trigger", str(HISTORY), "--target", "40000"], HISTORY - 5000, 3),
        "default limits": ([], 0, 1),
    }
    direct = HTTPConnection("127.0.0.1", upstream)
    for name, (options, least, repeats) in cases.items():
        added: dict[str, list[float]] = {"first seen": [], "request": [], "compaction": []}
        with proxy(upstream, *options) as (port, process, _):
            relayed = HTTPConnection("127.0.0.1", port)
            for conversation in range(repeats):
                previous = 0
                for body in (body for tokens, body in requests if tokens >= least):
                    data = encode(body, conversation)
                    straight, _ = timed(direct, data)
                    through, size = timed(relayed, data)
                    kind = "compaction" if size < 0.8 * previous else "request"
                    added[kind if previous else "first seen"].append(through - straight)
                    previous = size
                    wait_until_idle(process)
        for kind, times in added.items():
            if times:
                figures = f"median {median(times):.1f} ms, most {max(times):.1f}, of {len(times)}"
                print(f"{name}, {kind}: {figures}", flush=True)


def memory(upstream: int) -> None:
    """All arrive at once with 150,000 tokens unseen, and go on past 200,000 without a pause."""
    requests = [body for _, body in sized_requests(HISTORY - 50_000, HISTORY + 10_000)]
    with proxy(upstream) as (port, process, traces):

        def converse(conversation: int) -> None:
            connection = HTTPConnection("127.0.0.1", port)
            for body in requests[:: len(requests) // 10]:
                timed(connection, encode(body, conversation))

        peak = 0
        with ThreadPoolExecutor(CONVERSATIONS) as pool:
            running = [pool.submit(converse, number) for number in range(CONVERSATIONS)]
            while not all(future.done() for future in running):
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
        for future in running:
            future.result()
        time.sleep(0.5)
        ends = dict(
            traces.query("SELECT status, count(*) FROM steps WHERE name = 'compact' GROUP BY 1")
        )
        print(
            f"{CONVERSATIONS} conversations at once: a peak of {peak / 1e6:.0f} MB; "
            f"{ends.get('ok', 0)} compactions made, {ends.get('error', 0)} late or failed."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["delay", "memory"])
    measure = {"delay": delay, "memory": memory}[parser.parse_args().what]
    with Server(("127.0.0.1", 0), Upstream) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        measure(server.server_port)
