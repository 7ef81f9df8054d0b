"""A provider on loopback that follows a script, in Messages, Responses and Chat Completions.

Like a real one, it refuses invalid requests, signs its thinking over the history, keeps a prefix
cache and reports usage. A token is four characters of JSON.

    with ScriptedProvider(in_order(Shell("pytest -q"), Say("The tests pass."))) as provider:
        ...  # point a client at provider.url
    provider.turns  # the requests that offered a shell tool
"""

import hashlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from orchestra_agents.coding.transcripts import check_request
from orchestra_agents.coding.transcripts.tools import defined_tools

ROUTES = {"messages": "anthropic", "responses": "responses", "completions": "chat"}
SHELLS = ("Bash", "bash", "exec")
LOOKBACK = 20
"""How many blocks before a breakpoint Anthropic searches for a cached prefix."""


@dataclass
class Say:
    text: str


@dataclass
class Call:
    name: str
    arguments: dict
    namespace: str | None = None


@dataclass
class Script:
    """JavaScript for `exec`, through which Codex's default model reaches most of its tools."""

    source: str


@dataclass
class Shell:
    """A call of whichever shell tool the client has."""

    command: str


@dataclass
class Refuse:
    status: int
    message: str = "Refused by the script."


@dataclass
class Cut:
    """Half of a reply's stream, and then a closed connection."""

    reply: object


@dataclass
class Seen:
    path: str
    headers: dict
    raw: bytes
    body: dict
    format: str
    reply: object = None
    faults: list = field(default_factory=list)
    tokens: int = 0
    cached: int = 0
    output: int = 20

    @property
    def messages(self):
        return self.body["input" if self.format == "responses" else "messages"]

    @property
    def tools(self):
        added = (m["tools"] for m in self.messages if m.get("type") == "additional_tools")
        lists = (self.body.get("tools"), *added)
        return [name for tools in lists for _, name, _ in defined_tools(tools)]

    @property
    def shell(self):
        return next((name for name in SHELLS if name in self.tools), None)

    @property
    def text(self):
        return json.dumps(self.messages, ensure_ascii=False)


def in_order(*replies):
    """One reply for each request that offers a shell. Titles, and all later ones, get DONE."""
    pending = list(replies)
    return lambda seen: pending.pop(0) if seen.shell and pending else Say("DONE")


def blocks_of(body, kind):
    """A request as the model reads it: (JSON, whether it is a cache breakpoint, the block)."""
    system = body.get("system") or body.get("instructions") or []
    messages = body["input" if kind == "responses" else "messages"]
    tools = {"role": "tools", "content": body.get("tools") or []}
    for message in (tools, {"role": "system", "content": system}, *messages):
        content = message.get("content") if kind == "anthropic" else [message]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if not str(block.get("text")).startswith("x-anthropic-billing-header"):
                plain = {key: value for key, value in block.items() if key != "cache_control"}
                text = json.dumps([message.get("role"), plain], sort_keys=True, ensure_ascii=False)
                yield text, "cache_control" in block, block


class PrefixCache:
    """Anthropic's is written at breakpoints and read near them; OpenAI's holds every prefix."""

    def __init__(self):
        self.prefixes = set()

    def read(self, body, kind, count=lambda text: len(text) // 4):
        """A request's tokens, and how many of them were cached."""
        digest, ends, marks, total = hashlib.sha256(), [], [], 0
        for text, is_marked, _ in blocks_of(body, kind):
            digest.update(text.encode())
            total += count(text)
            if is_marked or kind != "anthropic":
                marks.append(len(ends))
            ends.append((digest.digest(), total))
        near = {at for mark in marks for at in range(max(0, mark - LOOKBACK), mark + 1)}
        cached = max((ends[at][1] for at in near if ends[at][0] in self.prefixes), default=0)
        self.prefixes.update(ends[mark][0] for mark in marks)
        return total, cached


def signatures(body):
    """Each thinking block with the signature that it should have; last, that of a new one."""
    digest = hashlib.sha256()
    for text, _, block in blocks_of(body, "anthropic"):
        if block.get("type") == "thinking":
            yield block, digest.hexdigest()
        else:
            digest.update(text.encode())
    yield None, digest.hexdigest()


class ScriptedProvider(ThreadingHTTPServer):
    """`script` takes a `Seen` and gives a reply. With `thinks`, Messages replies are signed."""

    def __init__(self, script=None, *, thinks=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.thinks = script or in_order(), thinks
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen, self.cache, self.lock = [], PrefixCache(), threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients drop their connections as they exit."""

    @property
    def turns(self):
        return [seen for seen in self.seen if seen.shell]

    @property
    def faults(self):
        return [fault for seen in self.seen for fault in seen.faults]

    def answer(self, seen):
        """The events of the reply, or None if it is a refusal."""
        self.seen.append(seen)
        seen.faults = check_request(seen.body, ready=True)
        signature = None
        if self.thinks and seen.format == "anthropic":
            *earlier, (_, signature) = signatures(seen.body)
            if any(block["signature"] != right for block, right in earlier):
                seen.faults.append("A thinking block is bound to another history.")
        try:
            seen.reply = Refuse(400, seen.faults[0]) if seen.faults else self.script(seen)
        except Exception as error:
            seen.faults.append(f"The script raised {error!r}.")
            seen.reply = Refuse(400, seen.faults[-1])
        if isinstance(seen.reply, Refuse):
            return None
        seen.tokens, seen.cached = self.cache.read(seen.body, seen.format)
        reply = seen.reply.reply if isinstance(seen.reply, Cut) else seen.reply
        if isinstance(reply, Shell):
            arguments = {"command": reply.command, "description": "Run a command"}
            given = json.dumps({"cmd": reply.command, "yield_time_ms": 30_000})
            script = Script(f"text(await tools.exec_command({given}))")
            reply = script if seen.shell == "exec" else Call(seen.shell, arguments)
        write = {"anthropic": _messages, "responses": _responses, "chat": _chat}[seen.format]
        return write(f"{len(self.seen):05}", reply, seen, signature)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_error(426 if "upgrade" in self.headers else 404)

    do_HEAD = do_GET

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        route = self.path.partition("?")[0].rpartition("/")[2]
        if route == "count_tokens":
            tokens, _ = PrefixCache().read(json.loads(raw), "anthropic")
            return self.send_json(200, {"input_tokens": tokens})
        if route not in ROUTES:
            return self.send_error(404)
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.path, headers, raw, json.loads(raw), ROUTES[route])
        with self.server.lock:
            events = self.server.answer(seen)
        if events is None:
            kind = "rate_limit_error" if seen.reply.status == 429 else "invalid_request_error"
            error = {"type": "error", "error": {"type": kind, "message": seen.reply.message}}
            return self.send_json(seen.reply.status, error)
        if seen.format == "anthropic" and not seen.body.get("stream"):
            return self.send_json(200, _whole_message(events))
        self.send_stream(events, is_cut=isinstance(seen.reply, Cut))

    def send_json(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        if status == 429:
            self.send_header("retry-after", "1")
        self.end_headers()
        self.wfile.write(data)

    def send_stream(self, events, is_cut):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events[: max(1, len(events) // 2 - 1)] if is_cut else events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.close_connection = is_cut
        if not is_cut:
            self.wfile.write(b"0\r\n\r\n")


def _messages(number, reply, seen, signature):
    if is_call := isinstance(reply, Call):
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": reply.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
    parts = [(block, delta)]
    if signature:
        thought = {"type": "thinking", "thinking": "", "signature": ""}
        parts.insert(0, (thought, {"type": "signature_delta", "signature": signature}))
    usage = {
        "input_tokens": 0,
        "cache_read_input_tokens": seen.cached,
        "cache_creation_input_tokens": seen.tokens - seen.cached,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    message |= {"model": seen.body["model"], "usage": usage}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (block, delta) in enumerate(parts):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop = {"stop_reason": "tool_use" if is_call else "end_turn"}
    end = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": seen.output}}
    return [*events, end, {"type": "message_stop"}]


def _whole_message(events):
    content = []
    for event in events:
        if event["type"] == "content_block_start":
            content.append(dict(event["content_block"]))
        elif event["type"] == "content_block_delta":
            [(key, value)] = [item for item in event["delta"].items() if item[0] != "type"]
            content[-1] |= {"input": json.loads(value)} if key == "partial_json" else {key: value}
    return events[0]["message"] | events[-2]["delta"] | {"content": content}


def _responses(number, reply, seen, _):
    if isinstance(reply, Script):
        item = {"type": "custom_tool_call", "id": f"ctc_{number}", "call_id": f"call_{number}"}
        item |= {"name": "exec", "input": reply.source}
    elif isinstance(reply, Call):
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
        item |= {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        item |= {"namespace": reply.namespace} if reply.namespace else {}
    else:
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
        item |= {"content": [{"type": "output_text", "text": reply.text}]}
    usage = {"input_tokens": seen.tokens, "output_tokens": 20, "total_tokens": seen.tokens + 20}
    usage["input_tokens_details"] = {"cached_tokens": seen.cached}
    response = {"id": f"resp_{number}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response | {"output": [item], "usage": usage}},
    ]


def _chat(number, reply, seen, _):
    if is_call := isinstance(reply, Call):
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
    delta = {"tool_calls": [call]} if is_call else {"content": reply.text}
    usage = {"prompt_tokens": seen.tokens, "completion_tokens": 20}
    usage["prompt_tokens_details"] = {"cached_tokens": seen.cached}
    chunk = {"id": f"chat_{number}", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if is_call else "stop"}
    return [
        chunk | {"choices": [{"index": 0, "delta": {"role": "assistant"}}]},
        chunk | {"choices": [{"index": 0, "delta": delta}]},
        chunk | {"choices": [end], "usage": usage},
        "[DONE]",
    ]
