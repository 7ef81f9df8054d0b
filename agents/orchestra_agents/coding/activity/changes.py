"""Which files a shell command or a patch changes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, TypeAlias

from orchestra_agents.coding.activity.shell import Command, git_operands, resolve

ChangeKind: TypeAlias = Literal["created", "changed", "deleted", "reverted"]

EVERYTHING = "."
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|node|ruby|perl|deno|bun|tsx")
_LITERAL = r"""(?:Path\()?r?["']([^"'\n]{1,300})["']"""
_TARGET = rf"(?:{_LITERAL}\)?|(\w+))"
_SCRIPT_WRITES = (
    rf"""\bopen\(\s*{_TARGET}\s*,\s*(?:mode=)?["'](?:[wax]|r\+)""",
    rf"""(?<!\w){_TARGET}\.(?:write_text\(|write_bytes\(|open\(["'][wa])""",
    rf"\b(?:writeFile|appendFile)(?:Sync)?\(\s*{_TARGET}",
)
_FILE_HEADER = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: (.+)$(?:\n\*\*\* Move to: (.+)$)?"
    r"|^--- (?:a/)?(\S+).*\n\+\+\+ (?:b/)?(\S+).*",
    re.M,
)
# Only options that take no value can come before the i: in perl's -Mstrict it is part of a name.
_IN_PLACE = re.compile(r"-[\dEWabnlprsuwz]*i|--in-place")
_FORMATTER = re.compile(
    r"(black|isort|rustfmt|ruff format|cargo fmt|go fmt)\b(?!.*--(check|diff|version))"
    r"|(ruff|eslint|biome|prettier|gofmt|clang-format|autopep8)\b.* (--fix|--write|-w|-i)\b"
)


@dataclass(frozen=True)
class Change:
    path: str
    kind: ChangeKind
    certain: bool = True
    content: str = ""
    """The file's whole content after the change, if the call shows it."""
    edits: tuple[tuple[str, str], ...] = ()
    """Pairs of an old text and the text that replaced it."""
    is_file: bool = True
    """False for a folder, a pattern or a variable, whose files are not known."""


def patch_changes(patch: str) -> list[Change]:
    """Returns the changes in a unified diff or a Codex patch. Edits keep their context lines."""
    changes = []
    headers = list(_FILE_HEADER.finditer(patch))
    for header, end in zip(headers, [h.start() for h in headers[1:]] + [None], strict=False):
        verb, path, moved, old, new = header.groups("")
        hunks = re.split(r"^@@.*", patch[header.end() : end], flags=re.M)
        sides = ((_side(hunk, "-"), _side(hunk, "+")) for hunk in hunks)
        edits = tuple((before, after) for before, after in sides if before != after)
        if verb == "Delete" or new == "/dev/null" or moved:
            changes.append(Change(path.strip() or old, "deleted"))
            changes += [Change(moved.strip(), "created", edits=edits)] if moved else []
        elif verb == "Add" or old == "/dev/null":
            content = "".join(after for _, after in edits)
            changes.append(Change(path.strip() or new, "created", content=content))
        else:
            changes.append(Change(path.strip() or new, "changed", edits=edits))
    return changes


def _side(hunk: str, sign: str) -> str:
    return "".join(f"{line[1:]}\n" for line in hunk.split("\n") if line[:1] in (" ", sign))


def shell_changes(
    commands: Sequence[Command], contents: Mapping[str, str], has_failed: bool
) -> list[Change]:
    """Returns the file changes that a script's commands make, in order.

    `contents` holds the scripts and patches that the agent wrote earlier, by file name.
    """
    changes: list[Change] = []
    written = dict[str, str]()
    for index, command in enumerate(commands):
        names = map(posixpath.basename, command.operands)
        known = "\n".join(written.get(name) or contents.get(name, "") for name in names)
        text = command.stdin if command.program == "cat" else ""
        redirected = [_written(path, appends, text) for path, appends in command.written]
        own = _program_changes(command, known)
        for change in [*redirected, *own]:
            if change.path.startswith("/dev/") or not change.path.strip() or "\n" in change.path:
                continue
            # A script that fails may have stopped anywhere after its first redirection.
            has_run = not has_failed or (index == 0 and change in redirected and len(commands) > 1)
            certain = change.certain and has_run and not command.is_conditional
            is_everything = change.path == EVERYTHING and change.kind == "reverted"
            path = EVERYTHING if is_everything else resolve(command.folder, change.path)
            is_file = change.is_file and not re.search(r"[$*?`{]|/$", f"{path} {change.path}")
            inside = [c.path for c in changes if c.path.startswith(f"{path}/")]
            changes += [Change(p, "deleted", certain) for p in inside if change.kind == "deleted"]
            changes.append(replace(change, path=path, certain=certain, is_file=is_file))
            written[posixpath.basename(path)] = change.content
    return changes


def _written(path: str, appends: bool, text: str) -> Change:
    if appends:
        return Change(path, "changed", edits=(("", text),) if text else ())
    return Change(path, "created", content=text)


def _file_or_folder(path: str, kind: ChangeKind, certain: bool = True) -> Change:
    return Change(path, kind, certain, is_file=bool(re.search(r"[^/.]\.\w+$", path)))


def _program_changes(command: Command, known: str) -> list[Change]:
    program, operands, words = command.program, command.operands, command.words
    if program == "git":
        return _git_changes(command, known)
    if program in ("sed", "gsed", "perl") and any(map(_IN_PLACE.match, words)):
        return [Change(path, "changed") for path in _edited_in_place(words)]
    if program in ("rm", "unlink", "mv", "cp", "ln"):
        return _moves(program, operands, words)
    if program == "touch":
        return [Change(path, "created") for path in operands]
    if program in ("tee", "sponge"):
        return [_written(p, bool({"-a", "--append"} & {*words}), command.stdin) for p in operands]
    if program in ("patch", "apply_patch", "applypatch") and "--dry-run" not in words:
        found = patch_changes("\n".join((command.stdin, known, *operands)))
        return found or [_file_or_folder(next(iter(operands), EVERYTHING), "changed", False)]
    if program in ("curl", "wget", "dd"):
        targets = re.findall(r"(?: -o | -O | --output | of=)(?!-|https?:)(\S+)", command.line)
        return [Change(path, "created", certain=False) for path in targets]
    if program in ("find", "xargs") and re.search(r" (sed -i|rm |-delete)", f"{command.line} "):
        where = next(iter(operands), EVERYTHING) if program == "find" else EVERYTHING
        return [Change(where, "changed", certain=False, is_file=False)]
    if _FORMATTER.match(command.line):
        paths = [path for path in operands if path not in ("format", "fmt", "check")]
        return [_file_or_folder(path, "changed", False) for path in paths or [EVERYTHING]]
    if _INTERPRETER.fullmatch(program):
        script = "\n".join((command.stdin, known, *operands))
        return [Change(path, "changed", certain=False) for path in _script_targets(script)]
    return []


def _git_changes(command: Command, known: str) -> list[Change]:
    verb, *operands = git_operands(command) or [""]
    words = command.words
    if verb in ("rm", "mv") and "--cached" not in words:
        return _moves(verb, operands, words)
    if verb in ("apply", "am") and not {"--check", "--stat"} & {*words}:
        found = patch_changes(f"{command.stdin}\n{known}")
        return found or [Change(EVERYTHING, "changed", certain=False, is_file=False)]
    is_index_only = bool({"-S", "--staged"} & {*words}) and not {"-W", "--worktree"} & {*words}
    if verb in ("checkout", "restore") and not is_index_only and not {"-b", "-B"} & {*words}:
        named = words[words.index("--") + 1 :] if "--" in words else []
        paths = named or [p for p in operands if verb == "restore" or re.search(r"\.(\D\w*)?$", p)]
        return [Change(path, "reverted") for path in paths]
    if verb == "reset" and "--hard" in words:
        return [Change(EVERYTHING, "reverted", certain=False)]
    return []


def _edited_in_place(words: Sequence[str]) -> list[str]:
    has_script, paths = False, []
    for before, word in pairwise(words):
        if re.fullmatch(r"-[a-zA-Z]*e|-f|--expression", before):
            has_script = True
        elif word and not word.startswith("-"):
            paths.append(word)
    return paths if has_script else paths[1:]


def _moves(program: str, operands: Sequence[str], words: Sequence[str]) -> list[Change]:
    is_recursive = any(re.fullmatch(r"-\w*[rRa]\w*|--recursive", word) for word in words)
    change = _file_or_folder if is_recursive else Change
    if program in ("rm", "unlink") or len(operands) < 2:
        return [change(path, "deleted") for path in operands if program in ("rm", "unlink")]
    *sources, target = operands
    if len(sources) > 1 or target.endswith(("/", ".")):
        targets = [posixpath.join(target, posixpath.basename(source)) for source in sources]
    else:
        targets = [target]
    gone = [change(source, "deleted") for source in sources if program == "mv"]
    return gone + [change(path, "created") for path in targets]


def _script_targets(script: str) -> list[str]:
    if not re.search(r"write|open\(|append", script):
        return []
    assigned = dict(re.findall(rf"(?<!\w)(\w+)\s*=\s*(?:pathlib\.)?{_LITERAL}", script))
    found = (pair for pattern in _SCRIPT_WRITES for pair in re.findall(pattern, script))
    return list(dict.fromkeys(filter(None, (path or assigned.get(name) for path, name in found))))
