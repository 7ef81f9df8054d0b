"""Scripted histories. A call is (tool, arguments, output)."""

import json

from orchestra_agents.coding.activity import read_events
from orchestra_agents.coding.transcripts import load_transcript


def sh(command, output="", code=None):
    return "bash", {"command": command}, output + ("" if code is None else f"\nExit code: {code}")


def edit(path, old="x = 1", new="x = 2"):
    return "edit", {"path": path, "old_string": old, "new_string": new}, "Edited."


def write(path, content):
    return "write_file", {"path": path, "content": content}, "Created."


def messages(calls, request="The fare of a short trip is wrong. Fix it."):
    history = [{"role": "user", "content": request}]
    for number, (name, arguments, output) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"c{number}", "type": "function", "function": function}
        history.append({"role": "assistant", "content": None, "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    return history


def events(*calls):
    return read_events(load_transcript(messages(calls)).turns)
