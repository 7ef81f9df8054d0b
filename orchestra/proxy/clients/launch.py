"""A client's command line and environment, and readers of its settings."""

from __future__ import annotations

import json
import subprocess
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestra.http.upstream import Upstream
from orchestra_engine.errors import InputError

ANTHROPIC_URL = "https://api.anthropic.com"
OPENAI_URL = "https://api.openai.com/v1"


@dataclass
class Launch:
    """A client's command line and environment, which its module adapts in place."""

    program: str
    arguments: list[str]
    environment: dict[str, str]
    listen: Callable[[Upstream], str]
    """Gives the proxy's URL for an upstream."""
    omitted: Path
    """The folder of text that compaction omitted. The agent must be able to read it."""
    scratch: Path
    """A private temporary folder, deleted when the client exits."""
    warnings: list[str] = field(default_factory=list)

    def options(self, *names: str) -> Iterator[tuple[slice, str]]:
        """Yields each use of an option, as its slice of the arguments and its value."""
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
        return output([self.program, *arguments], self.environment, folder)


def output(command: list[str], environment: dict[str, str], folder: str | None = None) -> str:
    """Runs a command and returns its stdout, or an empty string if it fails."""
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


def read_json(path: Path) -> dict[str, Any]:
    """Reads a settings file. One that is absent or broken is left for the client to report."""
    with suppress(OSError, ValueError):
        return parse_json(path.read_text(encoding="utf-8-sig"))
    return {}


def parse_json(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def read_toml(path: Path) -> dict[str, Any]:
    """Reads a TOML settings file, and raises if it exists but cannot be read.

    Ignoring it would be unsafe: it may name a provider whose key must not be sent elsewhere.
    """
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as TOML 1.0: {error}. Correct it.") from error


def table(record: Mapping[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := record.get(key), dict) else {}


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    return dict(base) | {
        key: merged(table(base, key), value) if isinstance(value, dict) else value
        for key, value in over.items()
    }
