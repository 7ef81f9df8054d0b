"""The folders whose files a caller may name."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from orchestra_engine.errors import InputError

MAX_FILE_BYTES = 256 * 2**20
# Opening a FIFO must not block, and a symlink made since the path check must not be followed.
_OPEN_FLAGS = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


class Folders:
    def __init__(self, roots: Iterable[Path]) -> None:
        self.roots = [root.expanduser().resolve() for root in roots]
        for root in self.roots:
            if not root.is_dir():
                raise InputError(f"{root} is not a folder. Check --root.")

    def __str__(self) -> str:
        return ", ".join(map(str, self.roots)) or "none"

    def read(self, given: object) -> str:
        """Reads a text file that lies inside one of the folders.

        A relative path starts from the first folder. Invalid UTF-8, as in logs, becomes U+FFFD.
        """
        path = self._resolve(given)
        try:
            with open(path, "rb", opener=lambda p, flags: os.open(p, flags | _OPEN_FLAGS)) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise InputError(f"{given} is not a plain file. Name one.")
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InputError(f"Cannot read {given}: {error.strerror}. Check the path.") from error
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{given} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it.")
        if b"\0" in data[:1024]:
            raise InputError(f"{given} is not UTF-8 text. Save it as UTF-8.")
        return data.decode("utf-8-sig", errors="replace")

    def _resolve(self, given: object) -> Path:
        if not isinstance(given, str):
            raise InputError(f"The path is {given!r:.80}. Give a string.")
        try:
            path = Path(*self.roots[:1], Path(given).expanduser()).resolve()
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"{given!r:.200} is not a path that leads to a file. Check it."
            ) from error
        if not any(path.is_relative_to(root) for root in self.roots):
            raise InputError(
                f"{given!r:.200} is outside the folders that this server may read ({self}). "
                "Send its text, or have the user add a --root."
            )
        return path
