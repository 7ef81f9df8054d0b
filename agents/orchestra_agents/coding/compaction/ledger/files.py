"""Records which files changed, which of them are scratch files, and the others' net diffs."""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from posixpath import basename, dirname

from orchestra_agents.coding.activity import Change, Event, FileState, changed_files
from orchestra_agents.coding.activity.changes import patch_changes
from orchestra_agents.coding.compaction.header.diffs import Hunk, abridged, apply_edit, enclosing
from orchestra_agents.coding.compaction.header.entries import FileChange
from orchestra_agents.coding.compaction.read.history import ParsedHistory

_TEMPORARY = re.compile(r"^/(?:private/)?(?:tmp|var/tmp|var/folders)/|\.(?:bak|orig|tmp|log|out)$")
_UNCONFIRMED = "a script, if its old text matched"
_MAX_SCRIPT_CHARACTERS = 100_000
_VIEWS = 8
"""How many of a file's latest views are searched for an edit's place."""
_CUT_SHORT = re.compile(r"truncated|characters elided|<output_head>|response clipped", re.I)
_SCRIPT_NAME = "<an agent's script>"

# Parsing the script would warn of its odd escapes.
warnings.filterwarnings("ignore", module=_SCRIPT_NAME)


def account_for_files(
    history: ParsedHistory, events: Sequence[Event], unfolded: int | None
) -> tuple[dict[str, FileChange], dict[str, list[Hunk]]]:
    """Returns the changed files and their net diffs, which omit the edits of step `unfolded`."""
    earlier = history.earlier
    known = {path: FileState(old.kind, old.certain) for path, old in earlier.files.items()}
    states = changed_files([e for e in events if e.step > earlier.through], known)
    scratch = _scratch(states, events, history.typed)
    scratch |= {path for path, old in earlier.files.items() if old.is_scratch}
    files = {
        path: FileChange(s.kind, s.certain, s.step, path in scratch and s.kind != "deleted")
        for path, s in states.items()
    }
    owners = {id(change): path for path, state in states.items() for change in state.changes}
    diffs = dict(earlier.diffs)
    scripts: dict[str, str] = {}
    views: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_VIEWS))
    for event in events:
        if event.kind == "read":
            views[basename(event.path)].appendleft(event.output)
        if event.step == unfolded or not (
            event.step > earlier.through or event.step == earlier.unfolded
        ):
            continue
        for change in event.changes:
            path = owners.get(id(change), change.path)
            diffs[path] = _after(diffs.get(path, []), change, event, scripts, views[basename(path)])
            if change.content:
                scripts[basename(path)] = change.content
        if event.command and "diff --git " in event.output[:400]:
            _adopt_shown_diff(diffs, event)
    for path in scratch & diffs.keys():  # only the corrections to a scratch file are kept
        diffs[path] = [abridged(hunk, "+", 0) for hunk in diffs[path] if hunk.reworked]
    standing = {path for path, change in files.items() if change.kind != "deleted"}
    return files, {path: hunks for path, hunks in diffs.items() if hunks and path in standing}


def _after(
    hunks: list[Hunk],
    change: Change,
    event: Event,
    scripts: Mapping[str, str],
    views: Iterable[str],
) -> list[Hunk]:
    if change.content:
        return apply_edit([], "", change.content, event.step)
    if change.kind == "deleted" or (change.kind == "reverted" and change.certain):
        return []
    for old, new in change.edits:
        place = next(filter(None, (enclosing(old, view) for view in views)), "")
        hunks = apply_edit(hunks, old, new, event.step, place)
    if change.edits or (change.kind == "created" and event.command.startswith("touch")):
        return hunks
    run = dict.fromkeys(basename(word) for command in event.commands for word in command.operands)
    bodies = [scripts[name].strip() for name in run if name in scripts and not change.certain]
    sources = [*bodies, *(command.stdin for command in event.commands)]
    swaps = [swap for source in sources for swap in _replacements(source)]
    if swaps and len({each.path for each in event.changes if not each.content}) == 1:
        for old, new in swaps:
            hunks = apply_edit(hunks, old, new, event.step, _UNCONFIRMED)
        return hunks
    script = [event.command.strip() or event.subject]
    script += [body for body in bodies if body not in event.command]
    if event.outcome == "failed" and len(event.commands) == 1 and not bodies:
        return hunks
    hunk = Hunk(event.step, script="\n".join(script))
    return [*(other for other in hunks if other.script != hunk.script), hunk]


def _replacements(script: str) -> list[tuple[str, str]]:
    """Returns the (old, new) pairs of a Python script's `replace` calls, if all are literals."""
    if ".replace(" not in script or len(script) > _MAX_SCRIPT_CHARACTERS:
        return []
    try:
        nodes = list(ast.walk(ast.parse(script, _SCRIPT_NAME)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    texts: dict[str, str] = {}
    swaps = []

    def text_of(node: ast.expr) -> str | None:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return node.value
        return texts.get(node.id) if isinstance(node, ast.Name) else None

    steps = [node for node in nodes if isinstance(node, ast.Assign | ast.Call)]
    for node in sorted(steps, key=lambda node: (node.end_lineno, node.end_col_offset)):
        if isinstance(node, ast.Assign):
            name, text = getattr(node.targets[0], "id", ""), text_of(node.value)
            texts.pop(name, None)
            texts |= {} if text is None else {name: text}
        elif isinstance(node.func, ast.Attribute) and node.func.attr == "replace":
            old, new = [*map(text_of, node.args), None, None][:2]
            if old is None or new is None:
                return []
            swaps.append((old, new))
    return swaps


def _adopt_shown_diff(diffs: dict[str, list[Hunk]], event: Event) -> None:
    """Uses the output of `git diff` for files that were changed by commands."""
    words = [command.words for command in event.commands if command.program == "git"]
    is_whole = not any(c.is_piped for c in event.commands) and not _CUT_SHORT.search(event.output)
    if not (is_whole and any("diff" in each for each in words)):
        return
    for shown in patch_changes(event.output):
        for path, hunks in diffs.items():
            if (
                shown.edits
                and f"/{path}".endswith(f"/{shown.path}")
                and any(h.script or h.place == _UNCONFIRMED for h in hunks)
            ):
                diffs[path] = [h for edit in shown.edits for h in apply_edit([], *edit, event.step)]


def _scratch(files: Mapping[str, FileState], events: Sequence[Event], typed: str) -> set[str]:
    """Finds the scratch files among the new files that the person did not name.

    A scratch file is a temporary file, or a top-level script that the agent ran.
    """
    run = {
        basename(word)
        for event in events
        if event.kind in ("command", "check", "edit")
        for command in event.commands
        if command.program not in ("git", "cat", "touch", "cp", "mv", "sed")
        for word in command.words
    }
    new = {path for path, state in files.items() if state.kind == "created"}
    seen = {event.path for event in events if event.path and event.path not in new}
    above = {path[:end] for path in map(dirname, seen) for end in _slashes(path)}
    above |= {"", "."} if any(map(dirname, seen)) else set()
    in_temporary = any(path.startswith(("/tmp/", "/private/", "/var/")) for path in seen)
    project = {dirname(path) for path in seen}
    return {
        path
        for path in new
        if basename(path) not in typed
        if (basename(path) in run and dirname(path) in above and _is_top(path, above, project))
        or (_TEMPORARY.search(path) and not (in_temporary and dirname(path) != "/tmp"))
    }


def _is_top(path: str, above: set[str], project: set[str]) -> bool:
    """Whether a path is at the project's top level, judging by the files the agent has seen."""
    folder = dirname(path)
    if not folder.startswith("/"):
        return folder in ("", ".")
    below = [other for other in project if other.startswith(f"{folder}/")]
    return 2 * len(below) > sum(other.startswith("/") for other in project) and not any(
        folder[:end] in project for end in _slashes(folder)
    )


def _slashes(path: str) -> list[int]:
    return [index for index, character in enumerate(path) if character == "/" and index]
