"""Runs a real client through the interface in which its user can speak while it works."""

import json
import re
import subprocess
from contextlib import contextmanager

import httpx


@contextmanager
def steered(client):
    """Gives an object with `run(task)`, which gives the closing message, and `interject(text)`."""
    kind = {"claude": _Claude, "codex": _Codex, "opencode": _Opencode}[client.name]
    command, pipe = [client.binary, *kind.arguments], subprocess.PIPE
    with subprocess.Popen(
        command, cwd=client.work, env=client.env, stdin=pipe, stdout=pipe, text=True
    ) as process:
        try:
            yield kind(process)
        finally:
            process.kill()


class _Lines:
    def __init__(self, process):
        self.process = process

    def write(self, record):
        print(json.dumps(record), file=self.process.stdin, flush=True)

    def read_until(self, **wanted):
        for record in map(json.loads, self.process.stdout):
            if wanted.items() <= record.items():
                return record
        raise AssertionError(f"The client ended before it sent {wanted}.")


class _Claude(_Lines):
    arguments = ("-p", "--verbose", "--input-format=stream-json", "--output-format=stream-json")

    def run(self, task):
        self.interject(task)
        return self.read_until(type="result")["result"]

    def interject(self, text):
        self.write({"type": "user", "message": {"role": "user", "content": text}})


class _Codex(_Lines):
    arguments = ("app-server",)

    def run(self, task):
        self.call("initialize", clientInfo={"name": "test", "version": "1"})
        self.write({"method": "initialized"})
        self.thread = self.call("thread/start", approvalPolicy="never")["thread"]["id"]
        text = [{"type": "text", "text": task}]
        self.turn = self.call("turn/start", threadId=self.thread, input=text)["turn"]["id"]
        said = None
        for record in map(json.loads, self.process.stdout):
            event = record.get("params") or {}
            if event.get("threadId") == self.thread:
                said = event.get("item", {}).get("text") or said
                if record["method"] == "turn/completed":
                    break
        return said

    def call(self, method, **params):
        self.write({"id": method, "method": method, "params": params})
        return self.read_until(id=method)["result"]

    def interject(self, text):
        params = {"threadId": self.thread, "expectedTurnId": self.turn}
        params["input"] = [{"type": "text", "text": text}]
        self.write({"id": "steer", "method": "turn/steer", "params": params})


class _Opencode:
    arguments = ("serve", "--hostname", "127.0.0.1")

    def __init__(self, process):
        found = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stdout)
        self.http = httpx.Client(
            base_url=next(filter(None, found))[0], timeout=600, trust_env=False
        )

    def run(self, task):
        self.session = self.http.post("/session", json={}).json()["id"]
        parts = self.send("message", task).json()["parts"]
        return "".join(part["text"] for part in parts if part["type"] == "text")

    def interject(self, text):
        self.send("prompt_async", text)

    def send(self, route, text):
        body = {"parts": [{"type": "text", "text": text}]}
        return self.http.post(f"/session/{self.session}/{route}", json=body).raise_for_status()
