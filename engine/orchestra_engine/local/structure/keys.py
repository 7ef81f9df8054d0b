"""Keeps a key from being written twice in one JSON object, which no grammar can."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

QUOTE, BACKSLASH, COMMA = b'"\\,'


class TokenBytes:
    """A vocabulary's bytes, searchable by how they start."""

    def __init__(self, spellings: Sequence[bytes]) -> None:
        self.of = spellings
        self._quoting = sorted(
            (text, token) for token, text in enumerate(spellings) if QUOTE in text
        )
        self.whole_keys = [token for text, token in self._quoting if text.count(QUOTE) > 1]

    def starting(self, start: bytes) -> Iterator[int]:
        """The tokens that start with `start`, which holds a quotation mark."""
        index = bisect.bisect_left(self._quoting, (start, 0))
        while index < len(self._quoting) and self._quoting[index][0].startswith(start):
            yield self._quoting[index][1]
            index += 1


class UsedKeys(NamedTuple):
    """The state of a scan through partial JSON text."""

    open: tuple[frozenset[bytes] | None, ...] = ()
    """The keys of each open object; None for an array."""
    string: bytes | None = None
    """The text so far of the current string, if that string is a key."""
    in_string: bool = False
    escaped: bool = False
    key_next: bool = False
    repeated: bool = False

    def after(self, text: bytes) -> UsedKeys:
        stack, key, in_string, escaped, key_next, _ = self
        repeated = False
        for byte in text:
            if in_string and (escaped or byte != QUOTE):
                escaped = not escaped and byte == BACKSLASH
                key = None if key is None else key + bytes([byte])
            elif in_string:
                if key is not None and (used := stack[-1]) is not None:
                    stack, repeated = (*stack[:-1], used | {key}), repeated or key in used
                in_string, key = False, None
            elif byte == QUOTE:
                in_string, key, key_next = True, b"" if key_next else None, False
            elif byte in b"{[":
                key_next = byte in b"{"
                stack = (*stack, frozenset() if key_next else None)
            elif byte in b"}]":
                stack, key_next = stack[:-1], False
            elif byte == COMMA:
                key_next = bool(stack) and stack[-1] is not None
        return UsedKeys(stack, key, in_string, escaped, key_next, repeated)

    def banned(self, spellings: TokenBytes) -> list[int]:
        """The tokens that would finish a key which its object already has."""
        suspects = list(spellings.whole_keys) if self.key_next else []
        if self.string is not None:
            for key in self.open[-1] or ():
                if key.startswith(self.string):
                    suspects += spellings.starting(key[len(self.string) :] + b'"')
        return [token for token in suspects if self.after(spellings.of[token]).repeated]
