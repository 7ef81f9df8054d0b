"""The chores, their recorded calls and their totals over time, in one SQLite file."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

from orchestra.takeover.calls import ChorePrompt
from orchestra.takeover.templates import Template
from orchestra_engine.errors import InputError
from orchestra_engine.settings import read_settings

Stage: TypeAlias = Literal["recording", "teaching", "shadow", "live"]

VERSION = 2
"""The schema's version. Version 1 had daily totals, in `days`, and no `disagreements`."""
FILE = "chores.db"
KEEP_DAYS = 30.0
MAX_CHORES, MAX_ROWS, MAX_BYTES = 200, 12_000, 256 * 2**20
"""`MAX_ROWS` is for each chore, and `MAX_BYTES` for all together."""
MAX_DISAGREEMENTS = 50
MINUTE, HOUR, DAY = 60, 3600, 86_400
AMOUNTS = (
    *("forwarded", "forwarded_seconds", "priced", "dollars"),
    *("answered", "local_seconds", "audited", "differed"),
)

_TABLES = """
CREATE TABLE IF NOT EXISTS chores (
    id TEXT PRIMARY KEY, prompt_json TEXT, template_json TEXT, seen_at REAL,
    is_paused INT DEFAULT 0, is_shadowed INT DEFAULT 0, is_relayed INT DEFAULT 0, note TEXT,
    generation INT DEFAULT 0, error_rate REAL, share_sure REAL DEFAULT 0, monitor_json TEXT,
    work TEXT, shadow_start INT, trained INT DEFAULT 0,
    sampled INT DEFAULT 0, tested_at INT DEFAULT 0, tested_row INT DEFAULT 0
);
CREATE TABLE IF NOT EXISTS calls (
    id INTEGER PRIMARY KEY AUTOINCREMENT, chore TEXT REFERENCES chores ON DELETE CASCADE,
    text TEXT, answer TEXT, local_answer TEXT, is_sampled INT, at REAL, UNIQUE (chore, text)
);
CREATE INDEX IF NOT EXISTS calls_in_order ON calls (chore, id, is_sampled);
CREATE INDEX IF NOT EXISTS calls_by_age ON calls (at);
CREATE TABLE IF NOT EXISTS totals (
    chore TEXT REFERENCES chores ON DELETE CASCADE, start INT, stage TEXT,
    forwarded INT DEFAULT 0, forwarded_seconds REAL DEFAULT 0,
    priced INT DEFAULT 0, dollars REAL DEFAULT 0,
    answered INT DEFAULT 0, local_seconds REAL DEFAULT 0,
    audited INT DEFAULT 0, differed INT DEFAULT 0, PRIMARY KEY (chore, start)
);
CREATE TABLE IF NOT EXISTS disagreements (
    id INTEGER PRIMARY KEY AUTOINCREMENT, chore TEXT REFERENCES chores ON DELETE CASCADE,
    at REAL, text TEXT, answer TEXT, local_answer TEXT
)
"""
_ADD_AMOUNTS = ", ".join(f"{name} = {name} + excluded.{name}" for name in AMOUNTS)


@dataclass(frozen=True)
class Chore:
    id: str
    prompt_json: str
    template_json: str
    seen_at: float
    is_paused: bool
    is_shadowed: bool
    """Whether the process that serves it was told never to answer."""
    is_relayed: bool
    """Whether its answers are free text, so that it is only relayed, and not recorded or taught."""
    note: str | None
    generation: int
    """The number that names its live skill's folder, or 0 if it has no live skill."""
    error_rate: float
    share_sure: float
    monitor_json: str | None
    work: Literal["teaching", "shadow"] | None
    shadow_start: int | None
    """While a skill is being made, the first row that it is not trained on."""
    trained: int
    sampled: int
    tested_at: int
    tested_row: int
    """`tested_at` was the value of `sampled` at the latest test, and this was the newest row."""

    @cached_property
    def prompt(self) -> ChorePrompt:
        return ChorePrompt.from_json(self.prompt_json)

    @cached_property
    def template(self) -> Template:
        return Template(*json.loads(self.template_json))

    @property
    def has_drifted(self) -> bool:
        return bool(json.loads(self.monitor_json or "{}").get("has_drifted"))

    @property
    def share_to_beat(self) -> float:
        """The share of calls that a new skill must be sure of, to replace the live one."""
        return self.share_sure if self.generation and not self.has_drifted else 0.0

    @property
    def stage(self) -> Stage:
        if self.generation:
            return "shadow" if self.is_shadowed or self.has_drifted else "live"
        return self.work or "recording"


@dataclass(frozen=True)
class RecordedCall:
    id: int
    text: str
    value: Any
    is_usable: bool
    is_sampled: bool


@dataclass(frozen=True)
class Disagreement:
    """An audit in which the skill's answer differed from the provider's. Both are JSON."""

    id: int
    at: float
    text: str
    answer: str | None
    """The provider's answer. None where it was not usable, such as a refusal."""
    local_answer: str


def state_folder(state: str | os.PathLike[str] | None) -> Path:
    return Path(state or read_settings().data_dir / "takeover").expanduser().absolute()


class ChoreStore:
    """The SQLite store of chores and their calls, in a file that only its owner can read.

    Texts are kept as JSON, which can hold any string.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(0o700, parents=True, exist_ok=True)
        os.close(os.open(folder / FILE, os.O_CREAT | os.O_RDWR, 0o600))
        self._db = sqlite3.connect(folder / FILE, 10, isolation_level=None, check_same_thread=False)
        try:
            if (version := self._one("PRAGMA user_version")) > VERSION:
                raise InputError(
                    f"{folder / FILE} has version {version}, and this release reads {VERSION}. "
                    "Upgrade Orchestra, or choose another --state."
                )
            self._db.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON"
            )
            if version < VERSION:
                self._upgrade()
        except BaseException:
            self.close()
            raise

    def _upgrade(self) -> None:
        self._db.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
        with self.transaction():  # another process may be doing the same
            for statement in _TABLES.split(";"):
                self._db.execute(statement)
            if self._one("PRAGMA user_version") == 1:
                amounts = ", ".join(AMOUNTS)
                self._db.execute(
                    f"INSERT INTO totals SELECT chore, day * {DAY}, NULL, {amounts} FROM days"
                )
                self._db.execute("DROP TABLE days")
            self._db.execute(f"PRAGMA user_version = {VERSION}")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @property
    def outside_changes(self) -> int:
        """A number that moves when another connection writes."""
        return int(self._one("PRAGMA data_version"))

    def chores(self) -> list[Chore]:
        return [Chore(*row) for row in self._db.execute("SELECT * FROM chores ORDER BY rowid")]

    def chore(self, id: str) -> Chore | None:
        row = self._db.execute("SELECT * FROM chores WHERE id = ?", [id]).fetchone()
        return row and Chore(*row)

    def add_chore(self, id: str, prompt: ChorePrompt, template: Template) -> None:
        self._db.execute(
            "INSERT OR IGNORE INTO chores (id, prompt_json, template_json, seen_at) "
            "VALUES (?, ?, ?, ?)",
            [id, prompt.json, json.dumps([template.prefix, template.suffix]), time.time()],
        )
        ranked = self._db.execute(
            "SELECT id FROM chores ORDER BY id = ? DESC, generation > 0 OR is_paused DESC, "
            "sampled DESC, seen_at DESC",
            [id],
        )
        for (least,) in ranked.fetchall()[MAX_CHORES:]:
            self.forget(least)

    def update(self, id: str, **values: object) -> None:
        columns = ", ".join(f"{name} = ?" for name in values)
        self._db.execute(f"UPDATE chores SET {columns} WHERE id = ?", [*values.values(), id])

    def save_monitor(self, id: str, generation: int, monitor_json: str) -> None:
        query = "UPDATE chores SET monitor_json = ? WHERE id = ? AND generation = ?"
        self._db.execute(query, [monitor_json, id, generation])

    def forget(self, id: str) -> None:
        self._db.execute("DELETE FROM chores WHERE id = ?", [id])
        shutil.rmtree(self.folder / "skills" / id, ignore_errors=True)

    def skill_folder(self, id: str, generation: int) -> Path:
        return skill_folder(self.folder, id, generation)

    def record(
        self, id: str, text: str, answer: str | None, local: str | None, is_sampled: bool
    ) -> None:
        """Records a forwarded call, or updates the row that has the same text.

        A text has only one row, so a skill is never tested on one that it was trained on.
        """
        key = [id, json.dumps(text.strip())]
        if not self._db.execute(
            "UPDATE calls SET answer = ?, local_answer = ?, at = ? WHERE chore = ? AND text = ?",
            [answer, local, time.time(), *key],
        ).rowcount:
            row = [*key, answer, local, is_sampled, time.time()]
            self._db.execute("INSERT INTO calls VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            self._db.execute(
                "UPDATE chores SET sampled = sampled + ? WHERE id = ?", [is_sampled, id]
            )

    def recorded(self, id: str, most: int = MAX_ROWS * 2) -> list[RecordedCall]:
        """Returns up to `most` of a chore's recorded calls, the oldest first."""
        query = "SELECT id, text, answer, is_sampled FROM calls WHERE chore = ? ORDER BY id LIMIT ?"
        return [
            RecordedCall(
                row, json.loads(text), json.loads(answer or "null"), bool(answer), is_sampled
            )
            for row, text, answer, is_sampled in self._db.execute(query, [id, most])
        ]

    def row_ids(self, id: str) -> list[tuple[int, bool]]:
        """Returns the id of each recorded call and whether it was sampled, the oldest first."""
        query = "SELECT id, is_sampled FROM calls WHERE chore = ? ORDER BY id"
        return self._db.execute(query, [id]).fetchall()

    def drop_rows(self, id: str, texts: list[str] | None = None) -> None:
        """Deletes a chore's recorded calls that have these `texts`, or by default all of them."""
        if texts is None:
            self._db.execute("DELETE FROM calls WHERE chore = ?", [id])
        keys = [(id, json.dumps(text.strip())) for text in texts or ()]
        self._db.executemany("DELETE FROM calls WHERE chore = ? AND text = ?", keys)

    def count(self, chore: Chore, **amounts: float) -> None:
        """Adds to this minute's totals. The names are among `AMOUNTS`."""
        self._db.execute(
            f"INSERT INTO totals (chore, start, stage, {', '.join(amounts)}) "
            f"VALUES (?, ?, ?{', ?' * len(amounts)}) "
            f"ON CONFLICT DO UPDATE SET stage = excluded.stage, {_ADD_AMOUNTS}",
            [chore.id, int(time.time() // MINUTE * MINUTE), chore.stage, *amounts.values()],
        )

    def totals(self, id: str) -> dict[str, Any]:
        sums = ", ".join(f"coalesce(sum({name}), 0)" for name in AMOUNTS)
        row = self._db.execute(f"SELECT {sums} FROM totals WHERE chore = ?", [id]).fetchone()
        return dict(zip(AMOUNTS, row, strict=True))

    def history(self, id: str) -> list[dict[str, Any]]:
        """Returns a chore's totals over time, oldest first, with `start`, `stage` and `AMOUNTS`.

        There is a row for each minute of the last day that had calls, and for each such hour
        before.
        """
        names = ("start", "stage", *AMOUNTS)
        query = f"SELECT {', '.join(names)} FROM totals WHERE chore = ? ORDER BY start"
        return [dict(zip(names, row, strict=True)) for row in self._db.execute(query, [id])]

    def add_disagreement(self, id: str, text: str, answer: str | None, local: str) -> None:
        """Records an audit that differed.

        These are kept apart from the calls, which are dropped when audits demote a chore.
        """
        row = [id, time.time(), json.dumps(text.strip()), answer, local]
        self._db.execute("INSERT INTO disagreements VALUES (NULL, ?, ?, ?, ?, ?)", row)
        self._db.execute(
            "DELETE FROM disagreements WHERE chore = ?1 AND id <= "
            "(SELECT id FROM disagreements WHERE chore = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
            [id, MAX_DISAGREEMENTS],
        )

    def disagreements(self, id: str) -> list[Disagreement]:
        """Returns a chore's audits that differed, the newest first."""
        rows = self._db.execute(
            "SELECT id, at, text, answer, local_answer FROM disagreements "
            "WHERE chore = ? ORDER BY id DESC",
            [id],
        )
        return [Disagreement(row, at, json.loads(text), *rest) for row, at, text, *rest in rows]

    def tidy(self, keep_days: float) -> None:
        """Deletes what has expired, and the oldest rows past the limits."""
        oldest = time.time() - keep_days * DAY
        self._db.execute("DELETE FROM calls WHERE at < ?", [oldest])
        self._db.execute("DELETE FROM disagreements WHERE at < ?", [oldest])
        self._merge_minutes(time.time() - DAY)
        for id, seen_at in self._db.execute("SELECT id, seen_at FROM chores").fetchall():
            if seen_at < oldest:
                self.forget(id)
            self._keep_newest(id, MAX_ROWS)
        while self._one("PRAGMA page_count") * self._one("PRAGMA page_size") > MAX_BYTES:
            largest = self._db.execute(
                "SELECT chore, count(*) FROM calls GROUP BY chore "
                "ORDER BY sum(length(text) + ifnull(length(answer), 0)) DESC"
            ).fetchone()
            if largest is None:
                break
            self._keep_newest(largest[0], largest[1] * 4 // 5)

    def flush(self) -> None:
        """Truncates the write-ahead log, so that deleted data is gone from there too."""
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _merge_minutes(self, before: float) -> None:
        """Merges the totals of minutes before `before` into hours, so the table stays small."""
        old = f"FROM totals WHERE start < ? AND start % {HOUR}"
        with self.transaction():
            self._db.execute(
                f"INSERT INTO totals SELECT chore, start / {HOUR} * {HOUR}, stage, "
                f"{', '.join(AMOUNTS)} {old} ORDER BY start "
                f"ON CONFLICT DO UPDATE SET stage = excluded.stage, {_ADD_AMOUNTS}",
                [before],
            )
            self._db.execute(f"DELETE {old}", [before])

    def _keep_newest(self, id: str, count: int) -> None:
        self._db.execute(
            "DELETE FROM calls WHERE chore = ?1 AND id <= "
            "(SELECT id FROM calls WHERE chore = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
            [id, count],
        )

    def _one(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]


def skill_folder(state: Path, id: str, generation: int) -> Path:
    return state / "skills" / id / str(generation)


def require_usable(folder: Path) -> None:
    """Raises InputError if the folder can never hold a store.

    A full disk or a damaged file is let through, since it may yet be mended.
    """
    try:
        ChoreStore(folder).close()
    except (PermissionError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(
            f"Cannot use {folder}: {error.strerror}. Choose another --state."
        ) from error
    except (OSError, sqlite3.Error):
        return
