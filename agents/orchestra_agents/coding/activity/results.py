"""Strips the harness's wrapper from a tool result, and reads the call's status from it."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass

WRAPPER_CHARACTERS = 600
"""How far from either end of a result to look for the wrapper. The rest may be a file's text."""

_EXIT = r"(?:[Ee]xit[ _]?(?:[Cc]ode|[Ss]tatus)|[Rr]eturn ?code|exited with(?: exit)? code)[:=]? ?"
_OPENING = re.compile(
    r"\s*(?:(?P<flag>\[The tool reported an error\.\]|<tool_use_error>)"
    rf"|(?:<returncode>|<exit_code>|\[?(?:Process )?{_EXIT})(?P<code>-?\d{{1,9}})(?:</\w+>|\])?"
    r"|Process running with session ID (?P<id>\w+)|Script running with cell ID (?P<cell>\w+)"
    r"|<status>(?P<state>\w+)</status>|<(retrieval_status|task_id|task_type)>.*"
    r"|OBSERVATION:|EXECUTION RESULT of \[\w+\]:|<output>|<stdout>|Output:|Script completed"
    r"|(?:Chunk ID|Wall time|Original token count|Total output lines):? .*|\[\.\.\..*\]$)",
    re.M,
)
_CLOSING = re.compile(
    r"(?:^|\n)(?:[\[<(]?(?:The command completed with |Command (?:finished with )?|Process )?"
    rf"{_EXIT}(?P<code>-?\d{{1,9}})\.?[\]>)]?|(?:Signal|Background PIDs|Process Group PGID): .*"
    r"|\[(?:Current working directory|Python interpreter): .*|Shell cwd was reset.*"
    r"|\((?:[Nn]o (?:output|content)|.* completed with no output|empty)\))\Z"
    r"|</(?:output|stdout|tool_use_error)>\Z"
)
_BACKGROUND = re.compile(
    r"Command (?:running in|.{0,80} background\w*).{0,40}?ID: (\w+)"
    r"(?:.*written to: (\S+?)\.?(?!\S))?"
)
_REFUSAL = re.compile(
    r"(?:(?:the )?user (?:doesn't want|does not want|rejected|denied|declined|cancell?ed)"
    r"|(?:error: )?(?:the )?(?:this )?"
    r"(?:command|action|tool call|tool use|request|edit|patch|exec command)"
    r" (?:was |has been )?"
    r"(?:not executed|not run|rejected|denied|blocked|declined|requires approval)"
    r"|(?:error: )?permission (?:to use|for this|denied by)|.{0,60}requested permissions? to"
    r"|(?:rejected|denied|blocked|aborted|cancell?ed) by\b|rejected\b|\[request interrupted"
    r"|.{0,40}hook (?:error|blocked)|please always provide exactly one|format error"
    r"|your output was not formatted|your proposed edit has introduced)",
    re.I,
)
_FAILURE = re.compile(
    r"(?:error|failed|fatal|traceback|exception)\b|no replacement was performed|invalid `?\w+`?"
    r"|(?:file|string|path|old_?str\w*).{0,200}? (?:not found|does not exist|has not been read)"
    r"|could not find|apply_patch verification failed|the last command <command>"
    r"|command timed out|no changes to make|script failed",
    re.I,
)


@dataclass
class ToolResult:
    output: str
    exit_code: int | None = None
    is_flagged: bool = False
    """Whether the harness marked it as an error."""
    background: str = ""
    """The id of a process that is still running."""
    output_file: str = ""

    @property
    def is_refusal(self) -> bool:
        return bool(_REFUSAL.match(self.output.lstrip()[:WRAPPER_CHARACTERS]))

    @property
    def reads_as_failure(self) -> bool:
        return bool(_FAILURE.match(self.output.lstrip()[:WRAPPER_CHARACTERS]))


def read_result(text: str, is_command: bool) -> ToolResult:
    result, start = ToolResult(text), 0
    while line := _OPENING.match(text, start, WRAPPER_CHARACTERS):
        if not (is_command or line["flag"] or line[0].endswith(":")):
            break
        start = line.end()
        result.is_flagged |= bool(line["flag"])
        result.exit_code = int(line["code"]) if line["code"] else result.exit_code
        result.background = line["id"] or line["cell"] or result.background
        result.background = "running" if line["state"] == "running" else result.background
    text = result.output = text[start:].removeprefix("\n")
    if not is_command:
        return result
    end = len(text.rstrip())
    while line := _CLOSING.search(text, max(0, end - WRAPPER_CHARACTERS), end):
        if line["code"] and result.exit_code is not None:
            break  # the exit code is already known, so the program printed this line
        result.exit_code = int(line["code"]) if line["code"] else result.exit_code
        end = len(text[: line.start()].rstrip())
    result.output = text[:end]
    if moved := _BACKGROUND.match(text[:WRAPPER_CHARACTERS]):
        result.output, result.background, result.output_file = "", moved[1], moved[2] or ""
    elif text.lstrip().startswith("{") and not _read_json(result):
        _read_json_lines(result)
    if result.exit_code == -1:  # OpenHands reports -1 while the command is still running
        result.exit_code, result.background = None, "terminal"
    return result


def _read_json_lines(result: ToolResult) -> None:
    """Unwraps the output of Codex's code mode, which has one JSON object for each command."""
    parts = [ToolResult(line) for line in result.output.split("\n")]
    if sum(_read_json(part) for part in parts if part.output.startswith('{"chunk_id"')):
        result.output = "\n".join(part.output for part in parts)


def _read_json(result: ToolResult) -> bool:
    """Unwraps a command's output from a JSON object. Returns whether it was wrapped in one."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(result.output)
        if isinstance(metadata := fields.get("metadata"), dict):
            fields |= metadata
        fields = {key.lower().replace("_", ""): value for key, value in fields.items()}
        streams = [fields.get(key) for key in ("output", "stdout", "stderr")]
        codes = [fields.get(key) for key in ("exitcode", "returncode", "exitstatus", "code")]
        if any(isinstance(stream, str) for stream in streams):
            result.output = "\n".join(s for s in streams if s and isinstance(s, str))
            result.exit_code = next((c for c in codes if type(c) is int), result.exit_code)
            if result.exit_code is None:
                result.background = str(fields.get("sessionid") or "")
            return True
    return False
