"""Which files a shell command or a patch changes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, TypeAlias

from orchestra_agents.compactor.shell import Command

ChangeKind: TypeAlias = Literal["created", "changed", "deleted", "reverted"]

EVERYTHING = "."
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|node|ruby|perl|deno|bun|tsx")
_LITERAL = r"""(?:Path\()?r?["']([^"'\n]{1,300})["']"""
_TARGET = rf"(?:{_LITERAL}\)?|(\w+))"
_SCRIPT_WRITES = (
    re.compile(rf"""\bopen\(\s*{_TARGET}\s*,\s*(?:mode=)?["'](?:[wax]|r\+)"""),
    re.compile(rf"""(?<!\w){_TARGET}\.(?:write_text\(|write_bytes\(|open\(["'][wa])"""),
    re.compile(rf"\b(?:writeFile|appendFile)(?:Sync)?\(\s*{_TARGET}"),
)
_PATCH_HEADER = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: (.+)$(?:\n\*\*\* Move to: (.+)$)?", re.M
)
_DIFF_HEADER = re.compile(r"^--- (?:a/)?(\S+).*\n\+\+\+ (?:b/)?(\S+)", re.M)
_PATCH_KINDS: dict[str, ChangeKind] = {"Add": "created", "Update": "changed", "Delete": "deleted"}
_FORMATTER = re.compile(
    r"(black|isort|rustfmt|ruff format|cargo fmt|go fmt)\b(?!.*--(check|diff))"
    r"|(ruff|eslint|biome|prettier|gofmt|clang-format|autopep8)\b.* (--fix|--write|-w|-i)\b"
)


@dataclass(frozen=True)
class Change:
    path: str
    kind: ChangeKind
    certain: bool = True
    content: str = ""
    """All that the file now holds, where the call shows it."""


def patch_changes(patch: str) -> list[Change]:
    changes = []
    for verb, path, moved in _PATCH_HEADER.findall(patch):
        changes.append(Change(path.strip(), "deleted" if moved else _PATCH_KINDS[verb]))
        changes += [Change(moved.strip(), "created")] if moved else []
    for old, new in [] if changes else _DIFF_HEADER.findall(patch):
        kind: ChangeKind = "created" if old == "/dev/null" else "changed"
        changes.append(Change(old, "deleted") if new == "/dev/null" else Change(new, kind))
    return changes


def located(commands: Sequence[Command], folder: str = "") -> Iterator[tuple[Command, str]]:
    """Each command with the folder that it runs in, as far as the script tells."""
    for command in commands:
        if command.program == "cd":
            folder = resolve(folder, next(iter(command.operands), "~"))
        else:
            yield command, folder


def resolve(folder: str, path: str) -> str:
    return posixpath.normpath(path if path.startswith(("~", "$")) else posixpath.join(folder, path))


def shell_changes(
    commands: Sequence[Command], folder: str, contents: Mapping[str, str], has_failed: bool
) -> list[Change]:
    """`contents` holds the scripts and patches that the agent wrote earlier, by file name."""
    changes = []
    written = dict[str, str]()
    for index, (command, where) in enumerate(located(commands, folder)):
        names = map(posixpath.basename, command.operands)
        known = "\n".join(written.get(name) or contents.get(name, "") for name in names)
        redirected = [
            Change(path, "changed") if appends else Change(path, "created", content=command.stdin)
            for path, appends in command.written
        ]
        for change in [*redirected, *_program_changes(command, known)]:
            if change.path.startswith("/dev/") or not change.path.strip() or "\n" in change.path:
                continue
            # A script that fails may have stopped anywhere after its first redirection.
            has_run = not has_failed or (index == 0 and change in redirected and len(commands) > 1)
            is_literal = not re.search(r"[$*?`{]", change.path)
            certain = change.certain and has_run and is_literal and not command.is_conditional
            is_everything = change.path == EVERYTHING and change.kind == "reverted"
            path = EVERYTHING if is_everything else resolve(where, change.path)
            changes.append(replace(change, path=path, certain=certain))
            written[posixpath.basename(path)] = change.content
    return changes


def _program_changes(command: Command, known: str) -> list[Change]:
    program, operands, words = command.program, command.operands, command.words
    if program == "git":
        return _git_changes(command, known)
    if program in ("sed", "gsed", "perl") and any(re.match(r"-\w*i|--in-place", w) for w in words):
        return [Change(path, "changed") for path in _edited_in_place(words)]
    if program in ("rm", "unlink"):
        return [Change(path, "deleted") for path in operands]
    if program == "touch":
        return [Change(path, "created") for path in operands]
    if program in ("tee", "sponge"):
        kind: ChangeKind = "changed" if {"-a", "--append"} & {*words} else "created"
        return [Change(path, kind, content=command.stdin) for path in operands]
    if program in ("mv", "cp", "ln") and len(operands) > 1:
        return _copies(operands, is_move=program == "mv")
    if program in ("patch", "apply_patch", "applypatch") and "--dry-run" not in words:
        found = patch_changes("\n".join((command.stdin, known, *operands)))
        return found or [Change(next(iter(operands), EVERYTHING), "changed", certain=False)]
    if program in ("curl", "wget", "dd"):
        targets = re.findall(r"(?: -o | -O | --output | of=)(?!-|https?:)(\S+)", " ".join(words))
        return [Change(path, "created", certain=False) for path in targets]
    if program in ("find", "xargs") and re.search(r" (sed -i|rm |-delete)", " ".join(words) + " "):
        where = next(iter(operands), EVERYTHING) if program == "find" else EVERYTHING
        return [Change(where, "changed", certain=False)]
    if _FORMATTER.match(" ".join((program, *words[1:]))):
        paths = [path for path in operands if path not in ("format", "fmt", "check")]
        return [Change(path, "changed", certain=False) for path in paths or [EVERYTHING]]
    if _INTERPRETER.fullmatch(program) and "-m" not in words:
        script = "\n".join((command.stdin, known, *operands))
        return [Change(path, "changed", certain=False) for path in _script_targets(script)]
    return []


def _git_changes(command: Command, known: str) -> list[Change]:
    verb, *operands = command.operands or [""]
    words = command.words
    if verb == "rm" and "--cached" not in words:
        return [Change(path, "deleted") for path in operands]
    if verb == "mv" and len(operands) > 1:
        return _copies(operands, is_move=True)
    if verb in ("apply", "am") and not {"--check", "--stat"} & {*words}:
        found = patch_changes(f"{command.stdin}\n{known}")
        return found or [Change(EVERYTHING, "changed", certain=False)]
    if verb in ("checkout", "restore") and not {"-b", "-B", "--staged"} & {*words}:
        named = words[words.index("--") + 1 :] if "--" in words else []
        paths = named or [p for p in operands if verb == "restore" or re.search(r"\.(\D\w*)?$", p)]
        return [Change(path, "reverted") for path in paths]
    is_stash = verb == "stash" and operands[:1] in ([], ["push"], ["save"])
    if is_stash or (verb == "reset" and "--hard" in words):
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


def _copies(operands: Sequence[str], is_move: bool) -> list[Change]:
    *sources, target = operands
    if len(sources) > 1 or target.endswith(("/", ".")):
        targets = [posixpath.join(target, posixpath.basename(source)) for source in sources]
    else:
        targets = [target]
    gone = [Change(source, "deleted") for source in sources if is_move]
    return gone + [Change(path, "created") for path in targets]


def _script_targets(script: str) -> list[str]:
    paths = []
    assigned = dict(re.findall(rf"(?<!\w)(\w+)\s*=\s*(?:pathlib\.)?{_LITERAL}", script))
    for pattern in _SCRIPT_WRITES:
        paths += [literal or assigned.get(name, "") for literal, name in pattern.findall(script)]
    return list(dict.fromkeys(filter(None, paths)))
