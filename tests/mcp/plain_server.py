"""An MCP server of the 2025 protocol on no SDK, so it starts at once and can misbehave."""

import json
import os
import sys
import time

PICTURE = {
    "content": [
        {"type": "text", "text": "A red dot.", "annotations": {"priority": 1.0}},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "a"}},
    ],
    "structuredContent": {"width": 1, "author": None},
    "isError": False,
}
TOOLS = {
    "picture": "Draw a picture of a dot.",
    "whoami": "Give this server's name and process id.",
    "grow": "Gain another tool.",
    "slow": "Report progress for a while.",
    "refuse": "Fail politely.",
    "ignore": "Never answer.",
    "freeze": "Never answer anything again.",
    "die": "Exit.",
    "spawn": "Start a child process.",
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def call(name, params):
    if name == "grow":
        TOOLS["translate"] = "Translate a sentence into Norwegian."
        send(method="notifications/tools/list_changed")
    elif name == "slow":
        for step in range(8):
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": step}
            send(method="notifications/progress", params=progress)
            time.sleep(0.3)
    elif name == "freeze":
        time.sleep(600)
    elif name == "spawn":
        return text(str(os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "120")))
    elif name == "die":
        os._exit(1)
    return {
        "picture": PICTURE,
        "whoami": text(f"{os.environ['WHO']} {os.getpid()}"),
        "refuse": text("No.", isError=True),
    }.get(name, text(json.dumps(params.get("arguments"))))


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        method, params = request.get("method"), request.get("params", {})
        if "id" not in request or params.get("name") == "ignore":
            continue
        if method == "initialize":
            about = {
                "capabilities": {"tools": {"listChanged": True}},
                "protocolVersion": "2025-06-18",
                "instructions": "Draw small.",
            }
            send(id=request["id"], result=about | {"serverInfo": {"name": "plain", "version": "1"}})
        elif method == "tools/list":
            shape = {"inputSchema": {"type": "object"}}
            tools = [{"name": name, "description": about, **shape} for name, about in TOOLS.items()]
            tools += json.loads(os.environ.get("MORE_TOOLS", "[]"))
            send(id=request["id"], result={"tools": tools})
        elif method == "tools/call":
            send(id=request["id"], result=call(params["name"], params))
        else:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
