"""Embeddings on disk, keyed by their encoder and a hash of their text."""

from __future__ import annotations

import hashlib
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Vectors: TypeAlias = NDArray[np.float32]

FILENAME = "vectors-v1.sqlite3"
"""A new table layout gets a new file name, so that releases can share a cache folder."""
MAX_VECTORS = 500_000

logger = logging.getLogger("orchestra")


class VectorStore:
    """An SQLite cache of embeddings. Calls block, and are safe from any thread or process.

    If the file cannot be used, it logs a warning and nothing is cached.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILENAME
        self._has_warned = False

    def read(self, encoder: str, texts: Sequence[str]) -> dict[str, Vectors]:
        found = {}
        try:
            with self._connect() as database:
                for text in texts:
                    query = "SELECT vector FROM vectors WHERE key = ?"
                    for (vector,) in database.execute(query, (_key(encoder, text),)):
                        found[text] = np.frombuffer(vector, "<f4")
        except (sqlite3.Error, OSError) as error:
            self._warn(error)
        return found

    def write(self, encoder: str, texts: Sequence[str], vectors: Vectors) -> None:
        rows = [
            (_key(encoder, text), vector.astype("<f4").tobytes())
            for text, vector in zip(texts, vectors, strict=True)
        ]
        try:
            with self._connect() as database:
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
                database.execute(
                    "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?",
                    (MAX_VECTORS,),
                )
        except (sqlite3.Error, OSError) as error:
            self._warn(error)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, vector BLOB)")
            database.execute("BEGIN")
            yield database

    def _warn(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Embeddings are not being cached in %s (%s). Delete that file, or set "
                "ORCHESTRA_CACHE_DIR to a writable folder.",
                self._path,
                error,
            )


def _key(encoder: str, text: str) -> bytes:
    data = f"{encoder}\0{text}".encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=16).digest()
