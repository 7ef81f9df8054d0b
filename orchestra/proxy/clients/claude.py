"""Configures Claude Code to use the proxy."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestra.http.upstream import Upstream
from orchestra.proxy.clients.launch import (
    ANTHROPIC_URL,
    Launch,
    merged,
    output,
    read_json,
    table,
)
from orchestra_engine.errors import InputError

CLAUDE_POLICY_FOLDERS = (
    Path("/etc/claude-code"),
    Path("/Library/Application Support/ClaudeCode"),
    Path("C:/Program Files/ClaudeCode"),
)
_SWITCHED_OFF = {
    "ENABLE_TOOL_SEARCH": "true",
    "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1",
}
"""Variables that restore the defaults which Claude Code switches off under a custom base URL."""


def adapt(launch: Launch) -> None:
    """Points Claude Code at the proxy with `--settings`, which outranks files and environment."""
    given: dict[str, Any] = {}
    for place, value in reversed(list(launch.options("--settings"))):
        given = given or _claude_settings(value)
        del launch.arguments[place]
    variables = dict(launch.environment)
    for settings in (*map(read_json, _claude_files(launch)), given):
        variables |= table(settings, "env")
    url = variables.get("ANTHROPIC_BASE_URL") or ANTHROPIC_URL
    is_anthropics = str(url).rstrip("/") == ANTHROPIC_URL
    _check_claude(launch, is_anthropics)
    ours = {"ANTHROPIC_BASE_URL": launch.listen(Upstream(str(url)))}
    if is_anthropics:
        ours |= {name: value for name, value in _SWITCHED_OFF.items() if name not in variables}
    allowed = [*table(given, "permissions").get("allow", []), f"Read(/{launch.omitted}/**)"]
    settings = merged(given, {"env": ours, "permissions": {"allow": allowed}})
    settings["disableAgentView"] = True  # a session sent to the background outlives the proxy
    path = launch.scratch / "settings.json"  # on a command line, others could read the settings
    path.write_text(json.dumps(settings))
    launch.environment |= ours
    launch.arguments[:0] = ["--settings", str(path)]


def _check_claude(launch: Launch, is_anthropics: bool) -> None:
    """Raises if the proxy would bypass an organisation's policy, or exit before the session."""
    options = launch.arguments[: [*launch.arguments, "--"].index("--")]
    if {"--bg", "--background"} & {*options} or options[:1] in (
        ["agents"],
        ["attach"],
        ["respawn"],
    ):
        raise InputError(
            "A background session would outlive this proxy. Start `orchestra proxy`, and give "
            "Claude Code its URL in ANTHROPIC_BASE_URL."
        )
    home = Path(launch.environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    has_served_policy = bool(read_json(home / "remote-settings.json"))
    for folder in CLAUDE_POLICY_FOLDERS:
        for path in (folder / "managed-settings.json", *folder.glob("managed-settings.d/*.json")):
            policy = read_json(path)
            has_served_policy |= bool(policy.get("forceRemoteSettingsRefresh"))
            if "ANTHROPIC_BASE_URL" in table(policy, "env"):
                raise InputError(
                    f"{path} sets a base URL, which outranks the proxy's. Run `claude` without "
                    "wrap, or ask your administrator."
                )
    if has_served_policy and is_anthropics:
        raise InputError(
            "Your organisation manages Claude Code's settings from its server, and Claude Code "
            "skips those behind a proxy. Run `claude` without wrap, or ask your administrator."
        )


def _claude_settings(value: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        is_inline = value.lstrip().startswith("{")
        return dict(json.loads(value if is_inline else Path(value).read_bytes()))
    raise InputError("--settings is neither a JSON object nor a file of one. Check its value.")


def _claude_files(launch: Launch) -> Iterator[Path]:
    """Yields Claude Code's settings files, lowest priority first.

    An untrusted project's files are left out. It is an error if one of them sets a base URL, since
    that decides where the API key is sent.
    """
    folder = launch.environment.get("CLAUDE_CONFIG_DIR")
    sources = [value for _, value in launch.options("--setting-sources")] or ["user,project,local"]
    account = Path(folder or Path.home(), ".claude.json")
    yield account
    if "user" in sources[-1]:
        yield Path(folder or Path.home() / ".claude", "settings.json")
    projects, here = table(read_json(account), "projects"), Path.cwd()
    is_trusted = {"-p", "--print"} & {*launch.arguments} or any(
        table(projects, str(path)).get("hasTrustDialogAccepted") for path in (here, *here.parents)
    )
    places = [("project", here, "settings.json"), ("local", here, "settings.local.json")]
    if git := output(["git", "rev-parse", "--git-common-dir"], launch.environment).strip():
        places.append(("local", (here / git).resolve().parent, "settings.local.json"))
    for source, root, name in places:
        path = root / ".claude" / name
        if source not in sources[-1]:
            continue
        if is_trusted or root == Path.home():
            yield path
        elif "ANTHROPIC_BASE_URL" in table(read_json(path), "env"):
            raise InputError(
                f"{path} sets a base URL, and Claude Code does not trust this folder yet. "
                "Run `claude` here once, and answer its question."
            )
