"""`orchestra triage`: reduce a log, or a command's output, to a few lines.

It uses argparse, because importing typer takes longer than reading a typical log.
"""

from __future__ import annotations

import argparse
import codecs
import io
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from orchestra._signals import passing_signals
from orchestra_agents.coding.activity import Report, read_log
from orchestra_agents.coding.activity.cleaning import WINDOW
from orchestra_engine.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(arguments: list[str]) -> int:
    parser = _Parser(
        prog="orchestra triage",
        usage="%(prog)s [OPTIONS] [FILE | -- COMMAND ...]",
        description="Reduce a build or test log to its status, counts, and each failure's place "
        "and cause. Given a command, run it, save its whole output, and exit as it did.",
        add_help=False,
    )
    parser.add_argument("file", nargs="?", metavar="FILE", help="a log; stdin if - or left out")
    parser.add_argument("--command", default="", help="the command that wrote the log")
    parser.add_argument("--exit-code", type=int, metavar="N", help="its exit status")
    parser.add_argument("--max-words", type=int, default=60, metavar="N", help="60 by default")
    parser.add_argument("--json", action="store_true", help="print all fields as JSON")
    parser.add_argument("-h", "--help", action="store_true", help="show this message")
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    options, program = parser.parse_args(arguments[:cut]), arguments[cut + 1 :]
    if options.help:
        parser.print_help()
        return 0
    if options.max_words < 1:
        parser.error(f"--max-words is {options.max_words}. Give 1 or more")
    if program and options.file:
        parser.error(f"Both {options.file} and a command are given. Give one of them")
    if not program and not options.file and sys.stdin.isatty():
        parser.error("There is no log. Give a file, pipe one in, or put a command after --")
    if program:
        file, status = _run(program)
        report = _read(file, shlex.join(program), status, is_own=True)
    else:
        file, status = options.file or "-", 0
        report = _read(file, options.command, options.exit_code, is_own=False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if options.json:
        print(json.dumps(report.as_json(options.max_words) | ({"log": file} if program else {})))
    else:
        print(report.summary(options.max_words) + (f"\nFull log: {file}" if program else ""))
    return status


def _run(program: list[str]) -> tuple[str, int]:
    """Runs a command. Returns the path of its saved output, and its shell-style exit status."""
    # A run that is stopped still gets its report.
    with (
        passing_signals() as adopt,
        tempfile.NamedTemporaryFile(prefix="orchestra-", suffix=".log", delete=False) as log,
    ):
        try:
            child = subprocess.Popen(program, stdout=log, stderr=subprocess.STDOUT)
        except OSError as error:
            Path(log.name).unlink()
            raise InputError(f"Cannot run {program[0]}: {error.strerror}. Check it.") from error
        adopt(child)
        status = child.wait()
    return log.name, status if status >= 0 else 128 - status


def _read(file: str, command: str, exit_code: int | None, is_own: bool) -> Report:
    try:
        with open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-") as source:
            opening = b"" if is_own else source.peek(4)[:4]
            if opening.startswith((b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd")):
                raise InputError(f"{file} is compressed. Unpack it, or pipe it through zcat.")
            is_wide = opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell
            text = io.TextIOWrapper(source, "utf-16" if is_wide else "utf-8", "replace", newline="")
            return read_log(iter(lambda: text.read(WINDOW), ""), command, exit_code)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
