"""Named locks that are released when their process dies, which reveals the runs to recover."""

from __future__ import annotations

import fcntl
import os
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

import sqlalchemy as sa

# Postgres then frees the locks of a machine that has vanished within about 25 s.
_KEEPALIVES = {"tcp_keepalives_idle": 10, "tcp_keepalives_interval": 5, "tcp_keepalives_count": 3}


class Locks(ABC):
    """Non-blocking named locks, exclusive both between processes and within one.

    File locks and advisory locks belong to the whole process, so this class tracks which names are
    held within it.
    """

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._held: set[str] = set()

    def try_lock(self, name: str) -> bool:
        with self._guard:
            if name in self._held or not self._take(number_of(name)):
                return False
            self._held.add(name)
            return True

    def unlock(self, name: str) -> None:
        with self._guard:
            if name in self._held:
                self._held.remove(name)
                self._free(number_of(name))

    @abstractmethod
    def _take(self, number: int) -> bool: ...

    @abstractmethod
    def _free(self, number: int) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class FileLocks(Locks):
    """Locks for SQLite. Each is one byte of an empty file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def _take(self, number: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _free(self, number: int) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, number)

    def close(self) -> None:
        os.close(self._file)


class AdvisoryLocks(Locks):
    """Locks for Postgres, all on one connection.

    If the connection breaks, the next one retakes the locks that no other process has taken.
    """

    def __init__(self, engine: sa.Engine) -> None:
        super().__init__()
        self._engine = engine
        self._connection: sa.Connection | None = None

    def _take(self, number: int) -> bool:
        with suppress(sa.exc.OperationalError):  # it broke while it was idle
            return self._call("pg_try_advisory_lock", number)
        return self._call("pg_try_advisory_lock", number)

    def _free(self, number: int) -> None:
        with suppress(sa.exc.DBAPIError):  # the lock has gone with its connection
            self._call("pg_advisory_unlock", number)

    def _call(self, function: str, number: int) -> bool:
        try:
            if self._connection is None:
                self._connection = self._engine.connect()
                self._connection.execution_options(isolation_level="AUTOCOMMIT")
                for name, value in _KEEPALIVES.items():
                    self._connection.exec_driver_sql(f"SET {name} = {value}")
                for name in self._held:
                    self._call("pg_try_advisory_lock", number_of(name))
            query = sa.text(f"SELECT {function}(CAST(:number AS bigint))")
            return bool(self._connection.scalar(query, {"number": number}))
        except sa.exc.DBAPIError:
            self.close()
            raise

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.invalidate()  # it must not go back to the pool with its locks
            connection.close()


def number_of(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest()) >> 2
