"""Decodes a file as JSON or JSON Lines, with limits on nesting and on decompressed size."""

from __future__ import annotations

import codecs
import io
import json
import sys
from collections.abc import Iterator
from typing import Any

from orchestra_engine.errors import InputError

MAX_DEPTH = 64
TOO_DEEP = f"The conversation nests more than {MAX_DEPTH} levels deep. Flatten it."
MAX_UNPACKED_BYTES = 256 * 2**20
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class NoConversationError(InputError):
    """The input is not a conversation at all, as opposed to a conversation with a fault."""


def decode(saved: str | bytes, warnings: list[str]) -> Any:
    """Returns the file's one JSON value, or the list of its records if it is JSON Lines."""
    text = (saved if isinstance(saved, str) else _text(saved)).removeprefix("\ufeff")
    if not text.strip():
        raise NoConversationError("The file is empty. Give a conversation as JSON or JSON Lines.")
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" or "\n" in text[: error.pos].strip():
                raise _not_json(error, error.lineno) from None
        return _decode_lines(text, warnings)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except InputError:
        raise
    except ValueError as error:  # an integer of thousands of digits
        raise InputError(f"The file holds a value that cannot be read: {error}.") from None


def nests_deeper(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
        if not level:
            return False
    return True


def _text(data: bytes) -> str:
    try:
        # An incremental decoder holds back a character that is only half written.
        decoder = codecs.getincrementaldecoder("utf-8")()
        return decoder.decode(_unpacked(data) if data.startswith(_ZSTD_MAGIC) else data)
    except UnicodeDecodeError as error:
        raise InputError(
            f"The file is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from None


def decompress_zstd(data: bytes) -> Iterator[bytes]:
    """Yields the content a little at a time, so that the caller can stop at a limit."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        with zstd.ZstdFile(io.BytesIO(data)) as file:
            while piece := file.read1(2**20):
                yield piece
    except (zstd.ZstdError, EOFError) as error:
        raise InputError(f"The zstd data is damaged ({error}). Copy it again.") from None


def _unpacked(data: bytes) -> bytes:
    unpacked = bytearray()
    for piece in decompress_zstd(data):
        unpacked += piece
        if len(unpacked) > MAX_UNPACKED_BYTES:
            raise InputError(f"The file unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB. Split it.")
    return bytes(unpacked)


def _decode_lines(text: str, warnings: list[str]) -> list[Any]:
    records = []
    # Not splitlines: U+2028 may stand inside a string.
    lines = io.StringIO(text.rstrip(), newline=None).read().split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records.append(json.loads(line))
        except json.JSONDecodeError as error:
            if number < len(lines) or not records:
                raise _not_json(error, number) from None
            warnings.append(f"Skipped line {number}, the last, which is only half written.")
    return records


def _not_json(error: json.JSONDecodeError, line: int) -> InputError:
    return InputError(
        f"The file is not valid JSON: {error.msg.removesuffix(' at').lower()} at line {line}, "
        f"column {error.colno}. Give a conversation as JSON or JSON Lines."
    )
