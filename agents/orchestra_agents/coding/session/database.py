"""A private SQLite file that several processes share, and that is replaced if it is lost."""

from __future__ import annotations

import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from orchestra_engine.errors import InputError

VERSION = 2
"""Version 2 adds `tips` and `bills`, and fields with defaults to what is stored as JSON."""
_TABLES = f"""
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS requests (
        history BLOB NOT NULL, is_whole INTEGER NOT NULL, setup TEXT NOT NULL, used REAL NOT NULL,
        checkpoint TEXT, thread TEXT NOT NULL, PRIMARY KEY (history, is_whole, setup));
    CREATE TABLE IF NOT EXISTS checkpoints (
        id TEXT PRIMARY KEY, made REAL NOT NULL, checkpoint TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS tips (folder TEXT PRIMARY KEY, checkpoint TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS bills (
        conversation TEXT NOT NULL, is_held_out INTEGER NOT NULL, used REAL NOT NULL,
        dollars REAL NOT NULL, PRIMARY KEY (conversation, is_held_out));
    PRAGMA user_version = {VERSION};
"""
_DAMAGE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)


class Database:
    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path, self.damaged, self._warn = path, path.with_suffix(".damaged"), warn
        self._lock = threading.Lock()
        try:
            self._connection = _open(path)
        except sqlite3.DatabaseError as error:
            self._replace(error)

    def run(self, sql: str, *values: object) -> Sequence[Any]:
        """Runs SQL, and replaces a damaged file.

        Damage shows only when its page is read, which may be late.
        """
        with self._lock:
            try:
                return self._connection.execute(sql, values).fetchall()
            except sqlite3.DatabaseError as error:
                damaged = self._connection
                self._replace(error)
                damaged.close()
                return self._connection.execute(sql, values).fetchall()

    def restore(self) -> None:
        """Recreates a deleted file from the open connection, which can still read all of it."""
        with self._lock:
            if not self.path.exists():
                _create(self.path, self._connection)
            self._connection, deleted = _open(self.path), self._connection
            deleted.close()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _replace(self, error: sqlite3.DatabaseError) -> None:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGE:
            raise error
        self.path.replace(self.damaged)
        _remove_journal(self.path)
        self._connection = _open(self.path)
        self._warn(f"The state was damaged, and is now {self.damaged}. Threads start afresh.")


def _remove_journal(path: Path) -> None:
    for suffix in ("-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _create(path: Path, source: sqlite3.Connection | None = None) -> None:
    """Creates the database file atomically.

    SQLite does not wait for another process that is creating the same file.
    """
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(mode=0o600)
        with closing(_open(draft)) as database:
            if source is not None:
                source.backup(database)
                _remove_journal(path)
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
        if version < VERSION:
            database.executescript(_TABLES)
        database.execute("PRAGMA synchronous = NORMAL")  # a commit outlives the process
        database.execute("PRAGMA secure_delete = ON")
    except BaseException:
        database.close()
        raise
    return database
