"""`orchestra hook`: put the hooks into a coding agent's settings, and take them out."""

from __future__ import annotations

import sys
from typing import Annotated, get_args

import typer

from orchestra.cli.common import new_app, printable
from orchestra.hooks import events, settings
from orchestra.hooks.settings import Client, Hook

app = new_app()

ClientArgument = Annotated[Client, typer.Argument(help="The coding agent.")]
ProjectOption = Annotated[
    bool, typer.Option("--project", help="The settings of this folder, not the user's.")
]
OnlyOption = Annotated[
    Hook | None, typer.Option(help="Only check closing claims, or only shorten output.")
]
LengthOption = Annotated[int, typer.Option(min=0, help="Shorten logs of more characters.")]

_NEXT_STEPS = {
    "claude": "They apply to new sessions.",
    "codex": "Codex runs them once you have trusted them: start it and open /hooks.",
    "opencode": "They apply once opencode starts again.",
}
_NO_KERNELS = (
    "Without the kernels, a closing message that may be false takes a few seconds to check. "
    "To make that quicker, install a C compiler, then Orchestra and the hooks again."
)
_CODE_MODE = "Under its default model, which runs in code mode, Codex lets no hook shorten a log."


@app.callback()
def hook() -> None:
    """Check a coding agent's closing message against its history, and shorten long logs."""


@app.command("print")
def print_settings(
    client: ClientArgument = "claude",
    only: OnlyOption = None,
    longer_than: LengthOption = events.LONG_OUTPUT,
) -> None:
    """Print the settings, or opencode's plug-in, and change nothing."""
    print(_text(client, only, longer_than), end="")


@app.command()
def install(
    client: ClientArgument = "claude",
    project: ProjectOption = False,
    only: OnlyOption = None,
    longer_than: LengthOption = events.LONG_OUTPUT,
) -> None:
    """Add the hooks to the client's settings, in place of any that were added before.

    For closing claims, it first downloads the model that reads them (0.3 GB, once).
    """
    path, text = settings.settings_path(client, project), _text(client, only, longer_than)
    if only != "output":
        _fetch_model()
    settings.install(path, text)
    print(printable(f"The hooks are in {path}. {_NEXT_STEPS[client]}"), file=sys.stderr)


@app.command()
def remove(client: ClientArgument = "claude", project: ProjectOption = False) -> None:
    """Take the hooks out of the client's settings."""
    path = settings.settings_path(client, project)
    done = "Removed the hooks from" if settings.remove(path) else "Orchestra has no hooks in"
    print(printable(f"{done} {path}."), file=sys.stderr)


@app.command()
def run(client: ClientArgument = "claude", longer_than: LengthOption = events.LONG_OUTPUT) -> None:
    """Answer one event on stdin, as the installed hooks do."""
    events.main(client, longer_than)


def _fetch_model() -> None:
    from orchestra.hooks import model
    from orchestra_engine.local.native.kernels import instruction_sets

    model.fetch()
    if not instruction_sets():
        print(_NO_KERNELS, file=sys.stderr)


def _text(client: Client, only: Hook | None, longer_than: int) -> str:
    if client == "codex":
        left_out = "" if only == "output" else " That hook is left out."
        print(f"{_CODE_MODE}{left_out}", file=sys.stderr)
        only = only or "claims"
    return settings.settings_text(client, [only] if only else get_args(Hook), longer_than)
