"""What the proxy keeps on disk: which view each request was given, and the text it omitted.

A thread is known by its messages. Every request is noted under the digest of its history, and a
new one continues the longest noted history that it begins with. So forks, rewinds and side
requests are branches of a tree, and none can change what another is sent.
"""

from __future__ import annotations

import json
import logging
import os
import re
import secrets
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from orchestra.proxy.pricing import Account
from orchestra.proxy.wire import ModelRequest
from orchestra_engine.errors import InputError
from orchestra_engine.request import Message

logger = logging.getLogger(__name__)

VERSION = 1
KEEP_DAYS = 30
_TABLES = f"""
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS requests (
        history BLOB NOT NULL, is_whole INTEGER NOT NULL, setup TEXT NOT NULL, used REAL NOT NULL,
        checkpoint TEXT, thread TEXT NOT NULL, PRIMARY KEY (history, is_whole, setup));
    CREATE TABLE IF NOT EXISTS checkpoints (
        id TEXT PRIMARY KEY, made REAL NOT NULL, checkpoint TEXT NOT NULL);
    PRAGMA user_version = {VERSION};
"""
_GRACE_SECONDS = 3600
"""What is this new may belong to a request that another process has yet to note."""


def new_id() -> str:
    return secrets.token_hex(6)


@dataclass(frozen=True)
class Checkpoint:
    """A compaction: `messages` stand for the client's, from index `start` up to `stop`."""

    id: str
    start: int
    stop: int
    history: str
    """The digest of the client's first `stop` messages."""
    messages: list[Message]
    tokens: int


@dataclass(frozen=True)
class Thread:
    id: str = field(default_factory=new_id)
    """Shared with its forks."""
    checkpoint: str | None = None
    compacted_at: int = 0
    """How many requests had been answered by then."""
    hold: int = 0
    """No compaction is tried until the view has more tokens than this."""
    rejections: int = 0
    account: Account = field(default_factory=Account)


class State:
    """Any thread may call, and several processes may share a folder."""

    def __init__(self, folder: Path, keep_days: float = KEEP_DAYS) -> None:
        self.folder = folder.expanduser().resolve()
        self.omitted = self.folder / "omitted"
        self.keep_days = keep_days
        self._lock = threading.Lock()
        path = self.folder / "threads.db"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not any(self.folder.iterdir()):  # a folder with other uses is left as it is
                self.folder.chmod(0o700)
            self.omitted.mkdir(mode=0o700, exist_ok=True)
            self._database = _open_or_replace(path)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(
                f"Cannot keep state in {self.folder}: {cause}. Name another folder with --state."
            ) from error

    def find(self, request: ModelRequest) -> tuple[Thread, Checkpoint | None]:
        """The thread that a request continues, or a new one."""
        query = (
            "SELECT is_whole AND setup = ?1 AS is_exact, thread FROM requests WHERE history = ?2 "
            "ORDER BY is_exact DESC, setup = ?1 DESC, is_whole DESC, used DESC"
        )
        for length in range(len(request.messages), 0, -1):
            for is_exact, saved in self._run(query, request.setup, request.prefixes[length]):
                # Clients reword their last messages, and change their tools. Such a near match
                # is an ancestor if the model has spoken since; if not, it is a side request.
                if is_exact or length < request.stem:
                    fields = json.loads(saved)
                    thread = Thread(**fields | {"account": Account(**fields["account"])})
                    if thread.checkpoint is None:
                        return thread, None
                    if checkpoint := self._checkpoint(thread.checkpoint, request):
                        return thread, checkpoint
        return Thread(), None

    def note(self, request: ModelRequest, thread: Thread) -> None:
        rest = (request.setup, time.time(), thread.checkpoint, json.dumps(asdict(thread)))
        self._run(
            "REPLACE INTO requests VALUES (?1, 1, ?3, ?4, ?5, ?6), (?2, 0, ?3, ?4, ?5, ?6)",
            request.prefixes[-1],
            request.prefixes[request.stem],
            *rest,
        )

    def add(self, checkpoint: Checkpoint, omitted: Mapping[int, str], earlier: str | None) -> None:
        """Each checkpoint has a folder of its own, since forks give one number to two steps."""
        folder = self.omitted / checkpoint.id
        folder.mkdir(mode=0o700, parents=True)
        if earlier is not None and (self.omitted / earlier).is_dir():
            for entry in os.scandir(self.omitted / earlier):
                os.link(entry.path, f"{folder}/{entry.name}")
        for step, text in omitted.items():
            path, data = folder / f"{step}.txt", f"{text}\n".encode(errors="backslashreplace")
            if path.exists():
                if path.stat().st_size >= len(data):  # it has the step from before it was cut
                    continue
                path.unlink()
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(data)
        saved = json.dumps(vars(checkpoint))
        self._run("INSERT INTO checkpoints VALUES (?, ?, ?)", checkpoint.id, time.time(), saved)

    def recall_hint(self, checkpoint_id: str) -> str:
        folder = self.omitted / checkpoint_id
        return (
            f"Omitted text, marked [...], is in the folder {folder} and can be searched there. "
            f"To recall step N, read {folder / 'N.txt'} as a file."
        )

    def expire(self) -> None:
        now = time.time()
        self._run("DELETE FROM requests WHERE used < ?", now - 86400 * self.keep_days)
        settled = now - min(_GRACE_SECONDS, 86400 * self.keep_days)
        self._run(
            "DELETE FROM checkpoints WHERE made < ? AND id NOT IN "
            "(SELECT checkpoint FROM requests WHERE checkpoint NOT NULL)",
            settled,
        )
        live = {row[0] for row in self._run("SELECT id FROM checkpoints")}
        for folder in self.omitted.iterdir():
            is_ours = re.fullmatch("[0-9a-f]{12}", folder.name)
            if is_ours and folder.name not in live and folder.stat().st_mtime < settled:
                shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _checkpoint(self, id: str, request: ModelRequest) -> Checkpoint | None:
        for (saved,) in self._run("SELECT checkpoint FROM checkpoints WHERE id = ?", id):
            checkpoint = Checkpoint(**json.loads(saved))
            prefixes = request.prefixes[checkpoint.stop :]
            if prefixes and prefixes[0].hex() == checkpoint.history:
                return checkpoint
        return None

    def _run(self, sql: str, *values: object) -> Sequence[Any]:
        with self._lock:
            return self._database.execute(sql, values).fetchall()


def _open_or_replace(path: Path) -> sqlite3.Connection:
    try:
        return _open(path)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise
    aside = path.replace(path.with_suffix(".damaged"))
    logger.warning("The proxy's state was damaged, and is now %s. Threads start afresh.", aside)
    return _open(path)


def _create(path: Path) -> None:
    """It appears whole, since SQLite does not wait for another process that is making it."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(mode=0o600)
        _open(draft).close()
        with suppress(FileExistsError):
            os.link(draft, path)


def _open(path: Path) -> sqlite3.Connection:
    if not path.exists():
        _create(path)
    database = sqlite3.connect(path, timeout=5, isolation_level=None, check_same_thread=False)
    try:
        [version] = database.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise InputError(
                f"{path} has version {version} of the proxy's state, and this release reads up "
                f"to {VERSION}. Upgrade Orchestra, or name another folder with --state."
            )
        database.executescript(_TABLES)
        database.execute("PRAGMA synchronous = NORMAL")  # a commit outlives the process
        database.execute("PRAGMA secure_delete = ON")
    except BaseException:
        database.close()
        raise
    return database
