"""Recognises the test runners, linters and build tools that a shell command runs.

Each known tool is a table in a TOML file in this folder, with samples of its real output.
"""

from __future__ import annotations

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from orchestra_agents.coding.activity.report import CheckKind

_NO_RUN = re.compile(r" (?:--version|--help|-h|--dry-run|--init|--list\S*|--watch\S*)(?!\S)")
_TASK = re.compile(
    r"(?:npm|pnpm|yarn|bun|deno|g?make|just|task|mise|rake|rails|nx|turbo|hatch|composer|poe|lerna)"
    r"(?: (?:--filter|-F|-C|-w|--workspace|workspace|--prefix|--cwd|--dir|-f|-j) \S+| -\S+| \w+=\S*"
    r"| run| run-script| task| clean)* (?P<task>[\w:.-]+)(?!\S)"
    r"|(?:(?:python[\d.]*|bash|sh|node|ruby) (?:\S*/)?)?"
    r"(?P<script>[\w-]+\.(?:sh|py|[mc]?js|rb))(?!\S)"
)
_TASK_KINDS: dict[CheckKind, str] = {
    "types": r"type ?checks?|check ?types|types|tsc|mypy",
    "lint": r"lint(?:er)?|eslint|clippy|vet",
    "format": r"(?:fmt|format|prettier) check|check (?:fmt|format)",
    "build": r"build|compile",
    "tests": r"(?:run|unit)?tests?|t|specs?|e2e|coverage",
}


@dataclass(frozen=True, eq=False)
class Runner:
    """Describes how to recognise one tool's command and how to parse its output.

    All fields but `name`, `kind` and `samples` are regular expressions or flags; see
    docs/triage.md.
    """

    name: str
    kind: CheckKind | None = None
    command: str = ""
    unless: str = ""
    selects: str = ""
    is_quiet: bool = False
    is_in_parts: bool = False
    is_task: bool = False
    banner: str = ""
    start: str = ""
    midway: str = ""
    complete: str = ""
    tally: str = ""
    each: str = ""
    passed: str = ""
    failed: str = ""
    empty: str = ""
    ignore: str = ""
    failure: Sequence[str] = ()
    heading: str = ""
    until: str = ""
    cause: str = ""
    is_cause_first: bool = False
    samples: Sequence[dict[str, Any]] = ()


@cache
def runners() -> list[Runner]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    tables = (tomllib.loads(file.read_text(encoding="utf-8")) for file in files)
    return [Runner(name, **fields) for table in tables for name, fields in table.items()]


@cache
def _commands() -> re.Pattern[str]:
    named = (f"(?P<r{index}>{r.command})" for index, r in enumerate(runners()) if r.command)
    return re.compile(rf"(?:(?:pnpm|yarn|bun) )?(?:{'|'.join(named)})(?!\S)")


def find_runner(line: str) -> tuple[Runner, str] | None:
    """Returns the runner that a simple command invokes, with its arguments, or None."""
    if _NO_RUN.search(line):
        return None
    if known := _commands().match(line):
        runner = runners()[int(str(known.lastgroup)[1:])]
        if runner.unless and re.search(rf" (?:{runner.unless})(?![\w-])", line):
            return None
        return runner, line[known.end() :]
    if (task := _TASK.match(line)) and (kind := task_kind(task["task"] or task["script"])):
        name = task["task"] or task["script"]
        # `test:unit` and `test_cart.py` run only part of the suite; `run_tests.sh` runs it all.
        is_part = kind == "tests" and re.match(r"test[:_-](?!all|ci|run|cov)|.*_test\.", name)
        return Runner(name, kind, is_task=True), f" {name}" * bool(is_part) + line[task.end() :]
    return None


def task_kind(name: str) -> CheckKind | None:
    """Guesses from its name which kind of check a script, a make target or a tool runs."""
    words = " ".join(re.findall(r"[A-Z]?[a-z\d]+", name)).lower()
    if re.search(r"\b(?:install|setup|deps|clean|gen\w*)\b", words):
        return None
    return next(
        (k for k, form in _TASK_KINDS.items() if re.search(rf"\b(?:{form})\b", words)), None
    )
