"""Handles each client's hook events, and replies in that client's format.

Slow imports are deferred until an event needs them, and most events need none.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

LONG_OUTPUT = 6000
"""The length in characters from which output is shortened.

Claude Code and Codex cut most at about 10,000.
"""
_MAX_LOG_BYTES = 32 * 2**20
_CODEX_CUT = "... command output truncated for persistence ..."


class _EventError(Exception):
    """A malformed event. The message is written for the person who sent it."""


def main(client: str, longer_than: str | int = LONG_OUTPUT) -> None:
    """Reads an event from stdin, and writes the reply to stdout.

    With no reply, the agent goes on.
    """
    try:
        if reply := respond(client, json.loads(sys.stdin.buffer.read()), int(longer_than)):
            print(json.dumps(reply))
    except _EventError as error:
        print(f"orchestra hook: did nothing, because {error}", file=sys.stderr)
    except Exception as error:
        print(f"orchestra hook: did nothing, because of {error!r:.300}", file=sys.stderr)


def respond(client: str, event: Json, longer_than: int = LONG_OUTPUT) -> Json | None:
    if event["hook_event_name"] == "PostToolUse":
        return _AFTER_COMMAND[client](event, longer_than)
    if event["hook_event_name"] != "Stop" or event.get("stop_hook_active"):  # block only once
        return None
    from orchestra.hooks.closing import finished_history, objection

    history = finished_history(event.get("export") or _transcript(event), client)
    reason = history and objection(history)
    return {"decision": "block", "reason": reason} if reason else None


def _transcript(event: Json) -> Path:
    path = event.get("transcript_path")
    if not (path and isinstance(path, str)):
        raise _EventError("the event has no 'transcript_path'. Give the path of the session's log.")
    return Path(path)


def _after_claude_command(event: Json, longer_than: int) -> Json | None:
    """Shortens a command's output for Claude Code.

    Claude Code sends this event only for a command that it counts as a success.
    """
    response = dict(event["tool_response"])
    if any(response.get(key) for key in ("interrupted", "isImage", "backgroundTaskId")):
        return None
    saved = response.pop("persistedOutputPath", None)
    response.pop("persistedOutputSize", None)
    output = "\n".join(filter(None, (response["stdout"], response.get("stderr"))))
    code = None if response.get("returnCodeInterpretation") else 0
    # Claude Code reads this folder without asking, and removes it with the session.
    folder = _transcript(event).with_suffix("") / "tool-results"
    if not (short := _shortened(event, output, code, longer_than, saved, folder)):
        return None
    updated = response | {"stdout": short, "stderr": ""}
    return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": updated}}


def _after_codex_command(event: Json, longer_than: int) -> Json | None:
    """Shortens a command's output for Codex.

    The event lacks the exit status and most of a long output, so both are read from Codex's session
    log (its rollout file).
    """
    if len(event["tool_response"]) <= longer_than:
        return None
    call_id = event["tool_use_id"]
    for line in reversed(_end_of(_transcript(event)).split(b"\n")[1:-1]):
        if call_id.encode() in line:
            payload = json.loads(line)["payload"]
            item = payload.get("item", payload)
            if call_id in (item.get("id"), item.get("call_id")) and "exit_code" in item:
                short = _shortened(event, item["aggregated_output"], item["exit_code"], longer_than)
                # Despite the names, the turn goes on, with the reason as the command's result.
                return {"continue": False, "stopReason": short} if short else None
    return None


def _after_opencode_command(event: Json, longer_than: int) -> Json | None:
    output, facts = event["tool_response"]["output"], event["tool_response"]["metadata"]
    if facts.get("exit") is None:  # it timed out or was stopped, which its own text says
        return None
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    folder = data / "opencode" / "tool-output"  # opencode reads this folder without asking
    short = _shortened(event, output, facts["exit"], longer_than, facts.get("outputPath"), folder)
    return {"output": short} if short else None


_AFTER_COMMAND = {
    "claude": _after_claude_command,
    "codex": _after_codex_command,
    "opencode": _after_opencode_command,
}


def _shortened(
    event: Json,
    output: str,
    exit_code: int | None,
    longer_than: int,
    saved: str | None = None,
    folder: Path | None = None,
) -> str | None:
    """Returns the text to show in place of a long output, or None to leave it as it is.

    `saved` is the file in which the client keeps the whole of an output that it has truncated.
    Without one, the output is saved in `folder`.
    """
    if len(output) <= longer_than or (saved and Path(saved).stat().st_size > _MAX_LOG_BYTES):
        return None
    from orchestra.hooks.output import save, triaged

    output = Path(saved).read_text("utf-8", "replace") if saved else output
    short = triaged(output, event["tool_input"]["command"], exit_code)
    if short is None:
        return None
    opening = "" if exit_code is None else f"Exit code {exit_code}\n"
    place = saved or save(output, folder)
    kept = "Less a middle part that was not kept, the" if _CODEX_CUT in output else "The whole"
    return f"{opening}[Shortened by Orchestra. {kept} output is in {place}]\n{short}"


def _end_of(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8 * 2**20))
        return file.read()
