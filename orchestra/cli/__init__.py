"""The `orchestra` command. Each subcommand is a module, imported on use.

Most have a typer `app`. Those that a coding agent waits for have a `main` function instead, because
typer takes longer to start than they take to run.
"""

from __future__ import annotations

import logging
import os
import sys
from importlib import import_module
from typing import Any

from orchestra_engine.errors import InputError, ModelLoadError, OrchestraError

COMMANDS = {
    "compact": "Compact a coding agent's conversation to a token budget.",
    "recall": "Print what a compaction omitted, from its archive.",
    "replay": "Try compaction on your own logs: tokens, recall and cost.",
    "wrap": "Run Claude Code, Codex or opencode with its context compacted.",
    "proxy": "Relay a provider's API, and compact the conversations that pass.",
    "hook": "Check a coding agent's closing claims, and shorten its long outputs.",
    "mcp": "Offer the sub-agents over MCP, or front other servers with two tools.",
    "triage": "Reduce a build or test log to its status and failures.",
    "run": "Run a sub-agent on each line of a file.",
    "eval": "Score an agent or a skill on rows whose answers you know.",
    "teach": "Teach a skill your chore, at an error rate that you choose.",
    "takeover": "Relay an app's paid calls, and answer those that it has learnt.",
    "chores": "List what `takeover` has found, and pause, forget or export it.",
    "generate": "Generate text, and watch the canvas denoise.",
    "serve": "Serve the model, the sub-agents and the dashboard over HTTP.",
    "approvals": "List what runs are waiting for, and approve or deny it.",
    "trace": "List, draw and compare traced runs.",
    "check": "Check that a checkpoint works, and how fast.",
    "distill": "Train a denoiser for a causal model.",
}


def main() -> None:
    sys.exit(dispatch(sys.argv[1:]))


def dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name in ("--help", "-h"):
        print("Usage: orchestra COMMAND [--help] ...\n")
        print("\n".join(f"  {command:<10}{summary}" for command, summary in COMMANDS.items()))
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(version("orchestra-dllm"))
        return 0
    if name not in COMMANDS:
        return _fail(f"There is no command {name!r}. Choose from {', '.join(COMMANDS)}.", 2)
    logging.basicConfig(format="%(message)s")
    # A failed download is reported once, by us, and not once for each of the hub's retries.
    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)
    try:
        module = import_module(f"orchestra.cli.{name}")
        status = (
            module.main(rest) if hasattr(module, "main") else _run_typer(module.app, name, rest)
        )
    except (InputError, ModelLoadError) as error:
        return _fail(str(error), 2)
    except (OrchestraError, TimeoutError) as error:
        return _fail(str(error) or "The time limit ran out.", 1)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader closed the pipe, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status if isinstance(status, int) else 0


def _run_typer(app: Any, name: str, arguments: list[str]) -> object:
    import typer

    # Older releases of typer raise click's errors.
    misuse: Any = getattr(typer, "TyperException", None) or import_module("click").ClickException
    command = typer.main.get_command(app)
    try:
        return command.main(arguments, prog_name=f"orchestra {name}", standalone_mode=False)
    except misuse as error:
        raise InputError(f"{error.format_message()} See `orchestra {name} --help`.") from error
    except typer.Abort:
        return 130


def _fail(message: str, status: int) -> int:
    from orchestra.cli.common import printable

    print(f"orchestra: {printable(' '.join(message.split()))}", file=sys.stderr)
    return status
