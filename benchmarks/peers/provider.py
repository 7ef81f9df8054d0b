"""A provider on loopback that answers three APIs from a function. It shares no code with ours."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Provider:
    """`answer(message)` gives a text, or a tool's name and its arguments."""

    def __init__(self, answer):
        self.answer, self.keys, self.bodies = answer, {"good"}, []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        provider, raw = self.server.provider, self.rfile.read(int(self.headers["content-length"]))
        provider.bodies.append(raw)
        key = self.headers.get("x-api-key") or self.headers.get("authorization", "").split(" ")[-1]
        if key not in provider.keys:
            return self._send(
                401, "application/json", json.dumps({"error": {"message": "Bad key"}})
            )
        body = json.loads(raw)
        turns = body.get("messages") or body["input"]
        message = turns if isinstance(turns, str) else turns[-1].get("content", "")
        api = {"completions": _chat, "responses": _responses, "messages": _messages}
        answer = provider.answer(message) if isinstance(message, str) else "An image."
        whole, events = api[self.path.partition("?")[0].rpartition("/")[2]](answer)
        if not body.get("stream"):
            return self._send(200, "application/json", json.dumps(whole))
        lines = (f"event: {e.get('type', 'chunk')}\ndata: {json.dumps(e)}\n\n" for e in events)
        self._send(200, "text/event-stream", "".join(lines))

    def _send(self, status, kind, text):
        content = gzip.compress(text.encode())
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-encoding", "gzip")
        self.send_header("content-length", len(content))
        self.end_headers()
        self.wfile.write(content)


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(answer):
    if isinstance(answer, str):
        message, ending = {"content": answer}, "stop"
        deltas = [{"content": half} for half in _halves(answer)]
    else:
        function = {"name": answer[0], "arguments": json.dumps(answer[1])}
        call, ending = {"id": "call_1", "type": "function", "function": function}, "tool_calls"
        message, (first, rest) = {"tool_calls": [call]}, _halves(function["arguments"])
        parts = (
            call | {"function": function | {"arguments": first}},
            {"function": {"arguments": rest}},
        )
        deltas = [{"tool_calls": [{"index": 0, **part}]} for part in parts]
    frame = {"id": "chatcmpl-1", "created": 1, "model": "m", "object": "chat.completion"}
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": ending}
    usage = {"prompt_tokens": 400, "completion_tokens": 20, "total_tokens": 420}
    choices = [{"delta": {"role": "assistant"}}, *({"delta": delta} for delta in deltas)]
    choices.append({"delta": {}, "finish_reason": ending})
    chunk = frame | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, **each}]} for each in choices]
    return frame | {"choices": [choice], "usage": usage}, events


def _responses(answer):
    if isinstance(answer, str):
        part = {"type": "output_text", "text": answer, "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}
    else:
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": answer[0]}
        item["arguments"] = json.dumps(answer[1])
    whole = {"id": "resp_1", "object": "response", "status": "completed", "model": "m"}
    whole |= {"output": [item], "usage": {"input_tokens": 400, "output_tokens": 20}}
    begun = {
        "type": "response.created",
        "response": whole | {"status": "in_progress", "output": []},
    }
    return whole, [begun, {"type": "response.completed", "response": whole}]


def _messages(answer):
    if isinstance(answer, str):
        block, ending = {"type": "text", "text": answer}, "end_turn"
        begun = block | {"text": ""}
        deltas = [{"type": "text_delta", "text": half} for half in _halves(answer)]
    else:
        block = {"type": "tool_use", "id": "toolu_1", "name": answer[0], "input": answer[1]}
        begun, ending, halves = block | {"input": {}}, "tool_use", _halves(json.dumps(answer[1]))
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
    whole = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [block],
    }
    whole |= {"stop_reason": ending, "usage": {"input_tokens": 400, "output_tokens": 20}}
    return whole, [
        {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": begun},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": ending}, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]
