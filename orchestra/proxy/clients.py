"""How each coding agent is pointed at the proxy for one run, with no file of its own changed."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx

from orchestra.http.upstream import Upstream
from orchestra_engine.errors import InputError

ANTHROPIC_URL = "https://api.anthropic.com"
OPENAI_URL = "https://api.openai.com/v1"
CHATGPT_URL = "https://chatgpt.com/backend-api/codex"


@dataclass
class Launch:
    """A client's command line and environment, which the functions below adapt in place."""

    program: str
    arguments: list[str]
    environment: dict[str, str]
    listen: Callable[[Upstream], str]
    """Gives the proxy's URL for an upstream."""
    omitted: Path
    """The folder that the agent must be able to read."""
    scratch: Path
    """Private, and deleted when the client ends."""
    warnings: list[str] = field(default_factory=list)

    def options(self, *names: str) -> Iterator[tuple[slice, str]]:
        """Where each use of an option stands among the arguments, and its value."""
        for index, argument in enumerate(self.arguments):
            if argument == "--":
                return
            for name in names:
                if argument == name and index + 1 < len(self.arguments):
                    yield slice(index, index + 2), self.arguments[index + 1]
                elif argument.startswith(f"{name}="):
                    yield slice(index, index + 1), argument[len(name) + 1 :]
                elif len(name) == 2 and argument.startswith(name) and argument != name:
                    yield slice(index, index + 1), argument[2:]

    def ask(self, *arguments: str, folder: str | None = None) -> str:
        return _output([self.program, *arguments], self.environment, folder)


def claude(launch: Launch) -> None:
    """A base URL in its settings outranks the environment's, and `--settings` outranks both."""
    given: dict[str, Any] = {}
    for place, value in reversed(list(launch.options("--settings"))):
        given = given or _claude_settings(value)
        del launch.arguments[place]
    variables = dict(launch.environment)
    for settings in (*map(_read_json, _claude_files(launch)), given):
        variables |= _table(settings, "env")
    url = variables.get("ANTHROPIC_BASE_URL") or ANTHROPIC_URL
    ours = {"ANTHROPIC_BASE_URL": launch.listen(Upstream(str(url)))}
    if str(url).rstrip("/") == ANTHROPIC_URL and "ENABLE_TOOL_SEARCH" not in variables:
        ours["ENABLE_TOOL_SEARCH"] = "true"  # which any other base URL switches off
    allowed = [*_table(given, "permissions").get("allow", []), f"Read(/{launch.omitted}/**)"]
    settings = _merged(given, {"env": ours, "permissions": {"allow": allowed}})
    path = launch.scratch / "settings.json"  # on a command line, others could read the user's own
    path.write_text(json.dumps(settings))
    launch.environment |= ours
    launch.arguments[:0] = ["--settings", str(path)]


def codex(launch: Launch) -> None:
    """Its sandboxes may read any file, so the omitted text needs no permission."""
    home = Path(launch.environment.get("CODEX_HOME") or Path.home() / ".codex")
    config = _merged(_read_toml(Path("/etc/codex/config.toml")), _read_toml(home / "config.toml"))
    for _, name in launch.options("-p", "--profile"):
        config = _merged(config, _read_toml(home / f"{name}.config.toml"))
    overrides = list(launch.options("-c", "--config"))
    for _, override in overrides:
        config = _merged(config, _codex_override(override))
    name = config.get("model_provider", "openai")
    if name == "openai":
        key, url = "openai_base_url", config.get("openai_base_url")
    elif provider := _table(_table(config, "model_providers"), name):
        key, url = f"model_providers.{name}.base_url", provider.get("base_url")
    else:
        launch.warnings.append(f"Codex's provider {name!r} has no base URL to stand in for.")
        return
    upstream = Upstream(str(url)) if url else Upstream(OPENAI_URL, login_url=CHATGPT_URL)
    # Beside the user's last override: those after a subcommand displace those before it.
    at = overrides[-1][0].stop if overrides else 0
    launch.arguments[at:at] = ["-c", f'{key}="{launch.listen(upstream)}"']
    # Its shared background server would outlive the proxy.
    if "--no-daemon" not in launch.arguments and "--no-daemon" in launch.ask("--help"):
        launch.arguments.insert(0, "--no-daemon")


def opencode(launch: Launch) -> None:
    """It merges many files and a catalogue of providers, so it is asked for the result."""
    named = [value for _, value in launch.options("--dir")]
    if not {"run", "serve", "web", "debug"} & {*launch.arguments[:1]}:  # `opencode PROJECT`
        named += filter(os.path.isdir, launch.arguments)
    folder = named[-1] if named else None
    config = _parse_json(launch.ask("debug", "config", folder=folder))
    inline = launch.environment.get("OPENCODE_CONFIG_CONTENT") or "{}"
    if not config or (inline.strip() != "{}" and not _parse_json(inline)):
        launch.warnings.append("opencode's settings could not be read as JSON.")
        return
    providers = {}
    for name, url in _opencode_urls(launch, config, folder).items():
        # It keeps the path, since its logins recognise requests by that.
        origin = str(httpx.URL(url).copy_with(raw_path=b"/"))
        base = launch.listen(Upstream(origin)) + httpx.URL(url).raw_path.decode().rstrip("/")
        providers[name] = {"options": {"baseURL": base}}
    ours: dict[str, Any] = {"provider": providers}
    permission = config.get("permission", {})
    if isinstance(permission, dict):
        rules = permission.get("external_directory", {})
        rules = {"*": rules} if isinstance(rules, str) else rules
        ours["permission"] = {"external_directory": rules | {f"{launch.omitted}/*": "allow"}}
    launch.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(_merged(_parse_json(inline), ours))


CLIENTS = {"claude": claude, "codex": codex, "opencode": opencode}


def _claude_settings(value: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        is_inline = value.lstrip().startswith("{")
        return dict(json.loads(value if is_inline else Path(value).read_bytes()))
    raise InputError("--settings is neither a JSON object nor a file of one. Check its value.")


def _claude_files(launch: Launch) -> Iterator[Path]:
    """In rising rank. A project that is not trusted yet may not say where the key goes."""
    folder = launch.environment.get("CLAUDE_CONFIG_DIR")
    sources = [value for _, value in launch.options("--setting-sources")] or ["user,project,local"]
    account = Path(folder or Path.home(), ".claude.json")
    yield account
    if "user" in sources[-1]:
        yield Path(folder or Path.home() / ".claude", "settings.json")
    projects, here = _table(_read_json(account), "projects"), Path.cwd()
    is_trusted = {"-p", "--print"} & {*launch.arguments} or any(
        _table(projects, str(path)).get("hasTrustDialogAccepted") for path in (here, *here.parents)
    )
    places = [("project", here, "settings.json"), ("local", here, "settings.local.json")]
    if git := _output(["git", "rev-parse", "--git-common-dir"], launch.environment).strip():
        places.append(("local", (here / git).resolve().parent, "settings.local.json"))
    for source, root, name in places:
        path = root / ".claude" / name
        if source not in sources[-1]:
            continue
        if is_trusted or root == Path.home():
            yield path
        elif "ANTHROPIC_BASE_URL" in _table(_read_json(path), "env"):
            raise InputError(
                f"{path} sets a base URL, and Claude Code does not trust this folder yet. "
                "Run `claude` here once, and answer its question."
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


def _opencode_urls(launch: Launch, config: dict[str, Any], folder: str | None) -> dict[str, str]:
    """Of the providers that are in use. To name another in its settings would switch that on."""
    configured = _table(config, "provider")
    urls = {name: _table(_table(configured, name), "options").get("baseURL") for name in configured}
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
            model = _parse_json(entry)
            api = _table(model, "api")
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


def _output(command: list[str], environment: dict[str, str], folder: str | None = None) -> str:
    """Nothing, if the command fails."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=120,
            check=True,
        ).stdout
    return ""


def _read_json(path: Path) -> dict[str, Any]:
    """A file that is absent or broken is for the client to complain of."""
    with suppress(OSError, ValueError):
        return _parse_json(path.read_text(encoding="utf-8-sig"))
    return {}


def _parse_json(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def _read_toml(path: Path) -> dict[str, Any]:
    """One that we cannot read may still name a provider, whose key must not go to another."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as TOML 1.0: {error}. Correct it.") from error


def _table(record: Mapping[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := record.get(key), dict) else {}


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    return dict(base) | {
        key: _merged(_table(base, key), value) if isinstance(value, dict) else value
        for key, value in over.items()
    }
