"""Opens the database, checks that it is ours, and starts DBOS on it."""

from __future__ import annotations

import json
import os
import secrets
import threading
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, DBOSConfig, Serializer

from orchestra.runtime.durable.locks import AdvisoryLocks, FileLocks, Locks, number_of
from orchestra_engine.errors import InputError

FORMAT = 1
_SCHEMA = "orchestra"
_CONNECT_SECONDS = 10


class JsonSerializer(Serializer):
    """Replaces pickle, so that reading the database runs no code and depends on no class."""

    def serialize(self, data: Any) -> str:
        return json.dumps(data, separators=(",", ":"))

    def deserialize(self, serialized_data: str) -> Any:
        return json.loads(serialized_data)

    def name(self) -> str:
        return "orchestra_json"


def url_of(choice: str | os.PathLike[str] | None) -> sa.URL:
    if choice is None:
        from orchestra_engine.settings import read_settings

        choice = read_settings().data_dir / "runs.db"
    if isinstance(choice, str) and "://" in choice:
        scheme = choice.partition("://")[0]
        if scheme == "sqlite":
            return url_of(Path(choice.removeprefix("sqlite:///")))
        if scheme in ("postgres", "postgresql", "postgresql+psycopg"):
            try:
                return sa.make_url(choice).set(drivername="postgresql+psycopg")
            except (sa.exc.ArgumentError, ValueError):
                pass
    elif isinstance(choice, str | os.PathLike):
        return sa.URL.create("sqlite", database=str(Path(choice).expanduser().resolve()))
    raise InputError(
        "durable is neither a path nor a Postgres URL. Give True, a SQLite file's path, or "
        "postgresql://USER:PASSWORD@HOST/DATABASE."
    )


def describe(url: sa.URL) -> str:
    """The URL for display, without a password, which may also be in the query."""
    return str(url.database if url.drivername == "sqlite" else url.set(query={}))


class RunDatabase:
    """The database of durable runs, which all the orchestras of a process share.

    A process can have only one DBOS instance.
    """

    _guard = threading.Lock()
    _open: RunDatabase | None = None

    @classmethod
    def acquire(cls, url: sa.URL) -> RunDatabase:
        with cls._guard:
            database = cls._open = cls._open or RunDatabase(url)
            if database.url != url:
                raise InputError(
                    f"This process keeps its durable runs in {describe(database.url)} already, "
                    "and can have only one such database. Use that, or close its orchestra first."
                )
            database._users += 1
            return database

    def release(self) -> None:
        with self._guard:
            self._users -= 1
            if not self._users:
                RunDatabase._open = None
                DBOS.destroy()
                self.locks.close()
                self._engine.dispose()

    def __init__(self, url: sa.URL) -> None:
        self.url, self._users = url, 0
        is_file = url.drivername == "sqlite"
        self._engine = _sqlite_engine(url) if is_file else _postgres_engine(url)
        try:
            self._check_format(is_file)
            self._launch(is_file)
        except BaseException:
            self._engine.dispose()
            raise
        path = Path(f"{url.database}-locks")
        self.locks: Locks = FileLocks(path) if is_file else AdvisoryLocks(self._engine)

    def _check_format(self, is_file: bool) -> None:
        """Marks an empty database as ours, or checks the format version of an existing one.

        A database of another program or of a later release is refused before anything is written.
        """
        name = describe(self.url)
        with self._engine.begin() as connection:
            lock = f"SELECT pg_advisory_xact_lock({number_of('format')})"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if is_file else lock)
            tables = sa.inspect(connection).get_table_names(None if is_file else _SCHEMA)
            table = "orchestra_format" if is_file else f"{_SCHEMA}.orchestra_format"
            if not tables:
                if not is_file:
                    connection.exec_driver_sql(f"CREATE SCHEMA IF NOT EXISTS {_SCHEMA}")
                connection.exec_driver_sql(f"CREATE TABLE {table} (version INTEGER NOT NULL)")
                connection.exec_driver_sql(f"INSERT INTO {table} VALUES ({FORMAT})")
            elif "orchestra_format" not in tables:
                raise InputError(f"{name} holds other data than durable runs. Name another.")
            version = connection.exec_driver_sql(f"SELECT version FROM {table}").scalar_one()
        if version > FORMAT:
            raise InputError(
                f"{name} has version {version} of the format of durable runs, and this release "
                f"reads up to {FORMAT}. Upgrade Orchestra, or name another database."
            )
        if is_file:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def _launch(self, is_file: bool) -> None:
        # A unique executor id keeps DBOS from recovering workflows itself. Orchestra does that,
        # because its locks tell which processes are dead.
        executor = f"orchestra-{secrets.token_hex(8)}"
        config: DBOSConfig = {
            "name": "orchestra",
            "application_version": f"orchestra-runs-{FORMAT}",
            "executor_id": executor,
            "system_database_url": self.url.render_as_string(hide_password=False),
            "system_database_engine": self._engine,
            "serializer": JsonSerializer(),
            "use_listen_notify": False,
            "enable_otlp": False,
            "log_level": "WARNING",
        }
        if not is_file:
            config["dbos_system_schema"] = _SCHEMA
        DBOS(config=config)
        if DBOS.executor_id != executor:
            raise InputError(
                "This process has started DBOS itself, and there can be only one. Leave out "
                "durable=, and run the orchestra in a step of your own workflow."
            )
        try:
            DBOS.launch()
        except BaseException:
            DBOS.destroy()
            raise


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    path = Path(str(url.database))
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # it holds inputs, answers and conversations
    engine = sa.create_engine(url, connect_args={"timeout": 30}, pool_size=16, max_overflow=16)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, record: object) -> None:
        connection.isolation_level = "IMMEDIATE"
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    arguments = {"connect_timeout": _CONNECT_SECONDS}
    return sa.create_engine(url, connect_args=arguments, pool_size=10, pool_pre_ping=True)
