"""Configures opencode to use the proxy."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from typing import Any

import httpx

from orchestra.http.upstream import Upstream
from orchestra.proxy.clients.launch import (
    ANTHROPIC_URL,
    OPENAI_URL,
    Launch,
    merged,
    parse_json,
    table,
)


def adapt(launch: Launch) -> None:
    """Points opencode at the proxy. It merges many settings files, so we ask it for the result."""
    named = [value for _, value in launch.options("--dir")]
    if not {"run", "serve", "web", "debug"} & {*launch.arguments[:1]}:  # `opencode PROJECT`
        named += filter(os.path.isdir, launch.arguments)
    folder = named[-1] if named else None
    config = parse_json(launch.ask("debug", "config", folder=folder))
    inline = launch.environment.get("OPENCODE_CONFIG_CONTENT") or "{}"
    if not config or (inline.strip() != "{}" and not parse_json(inline)):
        launch.warnings.append("opencode's settings could not be read as JSON.")
        return
    providers = {}
    for name, url in _opencode_urls(launch, config, folder).items():
        # The base URL keeps its path, since opencode's logins recognise requests by it.
        origin = str(httpx.URL(url).copy_with(raw_path=b"/"))
        base = launch.listen(Upstream(origin)) + httpx.URL(url).raw_path.decode().rstrip("/")
        providers[name] = {"options": {"baseURL": base}}
    ours: dict[str, Any] = {"provider": providers}
    permission = config.get("permission", {})
    if isinstance(permission, dict):
        rules = permission.get("external_directory", {})
        rules = {"*": rules} if isinstance(rules, str) else rules
        ours["permission"] = {"external_directory": rules | {f"{launch.omitted}/*": "allow"}}
    launch.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(merged(parse_json(inline), ours))


def _opencode_urls(launch: Launch, config: dict[str, Any], folder: str | None) -> dict[str, str]:
    """Returns the base URL of each provider in use.

    Others are left out, because naming a provider in opencode's settings would enable it.
    """
    configured = table(config, "provider")
    urls = {name: table(table(configured, name), "options").get("baseURL") for name in configured}
    enabled = config.get("enabled_providers")
    if not (enabled and all(urls.get(name) for name in enabled)):
        defaults = {
            "@ai-sdk/anthropic": launch.environment.get(
                "ANTHROPIC_BASE_URL", f"{ANTHROPIC_URL}/v1"
            ),
            "@ai-sdk/openai": launch.environment.get("OPENAI_BASE_URL", OPENAI_URL),
        }
        listed = defaultdict(set)
        models = launch.ask("models", "--verbose", folder=folder)
        for entry in re.findall(r"^\{$.*?^\}$", models, re.M | re.S):
            model = parse_json(entry)
            api = table(model, "api")
            listed[str(model.get("providerID"))].add(
                api.get("url") or defaults.get(api.get("npm", ""))
            )
        for name, found in listed.items():
            # Copilot's address comes with its login.
            if len(found) == 1 and not urls.get(name) and not name.startswith("github-copilot"):
                [urls[name]] = found
    return {
        name: str(url) for name, url in urls.items() if re.fullmatch(r"https?://[^{}*]+", str(url))
    }
