"""Reads tool calls into events that say what each did, whatever the tools are named."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from orchestra_agents.coding.activity.changes import (
    EVERYTHING,
    Change,
    ChangeKind,
    patch_changes,
    shell_changes,
)
from orchestra_agents.coding.activity.checks import holds_results, read_checks
from orchestra_agents.coding.activity.code_mode import inner_calls
from orchestra_agents.coding.activity.logs import read_log
from orchestra_agents.coding.activity.report import Report
from orchestra_agents.coding.activity.results import ToolResult, read_result
from orchestra_agents.coding.activity.runners import task_kind
from orchestra_agents.coding.activity.shell import (
    READERS,
    Command,
    git_operands,
    is_inspection,
    resolve,
    split_commands,
)

if TYPE_CHECKING:
    from orchestra_agents.coding.transcripts import Call, Turn

EventKind: TypeAlias = Literal["read", "search", "edit", "check", "command", "plan", "other"]
Outcome: TypeAlias = Literal["ok", "failed", "rejected", "pending", "running"]
"""A `rejected` call never ran. A `pending` call has no result yet."""

PATH_KEYS = (
    *("file_path", "path", "filePath", "notebook_path", "target_file", "absolute_path"),
    *("filename", "file_name", "file"),
)
_OLD_KEYS = ("old_string", "old_str", "oldString", "oldText", "old_text", "old", "search")
_NEW_KEYS = (
    *("new_string", "new_str", "newString", "newText", "new_text", "new", "replace"),
    *("insert_text", "new_source", "code_edit"),
)
_PROCESS_KEYS = ("session_id", "cell_id", "bash_id", "shell_id", "task_id", "shellId", "sessionId")
_VERBS = {
    "plan": "todo todos todowrite plan tracker taskcreate taskupdate",
    "reverted": "undo revert",
    "deleted": "delete remove",
    "created": "write create save",
    "changed": "edit multiedit replace insert patch append update diff",
    "read": "read view open cat",
    "search": "grep glob search find list ls",
}
_SHELL_TOOL = re.compile(r"bash|shell|terminal|exec|run|command|cmd|^sh$", re.I)
_RELAYING_TOOL = re.compile(
    r"^task|agent|fetch|^get|web|recall|question|ask_?user|skill|think", re.I
)
_CRASH = re.compile(r"\n(?:Traceback \(most recent call|fatal: |\S+: .{0,99}command not found)")
_OPEN_FILE = re.compile(r"^\[File: (.+?) \(\d+ lines total\)\]", re.M)
_NOTICE = re.compile(r"<task-id>(\w+)</task-id>.{0,999}?<status>(\w+)</status>(.{0,999})", re.S)


@dataclass(eq=False)
class Event:
    step: int
    call: Call
    tool: str
    arguments: Mapping[str, Any]
    kind: EventKind = "other"
    outcome: Outcome = "ok"
    output: str = ""
    """The call's output without the client's wrapper, plus any that later calls fetched."""
    exit_code: int | None = None
    command: str = ""
    commands: list[Command] = field(default_factory=list)
    path: str = ""
    """The file that the call read or edited, if there is just one."""
    first_line: int | None = None
    """The line of `path` at which the output starts, if the output is only that file's lines."""
    changes: list[Change] = field(default_factory=list)
    bulk_changes: list[Change] = field(default_factory=list)
    """Changes that name a folder, a pattern or a variable, so the files are not known."""
    reports: list[Report] = field(default_factory=list)
    background: str = ""
    continues: Event | None = None
    """The command whose late output this call fetched."""

    @property
    def subject(self) -> str:
        """A one-line description of the call: its command, or its tool and main argument."""
        if self.command:
            first, *rest = re.sub(r"^cd \S+ && ", "", self.command.strip()).split("\n")
            return first.strip() + (" ..." if rest else "")
        values = (value for value in self.arguments.values() if isinstance(value, str))
        return " ".join(f"{self.tool} {self.path or next(values, '')[:200]}".split())

    @property
    def error(self) -> str:
        """The place and cause of the call's failure on one line, or "" if it did not fail."""
        failed = [report for report in self.reports if report.status == "failed"]
        if not failed and self.outcome != "failed":
            return ""
        report = failed[0] if failed else read_log(self.output, exit_code=1)
        return str(report.failures[0]) if report.failures else report.headline


def read_events(turns: Iterable[Turn]) -> list[Event]:
    reader = _Reader()
    for turn in turns:
        for call in turn.calls:
            script = _string(call.arguments, ("input", "code")) if call.name == "exec" else ""
            inner = inner_calls(script)
            for name, arguments in inner or [_through_gateway(call.name, call.arguments)]:
                reader.read(Event(turn.number, call, name, arguments), is_shared=len(inner) > 1)
        for text in turn.texts if reader.waiting else ():
            if text.kind in ("said", "result") and "<task-notification>" in text.value:
                reader.notify(text.value)
    for event, is_flagged in reader.runs.items():
        _report(event, is_flagged, reader.baselines)
    return reader.events


class _Reader:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.contents: dict[str, str] = {}
        self.waiting: dict[str, Event] = {}
        """Commands with output yet to be fetched, by their process's id or their log's path."""
        self.runs: dict[Event, bool] = {}
        """Each command that ran, and whether the harness marked it as an error."""
        self.stash: tuple[Event, list[Command]] | None = None
        self.baselines: set[Command] = set()

    def read(self, event: Event, is_shared: bool) -> None:
        """Fills in an event from its result.

        If `is_shared`, several calls have this one result, so its exit status belongs to none of
        them.
        """
        call = event.call
        event.command = _command(event.tool, event.arguments)
        process = str(next((event.arguments[k] for k in _PROCESS_KEYS if k in event.arguments), ""))
        is_terminal = bool(_SHELL_TOOL.search(event.tool)) and not event.command
        earlier = self.waiting.get(process or ("terminal" if is_terminal else ""))
        is_named = not _verb(event.tool) and task_kind(event.tool) is not None
        is_task = not event.command and (is_named or (not earlier and _ran_tests(event)))
        result = read_result(call.output, bool(event.command or process or is_task or is_terminal))
        result.is_flagged |= call.is_error
        result.exit_code = None if is_shared else result.exit_code
        event.output, event.exit_code = result.output, result.exit_code
        if not call.is_answered or result.output.startswith("[No result was recorded"):
            event.outcome = "pending"
        if earlier and not event.command:
            self._continue(earlier, event, result)
        elif event.command or is_task:
            self._read_command(event, result)
        else:
            _read_tool(event, result)
        if event.kind == "read" and (earlier := self.waiting.get(event.path)):
            event.continues = earlier
            earlier.output += "\n" + re.sub(r"(?m)^ *\d+[\t→]", "", event.output)
            if earlier.outcome != "running":
                del self.waiting[event.path]
        found = [] if event.outcome == "rejected" else event.changes
        if event.outcome in ("pending", "running"):
            found = [replace(change, certain=False) for change in found]
        event.changes = [change for change in found if change.is_file]
        event.bulk_changes = [change for change in found if not change.is_file]
        if event.changes and len({change.path for change in event.changes}) == 1:
            event.path = event.path or event.changes[0].path
        for change in event.changes:
            if change.kind != "changed":
                self.contents[posixpath.basename(change.path)] = change.content
        self.events.append(event)

    def notify(self, text: str) -> None:
        for process, state, rest in _NOTICE.findall(text):
            if (event := self.waiting.get(process)) and event.outcome == "running":
                code = re.search(r"exit code:? (\d{1,3})", rest)
                event.exit_code = int(code[1]) if code else None
                event.outcome = "ok" if state == "completed" and not event.exit_code else "failed"

    def _continue(self, earlier: Event, event: Event, result: ToolResult) -> None:
        event.continues = earlier
        if result.is_flagged and result.exit_code is None:
            event.outcome = "failed"
        elif re.search("kill|stop", event.tool, re.I):
            earlier.outcome = "ok" if earlier.outcome == "running" else earlier.outcome
        elif event.outcome == "ok":
            earlier.output += f"\n{result.output}"
            if result.exit_code is not None:
                earlier.exit_code = result.exit_code
                earlier.outcome = "failed" if result.exit_code else "ok"

    def _read_command(self, event: Event, result: ToolResult) -> None:
        folder = _string(event.arguments, ("workdir", "cwd", "working_directory", "dir_path"))
        commands = event.commands = split_commands(event.command, folder)
        if not event.command:  # a tool such as `run_tests`, read as a task of that name
            values = [value for value in event.arguments.values() if isinstance(value, str)]
            commands += [Command(["task", event.tool, *values])]
        program = commands[0].program if commands else ""
        if program in ("edit", "create", "insert") and not event.call.source:
            # SWE-agent's editor: the lines after the first are the file's, and the output names it.
            event.kind, event.outcome = "edit", _outcome(event, result, False)
            kind: ChangeKind = "created" if program == "create" else "changed"
            event.changes = [Change(path, kind) for path in _OPEN_FILE.findall(event.output)[:1]]
            return
        changes = shell_changes(commands, self.contents, False)
        looks = bool(commands) and not changes and all(map(is_inspection, commands))
        event.outcome = _outcome(event, result, looks)
        has_failed = event.outcome == "failed"
        event.changes = shell_changes(commands, self.contents, True) if has_failed else changes
        if looks:
            event.kind = "read" if program in READERS else "search"
            _read_view(event)
            return
        event.kind = "edit" if any(c.certain and c.is_file for c in event.changes) else "command"
        if event.outcome in ("rejected", "pending"):
            return
        event.background = result.background
        logs = [c.path for c in changes if c.kind == "created" and not c.content]
        keys = (result.background, result.output_file, *logs)
        self.waiting |= dict.fromkeys(filter(None, keys), event)
        self.runs[event] = result.is_flagged
        self._follow_stash(event)

    def _follow_stash(self, event: Event) -> None:
        """Tracks `git stash`, so that work that was stashed and restored counts as unchanged.

        Commands in between are recorded in `baselines`, since they did not test that work.
        """
        for command in event.commands:
            verb, action, *_ = [*git_operands(command), "", ""]
            if verb == "stash" and action in ("pop", "apply") and self.stash:
                holder, between = self.stash
                holder.changes = [c for c in holder.changes if c.path != EVERYTHING]
                self.baselines.update(between)
                self.stash = None
            elif verb == "stash" and action not in ("pop", "apply", "list", "show", "drop"):
                self.stash = event, []
                event.changes.append(Change(EVERYTHING, "reverted", certain=False))
            elif self.stash:
                self.stash[1].append(command)


def _through_gateway(tool: str, arguments: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """Unwraps the call inside a gateway's `call_tool`. Any other call is returned as it is."""
    name, inner = arguments.get("name"), arguments.get("arguments") or {}
    if tool.endswith("call_tool") and isinstance(name, str):
        with suppress(ValueError, RecursionError):
            inner = json.loads(inner) if isinstance(inner, str) else inner
        return name, inner if isinstance(inner, dict) else {}
    return tool, arguments


def _ran_tests(event: Event) -> bool:
    """Whether the call ran tests. Any tool may, unless it only relays what something else said."""
    only_relays = _verb(event.tool) or _RELAYING_TOOL.search(event.tool.rpartition("__")[2])
    return not only_relays and holds_results(event.call.output)


def _report(event: Event, is_flagged: bool, baselines: set[Command]) -> None:
    code = 1 if event.exit_code is None and is_flagged else event.exit_code
    is_over = event.outcome != "running" and (code is not None or not event.background)
    is_whole = event.outcome == "ok" and not re.search("truncated|timed out", event.output[-200:])
    if code is None and event.tool == "Bash" and is_over and is_whole:
        code = 0  # Claude Code gives an exit status only where it is not 0
    event.reports = read_checks(
        event.commands, event.output, code, is_over=is_over, baselines=baselines
    )
    event.kind = "check" if event.reports else event.kind


def _outcome(event: Event, result: ToolResult, is_inspection: bool) -> Outcome:
    """Decides how a call ended, from its result.

    With `is_inspection`, the output is a file or a search result, so the word "error" inside it
    does not mean that the call failed.
    """
    if event.outcome == "pending":
        return "pending"
    if (result.is_flagged or not is_inspection) and result.is_refusal:
        return "rejected"
    if result.is_flagged or result.exit_code:
        return "failed"
    if result.background:
        return "running"
    if is_inspection:
        return "failed" if re.match(r"\s*(ERROR|Error):", result.output) else "ok"
    has_crashed = event.command and _CRASH.search(f"\n{result.output}")
    return (
        "failed" if has_crashed or (result.exit_code is None and result.reads_as_failure) else "ok"
    )


def _string(arguments: Mapping[str, Any], keys: Sequence[str]) -> str:
    return next((arguments[key] for key in keys if isinstance(arguments.get(key), str)), "")


def _command(tool: str, arguments: Mapping[str, Any]) -> str:
    if not _SHELL_TOOL.search(tool):
        return ""
    keys = ("command", "cmd", "commands", "script", "input")
    command = next((arguments[key] for key in keys if arguments.get(key)), "")
    if isinstance(command, list):
        words = [str(word) for word in command]
        if "commands" in arguments:
            return "\n".join(words)
        return words[2] if words[1:2] in (["-c"], ["-lc"]) and words[2:] else shlex.join(words)
    return command if isinstance(command, str) else ""


def _read_view(event: Event) -> None:
    command, *filters = event.commands
    paths = [word for word in command.operands if not re.fullmatch(r"[\d,$+]+p?", word)]
    if event.kind != "read" or len(paths) != 1 or not all(c.is_piped for c in filters):
        return
    event.path = resolve(command.folder, paths[0])
    if not filters and command.program in ("cat", "head"):
        event.first_line = 1
    elif not filters and command.program == "sed":
        span = re.fullmatch(r"(\d{1,9}),[\d$+]+p", command.operands[0])
        event.first_line = int(span[1]) if span else None


def _read_tool(event: Event, result: ToolResult) -> None:
    arguments = event.arguments
    event.path = _string(arguments, PATH_KEYS)
    verb = _verb(event.tool)
    if "edit" in event.tool.lower():  # one editor tool with a subcommand
        verb = _verb(_string(arguments, ("command",))[:40]) or verb
    patch = _string(arguments, ("input", "patch", "diff", "patchText"))
    patched = patch_changes(patch) if verb == "changed" else []
    event.outcome = _outcome(event, result, verb in ("read", "search"))
    if verb in ("plan", "read", "search"):
        event.kind = verb  # type: ignore[assignment]
        offset = arguments.get("offset") or 1
        is_whole = not {"view_range", "start_line", "start"} & {*arguments}
        event.first_line = offset if verb == "read" and is_whole and type(offset) is int else None
    elif verb and (patched or event.path):
        event.kind = "edit"
        kind: ChangeKind = verb  # type: ignore[assignment]
        content = _string(arguments, ("content", "file_text", "contents", "text"))
        if kind == "created" and "has been updated" in event.output[:400]:
            kind = "changed"
        several = arguments.get("edits")
        parts = (
            [p for p in several if isinstance(p, dict)] if type(several) is list else [arguments]
        )
        pairs = ((_string(part, _OLD_KEYS), _string(part, _NEW_KEYS)) for part in parts)
        # An undo takes back the last edit only.
        change = Change(event.path, kind, kind != "reverted", content, tuple(filter(any, pairs)))
        event.changes = [] if event.outcome == "failed" else patched or [change]


@lru_cache(1024)
def _verb(name: str) -> str:
    words = {name.lower(), *(word.lower() for word in re.findall(r"[A-Za-z][a-z]*", name))}
    return next((verb for verb, names in _VERBS.items() if words & {*names.split()}), "")
