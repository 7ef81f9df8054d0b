"""A loopback server of Chat Completions that plays scripted replies and faults."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = b"data: [DONE]\n\n"
CUT = object()
"""Drops the connection in the middle of the body."""
HANG = object()
"""Sends nothing more until the client leaves."""


@dataclass
class Status:
    code: int
    body: object = ""
    headers: dict = field(default_factory=dict)


def delta(content=None, finish=None, top=None, **fields):
    choice = {"index": 0, "delta": {"content": content, **fields}, "finish_reason": finish}
    return {"object": "chat.completion.chunk", "choices": [choice], **(top or {})}


def usage(prompt=10, completion=2, **fields):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, **fields}
    return {"choices": [], "usage": counts}


def says(*pieces, finish="stop", counts=None):
    return [*map(delta, pieces), delta(finish=finish), counts or usage(), DONE]


def call_part(index, id=None, name=None, arguments="", **fields):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **fields}


def refusal(status, message, headers=None, **fields):
    return Status(status, {"error": {"message": message, **fields}}, headers or {})


class MockServer(ThreadingHTTPServer):
    """Each entry of `script` is a `Status`, a list of events, or a function of the request's body
    that returns one of those. The last entry repeats."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = []
        self.listing = Status(404)
        self.bodies, self.headers, self.paths, self.ports = [], [], [], []
        self.listings_asked = 0
        self.client_left = threading.Event()
        self.lock = threading.Lock()
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}/v1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.server.listings_asked += 1
        self.send_whole(self.server.listing)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server = self.server
        with server.lock:
            server.bodies.append(body)
            server.headers.append(self.headers)
            server.paths.append(self.path)
            server.ports.append(self.client_address[1])
            reply = server.script.pop(0) if len(server.script) > 1 else server.script[0]
        reply = reply(body) if callable(reply) else reply
        if isinstance(reply, Status):
            self.send_whole(reply)
        else:
            self.send_events(reply)

    def send_whole(self, status):
        is_text = isinstance(status.body, str)
        data = (status.body if is_text else json.dumps(status.body)).encode()
        self.send_response(status.code)
        self.send_header("content-type", "text/html" if is_text else "application/json")
        for name, value in {"content-length": len(data), **status.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def send_events(self, events):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events:
            if event is HANG:
                self.rfile.read(1)
                self.server.client_left.set()
            if event is CUT or event is HANG:
                self.close_connection = True
                return
            if isinstance(event, dict):
                event = f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass
