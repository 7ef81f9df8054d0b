"""What the subcommands share: options, reading FILE, and safe printing."""

from __future__ import annotations

import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from orchestra_engine.errors import InputError

MAX_FILE_BYTES = 256 * 2**20

ModelOption = Annotated[
    str, typer.Option(help="A hub id, a folder, NAME@URL of an OpenAI-compatible server, or none.")
]
DeepModelOption = Annotated[
    str, typer.Option(help="The model that doubtful answers go to; the same forms as --model.")
]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None)


def read_bytes(file: str) -> bytes:
    """Reads a FILE argument, where `-` means stdin."""
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as source:
            data = source.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it.")
    return data


def read_text(file: str) -> str:
    try:
        return read_bytes(file).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{file} is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from error


def printable(text: str) -> str:
    """Replaces control characters, so that the text is safe to print to a terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def report(*lines: str) -> None:
    for line in lines:
        print(f"orchestra: {printable(line)}", file=sys.stderr, flush=True)
