"""Stands in for a paid provider on port 8700, so that the takeover tutorial needs no key.

It answers every Chat Completions request with a team's name, chosen by the ticket's words.
"""

import json
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = {"billing": ["charge", "refund", "invoice"], "account": ["password", "log in", "username"]}


def team_for(ticket: str) -> str:
    teams = (team for team, words in WORDS.items() if any(word in ticket for word in words))
    return next(teams, "shipping")


class Provider(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = json.dumps({"team": team_for(request["messages"][-1]["content"])})
        message = {"role": "assistant", "content": answer}
        reply = {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 90, "completion_tokens": 6, "total_tokens": 96},
        }
        body = json.dumps(reply).encode()
        time.sleep(0.3)  # a real provider takes a while
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 8700), Provider) as server, suppress(KeyboardInterrupt):
        print("The stand-in provider is at http://127.0.0.1:8700. Ctrl-C stops it.", flush=True)
        server.serve_forever()
