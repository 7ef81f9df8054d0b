"""Configures Codex to use the proxy."""

from __future__ import annotations

import base64
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestra.http.upstream import Upstream
from orchestra.proxy.clients.launch import (
    OPENAI_URL,
    Launch,
    merged,
    parse_json,
    read_json,
    read_toml,
    table,
)
from orchestra_engine.errors import InputError

CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
_ROUTED_PLANS = ("enterprise", "edu", "gov")
"""ChatGPT's plans whose workspaces may have a host of their own."""


def adapt(launch: Launch) -> None:
    """Points Codex at the proxy.

    Its sandboxes may read any file, so omitted text needs no permission.
    """
    home = Path(launch.environment.get("CODEX_HOME") or Path.home() / ".codex")
    config = merged(read_toml(Path("/etc/codex/config.toml")), read_toml(home / "config.toml"))
    for _, name in launch.options("-p", "--profile"):
        config = merged(config, read_toml(home / f"{name}.config.toml"))
    overrides = list(launch.options("-c", "--config"))
    for _, override in overrides:
        config = merged(config, _codex_override(override))
    name = config.get("model_provider", "openai")
    if name == "openai":
        key, url = "openai_base_url", config.get("openai_base_url")
    elif provider := table(table(config, "model_providers"), name):
        key, url = f"model_providers.{name}.base_url", provider.get("base_url")
    else:
        launch.warnings.append(f"Codex's provider {name!r} has no base URL to stand in for.")
        return
    if not url and name == "openai":
        _check_codex_workspace(home, config)
    upstream = Upstream(str(url)) if url else Upstream(OPENAI_URL, login_url=CHATGPT_URL)
    # Our override goes right after the user's last one, since overrides after a subcommand replace
    # those before it.
    at = overrides[-1][0].stop if overrides else 0
    launch.arguments[at:at] = ["-c", f'{key}="{launch.listen(upstream)}"']
    # Its shared background server would outlive the proxy.
    if "--no-daemon" not in launch.arguments and "--no-daemon" in launch.ask("--help"):
        launch.arguments.insert(0, "--no-daemon")


def _check_codex_workspace(home: Path, config: Mapping[str, Any]) -> None:
    """Raises if the ChatGPT workspace may have a host of its own, which the proxy cannot look up.

    Codex asks its server for a workspace's host, but not when it is given a base URL.
    """
    tokens, claims = table(read_json(home / "auth.json"), "tokens"), dict[str, Any]()
    for name in ("id_token", "access_token"):
        with suppress(ValueError, IndexError):
            payload = base64.urlsafe_b64decode(str(tokens.get(name)).split(".")[1] + "==")
            claims |= table(parse_json(payload.decode()), "https://api.openai.com/auth")
    residency = {
        value for key, value in claims.items() if "residency" in key and type(value) is str
    }
    if tokens and (
        residency - {"no_constraint", ""}
        or claims.get("chatgpt_account_is_fedramp")
        or str(claims.get("chatgpt_plan_type")).startswith(_ROUTED_PLANS)
        or not CHATGPT_URL.startswith(str(config.get("chatgpt_base_url", "")))
    ):
        raise InputError(
            "Your ChatGPT workspace may have a regional host, which the proxy cannot find out. "
            "Name it: orchestra wrap codex -- -c openai_base_url=https://HOST/backend-api/codex"
        )


def _codex_override(text: str) -> dict[str, Any]:
    key, _, literal = text.partition("=")
    try:
        value = tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        value = literal.strip()
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return dict(value)
