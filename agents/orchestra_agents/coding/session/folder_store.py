"""A store on disk: requests and compactions in SQLite, and each omitted step in its own file.

A thread's compactions share a folder of omitted text. After a fork, two different steps have the
same number, so the second branch to be compacted gets a folder of its own.
"""

from __future__ import annotations

import json
import logging
import os
import re
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from orchestra_agents.coding.session.account import Account
from orchestra_agents.coding.session.database import Database
from orchestra_agents.coding.session.request import ModelRequest
from orchestra_agents.coding.session.store import (
    MemoryStore,
    RecordedRequest,
    Store,
    StoredCompaction,
    Thread,
)
from orchestra_engine.errors import InputError

logger = logging.getLogger(__name__)

KEEP_DAYS = 30
BILLS = "SELECT dollars FROM bills GROUP BY conversation HAVING count(*) = 1 AND is_held_out = ?"
"""Selects each conversation's bill, except where a change of the holdout put it in both groups."""
_GRACE_SECONDS = 3600
"""Newer compactions and folders are spared by `expire`, unless `keep_days` is shorter still.

They may belong to a request that another process has yet to record.
"""
_UNNAMED = "0" * 12
"""A placeholder for a compaction's folder name, until `add` has chosen it.

No real id takes more tokens, so replacing it cannot exceed the budget.
"""


def recall_hint(state: Path) -> str:
    folder = state.expanduser().resolve() / "omitted" / _UNNAMED
    return (
        f"Omitted text, marked [...], is in the folder {folder} and can be searched there. "
        f"To recall step N, read {folder / 'N.txt'} as a file."
    )


class FolderStore(Store):
    """A store in a folder, which several processes may share.

    `warn` is called with each fault that the store has worked around.
    """

    def __init__(
        self,
        folder: Path,
        keep_days: float = KEEP_DAYS,
        warn: Callable[[str], None] = logger.warning,
    ) -> None:
        self.folder = folder.expanduser().resolve()
        self.omitted = self.folder / "omitted"
        self.keep_days, self.recall_hint, self._warn = keep_days, recall_hint(folder), warn
        self._unsaved: MemoryStore | None = None
        """A fallback that also records requests after a failed write, so a full disk loses none."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not any(self.folder.iterdir()):  # a folder with other uses is left as it is
                self.folder.chmod(0o700)
            self._mode = self.folder.stat().st_mode & 0o777
            self.omitted.mkdir(mode=0o700, exist_ok=True)
            self.database = Database(self.folder / "threads.db", warn)
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"Cannot keep state in {self.folder}: {_cause(error)}. "
                "Name another folder with --state."
            ) from error

    def find(self, request: ModelRequest) -> tuple[Thread, StoredCompaction | None]:
        """Finds the request's thread, and restores any of its state that was deleted from disk.

        The compacted history still points the agent to the omitted steps' files, so they must
        exist.
        """
        thread, made = super().find(request)
        try:
            if not self.database.path.exists():
                self._make_folders()
                self.database.restore()
            name = f"{made.last_omitted}.txt" if made and made.last_omitted else ""
            if made and not (self.omitted / made.folder / name).exists():
                self._write(made.folder, made.omitted_steps(request, "auto"))
        except (OSError, sqlite3.Error) as error:
            self._warn(f"Deleted state was not put back in {self.folder}: {_cause(error)}.")
        return thread, made

    def noted(self, history: bytes) -> Iterable[RecordedRequest]:
        found = [*self._unsaved.noted(history)] if self._unsaved else []
        query = "SELECT is_whole, setup, thread FROM requests WHERE history = ? ORDER BY used DESC"
        for is_whole, setup, saved in self.database.run(query, history):
            fields = json.loads(saved)
            thread = Thread(**fields | {"account": Account(**fields["account"])})
            found.append(RecordedRequest(bool(is_whole), setup, thread))
        return found

    def note(self, request: ModelRequest, thread: Thread) -> None:
        rest = (request.setup, time.time(), thread.checkpoint, json.dumps(asdict(thread)))
        try:
            self.database.run(
                "REPLACE INTO requests VALUES (?1, 1, ?3, ?4, ?5, ?6), (?2, 0, ?3, ?4, ?5, ?6)",
                request.prefixes[-1],
                request.prefixes[request.stem],
                *rest,
            )
        except sqlite3.OperationalError as error:
            self._unsaved = self._unsaved or MemoryStore()
            self._warn(f"State is kept in memory, and not in {self.folder}: {error}.")
        if self._unsaved:
            self._unsaved.note(request, thread)

    def checkpoint(self, id: str) -> StoredCompaction | None:
        rows = self.database.run("SELECT checkpoint FROM checkpoints WHERE id = ?", id)
        return next((StoredCompaction(**{"folder": id} | json.loads(row[0])) for row in rows), None)

    def add(
        self,
        checkpoint: StoredCompaction,
        omitted: Mapping[int, str],
        request: ModelRequest,
        earlier: StoredCompaction | None,
    ) -> StoredCompaction:
        run, id = self.database.run, checkpoint.id
        claim = (
            "UPDATE tips SET checkpoint = ? WHERE folder = ? AND checkpoint = ? RETURNING folder"
        )
        claimed = run(claim, id, earlier.folder, earlier.id) if earlier else ()
        folder = claimed[0][0] if claimed else id
        try:
            if not claimed:
                inherited = earlier.omitted_steps(request, "auto") if earlier else {}
                self._write(folder, inherited)
                run("INSERT INTO tips VALUES (?, ?)", folder, id)
            self._write(folder, omitted)
            hints = (self.recall_hint, self.recall_hint.replace(_UNNAMED, folder))
            unnamed, named = (json.dumps(hint)[1:-1] for hint in hints)
            saved = json.dumps(vars(replace(checkpoint, folder=folder))).replace(unnamed, named)
            run("INSERT INTO checkpoints VALUES (?, ?, ?)", id, time.time(), saved)
        except BaseException:
            if not claimed:
                shutil.rmtree(self.omitted / folder, ignore_errors=True)
            raise
        return StoredCompaction(**json.loads(saved))

    def add_bill(self, conversation: str, is_held_out: bool, dollars: float) -> None:
        self.database.run(
            "INSERT INTO bills VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT DO UPDATE SET used = ?3, dollars = dollars + ?4",
            conversation,
            is_held_out,
            time.time(),
            dollars,
        )

    def bills(self, is_held_out: bool) -> list[float]:
        return [row[0] for row in self.database.run(BILLS, is_held_out)]

    def expire(self) -> None:
        run, now = self.database.run, time.time()
        unused = now - 86400 * self.keep_days
        settled = max(unused, now - _GRACE_SECONDS)
        run("DELETE FROM requests WHERE used < ?", unused)
        run("DELETE FROM bills WHERE used < ?", unused)
        run(
            "DELETE FROM checkpoints WHERE made < ? AND id NOT IN "
            "(SELECT checkpoint FROM requests WHERE checkpoint NOT NULL)",
            settled,
        )
        rows = run("SELECT coalesce(json_extract(checkpoint, '$.folder'), id) FROM checkpoints")
        live = {row[0] for row in rows}
        for folder in self.omitted.glob("*"):
            is_ours = re.fullmatch("[0-9a-f]{12}", folder.name)
            if is_ours and folder.name not in live and folder.stat().st_mtime < settled:
                shutil.rmtree(folder, ignore_errors=True)
                run("DELETE FROM tips WHERE folder = ?", folder.name)
        with suppress(FileNotFoundError):
            if self.database.damaged.stat().st_mtime < unused:
                self.database.damaged.unlink()

    def close(self) -> None:
        self.database.close()

    def _make_folders(self) -> None:
        """Recreates the state folders, and restores their permissions.

        The trace store, if it shares the folder, may have recreated it with wider permissions.
        """
        is_new = not self.omitted.exists()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if is_new:
            self.folder.chmod(self._mode)
        self.omitted.mkdir(mode=0o700, exist_ok=True)

    def _write(self, name: str, steps: Mapping[int, str]) -> None:
        folder = self.omitted / name
        if not folder.is_dir():
            self._make_folders()
            folder.mkdir(mode=0o700, exist_ok=True)
        for step, text in sorted(steps.items()):
            path, data = folder / f"{step}.txt", f"{text}\n".encode(errors="backslashreplace")
            # If the existing file is longer, it holds the step from before it was shortened.
            if not path.exists() or path.stat().st_size < len(data):
                descriptor, draft = tempfile.mkstemp(dir=folder, prefix=".")
                try:
                    with open(descriptor, "wb") as file:
                        file.write(data)
                    os.replace(draft, path)
                except OSError:
                    os.unlink(draft)
                    raise


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)
