"""Keeps answers as examples that `teach` reads."""

from __future__ import annotations

import json
import logging
import os
from pathlib import Path

import anyio.to_thread
from pydantic_core import to_jsonable_python

from orchestra_engine.errors import InputError

logger = logging.getLogger("orchestra")


class ExampleFile:
    """A JSON Lines file that only its owner can read. Several processes may append to it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser().absolute()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
        except OSError as error:
            raise InputError(
                f"Cannot record to {path}: {error.strerror}. Check the path."
            ) from error

    async def add(self, input: object, output: object) -> None:
        """Appends an example. A failed write, as on a full disk, is logged and not raised."""
        row = to_jsonable_python({"text": input, "expected": output}, fallback=str)
        try:
            await anyio.to_thread.run_sync(self._append, f"{json.dumps(row)}\n".encode())
        except OSError as error:
            logger.warning("An example was not recorded in %s: %s.", self._path, error.strerror)

    def _append(self, line: bytes) -> None:
        with self._path.open("ab", buffering=0) as file:  # one write, so lines never mix
            file.write(line)
