"""What each tool call did, whatever the agent calls its tools."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from orchestra_agents.compactor.changes import (
    Change,
    ChangeKind,
    located,
    patch_changes,
    resolve,
    shell_changes,
)
from orchestra_agents.compactor.outcomes import Outcome, read_outcome
from orchestra_agents.compactor.shell import Command, split_commands
from orchestra_agents.transcripts import Call, Turn

ActionKind: TypeAlias = Literal["read", "search", "edit", "test", "command", "plan", "other"]

PATH_KEYS = (
    *("file_path", "path", "filePath", "notebook_path", "target_file", "absolute_path"),
    *("filename", "file_name", "file"),
)
_VERBS: dict[str, str] = {
    "plan": r"todo|todos|plan|tracker|taskcreate|taskupdate",
    "reverted": r"undo|revert",
    "deleted": r"delete|remove",
    "created": r"write|create|save",
    "changed": r"edit|multiedit|replace|insert|patch|append|update|diff",
    "read": r"read|view|open|cat",
    "search": r"grep|glob|search|find|list|ls",
}
_SHELL_TOOL = re.compile(r"bash|shell|terminal|exec|run|command|cmd|^sh$", re.I)
_READERS = ("cat", "head", "tail", "nl", "sed", "less", "bat", "open", "goto", "scroll_down")
_SEARCHERS = (
    *("grep", "egrep", "rg", "ag", "find", "fd", "ls", "tree", "wc", "pwd", "which", "echo"),
    *("sort", "uniq", "cut", "find_file", "search_dir", "search_file", "true"),
)
_TEST = re.compile(
    r"(?:(?:python[\d.]* (?:-\w )*?-m |coverage run -m )?"
    r"(?:pytest|py\.test|unittest|tox|nox|nose2?)"
    r"|jest|vitest|mocha|rspec|phpunit|ctest|playwright test"
    r"|(?:npm|pnpm|yarn|bun)(?: \S+){0,3}? (?:test\S*|vitest|jest)"
    r"|(?:cargo|go|dotnet|swift|mix|deno|bazel|rake) (?:test|nextest)|node --test"
    r"|(?:make|mvnw?|gradlew?|just)(?: \S+){0,6}? (?:\S*test\S*|check|verify)"
    r"|(?:python[\d.]* |bash |sh )?(?:\S*/)?"
    r"(?:run_?tests?\.\w+|manage\.py test|test_\w+\.py|\w+_test\.py|test\.sh)"
    r"|python[\d.]* \S*bin/test)"
    r"(?!\S)(?!.* (?:--version|--help|--collect-only|--co)\b)"
)
_OPEN_FILE = re.compile(r"^\[File: (.+?) \(\d+ lines total\)\]", re.M)


@dataclass(eq=False)
class Action:
    step: int
    call: Call
    kind: ActionKind = "other"
    outcome: Outcome = "ok"
    command: str = ""
    path: str = ""
    """The one file that it read or edited."""
    first_line: int | None = None
    """Where in that file the output starts, if the output is the file's lines and nothing else."""
    is_piped: bool = False
    changes: list[Change] = field(default_factory=list)

    @property
    def tool(self) -> str:
        return self.call.name

    @property
    def output(self) -> str:
        return self.call.output

    @property
    def subject(self) -> str:
        """What it did, on one line."""
        lines = self.command.strip().split("\n")
        if self.command:
            return lines[0].strip() + (" ..." if len(lines) > 1 else "")
        values = (value for value in self.call.arguments.values() if isinstance(value, str))
        return " ".join(f"{self.tool} {self.path or next(values, '')[:200]}".split())


def read_actions(steps: Iterable[Turn]) -> list[Action]:
    actions = []
    contents: dict[str, str] = {}
    for step in steps:
        for call in step.calls:
            action = Action(step.number, call, command=_command(call))
            if action.command:
                _read_command(action, contents)
            else:
                _read_tool(action)
            if action.outcome == "rejected":
                action.changes = []
            elif action.outcome == "pending":
                action.changes = [replace(change, certain=False) for change in action.changes]
            for change in action.changes:
                if change.kind != "changed":
                    contents[posixpath.basename(change.path)] = change.content
            actions.append(action)
    return actions


def _string(arguments: Mapping[str, Any], keys: Sequence[str]) -> str:
    return next((arguments[key] for key in keys if isinstance(arguments.get(key), str)), "")


def _command(call: Call) -> str:
    if not _SHELL_TOOL.search(call.name):
        return ""
    keys = ("command", "cmd", "commands", "script", "input")
    command = next((call.arguments[key] for key in keys if call.arguments.get(key)), "")
    if isinstance(command, list):
        words = [str(word) for word in command]
        if "commands" in call.arguments:
            return "\n".join(words)
        return words[2] if words[1:2] in (["-c"], ["-lc"]) and words[2:] else shlex.join(words)
    return command if isinstance(command, str) else ""


def _read_command(action: Action, contents: Mapping[str, str]) -> None:
    commands = split_commands(action.command)
    folder = _string(action.call.arguments, ("workdir", "cwd", "working_directory"))
    placed = list(located(commands, folder))
    programs = [command.program for command, _ in placed]
    if programs[:1] in (["edit"], ["create"], ["insert"]) and not action.call.source:
        # SWE-agent's editor: the lines after the first are the file's, and the output names it.
        action.kind, action.outcome = "edit", read_outcome(action.call, False, False)
        if shown := _OPEN_FILE.search(action.output):
            action.path = shown[1]
            action.changes = [Change(shown[1], "created" if programs[0] == "create" else "changed")]
        return
    looks = all(
        command.program in (*_READERS, *_SEARCHERS)
        or (command.program == "xargs" and "grep" in command.words)
        or (command.program == "git" and command.operands[:1] in (["diff"], ["log"], ["show"]))
        for command, _ in placed
    )
    looks = looks and not shell_changes(commands, folder, contents, False)
    action.outcome = read_outcome(action.call, True, looks)
    action.changes = shell_changes(commands, folder, contents, action.outcome == "failed")
    action.is_piped = any(command.is_piped for command in commands)
    if any(_TEST.match(" ".join((c.program, *c.words[1:]))[:2000]) for c, _ in placed):
        action.kind = "test"
    elif looks and placed:
        action.kind = "read" if programs[0] in _READERS else "search"
        _read_view(action, placed)
    else:
        is_edit = any(change.certain for change in action.changes)
        action.kind = "edit" if is_edit else "command"
    if len({change.path for change in action.changes}) == 1:
        action.path = action.changes[0].path


def _read_view(action: Action, placed: Sequence[tuple[Command, str]]) -> None:
    command, folder = placed[0]
    paths = [word for word in command.operands if not re.fullmatch(r"[\d,$+]+p?", word)]
    if action.kind != "read" or len(paths) != 1 or not all(c.is_piped for c, _ in placed[1:]):
        return
    action.path = resolve(folder, paths[0])
    if len(placed) == 1 and command.program in ("cat", "head"):
        action.first_line = 1
    elif len(placed) == 1 and command.program == "sed":
        span = re.fullmatch(r"(\d{1,9}),[\d$+]+p", command.operands[0])
        action.first_line = int(span[1]) if span else None


def _read_tool(action: Action) -> None:
    arguments = action.call.arguments
    action.path = _string(arguments, PATH_KEYS)
    verb = _verb(action.tool)
    if "edit" in action.tool.lower():  # one editor tool with a subcommand
        verb = _verb(_string(arguments, ("command",))) or verb
    patch = _string(arguments, ("input", "patch", "diff", "patchText"))
    patched = patch_changes(patch) if verb == "changed" and not action.path else []
    action.outcome = read_outcome(action.call, False, verb in ("read", "search"))
    if verb in ("plan", "read", "search"):
        action.kind = verb  # type: ignore[assignment]
        offset = arguments.get("offset") or 1
        is_whole = not {"view_range", "start_line", "start"} & {*arguments}
        action.first_line = offset if verb == "read" and is_whole and type(offset) is int else None
    elif verb and (patched or action.path):
        action.kind = "edit"
        kind: ChangeKind = verb  # type: ignore[assignment]
        content = _string(arguments, ("content", "file_text", "contents", "text"))
        if kind == "created" and "has been updated" in action.output[:400]:
            kind = "changed"
        if action.outcome != "failed":
            is_undo = kind == "reverted"  # of the last edit only
            action.changes = patched or [Change(action.path, kind, not is_undo, content)]


def _verb(name: str) -> str:
    words = {name.lower(), *(word.lower() for word in re.findall(r"[A-Za-z][a-z]*", name))}
    found = (verb for verb, pattern in _VERBS.items() if words & {*pattern.split("|")})
    return next(found, "")
