"""The `orchestra` command. Each subcommand is a module with a typer `app`, imported on use."""

from __future__ import annotations

import logging
import sys
from importlib import import_module
from importlib.metadata import version

import typer

from orchestra.cli.common import printable
from orchestra_engine.errors import InputError, ModelLoadError, OrchestraError

COMMANDS = {
    "compact": "Compact a coding agent's conversation to a token budget.",
    "recall": "Print what a compaction omitted, from its archive.",
    "replay": "Try compaction on your own logs: tokens, recall and cost.",
    "run": "Run a sub-agent on each line of a file.",
    "generate": "Generate text, and watch the canvas denoise.",
    "serve": "Serve the model, the sub-agents and the dashboard over HTTP.",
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
        print(version("orchestra-dllm"))
        return 0
    if name not in COMMANDS:
        return _fail(f"There is no command {name!r}. Choose from {', '.join(COMMANDS)}.", 2)
    logging.basicConfig(format="%(message)s")
    # A failed download is reported once, by us, and not once for each of the hub's retries.
    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)
    try:
        command = typer.main.get_command(import_module(f"orchestra.cli.{name}").app)
        status = command.main(rest, prog_name=f"orchestra {name}", standalone_mode=False)
    except (InputError, ModelLoadError) as error:
        return _fail(str(error), 2)
    except (OrchestraError, TimeoutError) as error:
        return _fail(str(error) or "The time limit ran out.", 1)
    except typer.TyperException as error:
        return _fail(f"{error.format_message()} See `orchestra {name} --help`.", 2)
    except (typer.Abort, KeyboardInterrupt):
        return 130
    return status if isinstance(status, int) else 0


def _fail(message: str, status: int) -> int:
    print(f"orchestra: {printable(' '.join(message.split()))}", file=sys.stderr)
    return status
