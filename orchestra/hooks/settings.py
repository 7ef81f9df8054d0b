"""Adds our hooks to a client's settings and takes them out, and leaves the rest as it is."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeAlias

from orchestra_engine.errors import InputError

Client: TypeAlias = Literal["claude", "codex", "opencode"]
Hook: TypeAlias = Literal["claims", "output"]

TIMEOUT_SECONDS = 10
_MODULE = "orchestra.hooks"
_PLUGIN = Path(__file__).with_name("opencode.js")
_PLUGIN_MARK = "// Written by `orchestra hook install"


def settings_path(client: Client, for_project: bool) -> Path:
    """Returns the path of a client's settings file.

    For a project it is the unshared file, if the client has one, since our hooks hold a local path.
    """
    variable, folder, users, projects = {
        "claude": ("CLAUDE_CONFIG_DIR", ".claude", "settings.json", "settings.local.json"),
        "codex": ("CODEX_HOME", ".codex", "hooks.json", "hooks.json"),
        "opencode": ("XDG_CONFIG_HOME", ".config", "opencode/plugins/orchestra.js", ""),
    }[client]
    if not for_project:
        return Path(os.environ.get(variable) or Path.home() / folder, users)
    return Path.cwd() / f".{client}" / (projects or "plugins/orchestra.js")


def settings_text(client: Client, hooks: Collection[Hook], longer_than: int) -> str:
    """Returns the text of a settings file, or opencode plug-in, that holds only our hooks."""
    # Without -P, a module in the agent's working folder could be run in place of ours.
    command = [sys.executable, "-P", "-m", _MODULE, client, str(longer_than)]
    if client == "opencode":
        values = {"command": command, "hooks": [*hooks], "longerThan": longer_than}
        values_text = json.dumps(values | {"seconds": TIMEOUT_SECONDS})
        return _PLUGIN.read_text("utf-8").replace("SETTINGS", values_text)
    handlers = [{"type": "command", "command": shlex.join(command), "timeout": TIMEOUT_SECONDS}]
    events: dict[Hook, dict[str, Any]] = {
        "claims": {"Stop": [{"hooks": handlers}]},
        "output": {"PostToolUse": [{"matcher": "Bash", "hooks": handlers}]},
    }
    return _json({"hooks": {name: groups for h in hooks for name, groups in events[h].items()}})


def install(path: Path, ours: str) -> None:
    """Writes our hooks to `path`, replacing any earlier ones. `ours` comes from `settings_text`."""
    if path.suffix == ".js":
        _own_plugin(path)
        return _write(path, ours)
    settings = _without_ours(_read(path), path)
    for event, groups in json.loads(ours)["hooks"].items():
        settings.setdefault("hooks", {}).setdefault(event, []).extend(groups)
    _write(path, _json(settings))


def remove(path: Path) -> bool:
    """Removes our hooks from `path`, and returns whether there were any."""
    if path.suffix == ".js":
        if is_there := _own_plugin(path):
            _write(path, None)
        return is_there
    before: object = _read(path)
    if (after := _without_ours(before, path)) != before:
        _write(path, _json(after) if after or path.is_symlink() else None)
    return after != before


def _own_plugin(path: Path) -> bool:
    text = _text(path)
    if text and not text.startswith(_PLUGIN_MARK):
        raise InputError(f"{path} is not a plug-in that Orchestra wrote. Rename it.")
    return bool(text)


def _without_ours(settings: Any, path: Path) -> dict[str, Any]:
    """Removes our hooks, and any group, event or `hooks` key that held nothing else."""
    try:
        rest, events = {**settings}, {**settings.get("hooks", {})}
        for event, groups in settings.get("hooks", {}).items():
            kept = []
            for group in groups + []:  # noqa: RUF005 (anything but a list must fail)
                others = [h for h in group.get("hooks", ()) if not _is_ours(h)]
                if others == group.get("hooks", []):
                    kept.append(group)
                elif others:
                    kept.append(group | {"hooks": others})
            events[event] = kept
            if groups and not kept:
                del events[event]
    except (TypeError, AttributeError):
        raise InputError(
            f"{path} does not have the shape of a client's settings. Correct its 'hooks'."
        ) from None
    if events:
        rest["hooks"] = events
    elif settings.get("hooks"):
        del rest["hooks"]
    return rest


def _is_ours(handler: dict[str, Any]) -> bool:
    """Whether a handler is exactly as we wrote it.

    If the user has built our command into a longer one, the handler counts as theirs.
    """
    command = handler.get("command", "")
    if f" -m {_MODULE} " not in command:
        return False
    with suppress(ValueError):
        words = shlex.split(command)
        return (
            len(words) == 6 and words[1:4] == ["-P", "-m", _MODULE] and shlex.join(words) == command
        )
    return False


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig") if path.exists() else ""
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Check the file.") from error


def _read(path: Path) -> Any:
    try:
        return json.loads(_text(path).rstrip() or "{}")
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} is not valid JSON (line {error.lineno}), so it was left as it is. Correct it, "
            "or paste in what `orchestra hook print` gives."
        ) from None


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def _write(path: Path, text: str | None) -> None:
    """Writes atomically, follows a link, and keeps the owner and permissions.

    A text of None deletes the file.
    """
    try:
        if text is None:
            return path.unlink()
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.write_text(text, "utf-8", "backslashreplace")
            if target.exists():
                old, new = target.stat(), draft.stat()
                if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                    with suppress(PermissionError):  # only root can give a file away
                        os.chown(draft, old.st_uid, old.st_gid)
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Check the path.") from error
