"""Counts tokens for a budget: text, calls, attachments, and a small overhead for each message."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from orchestra_agents.coding.transcripts.dialects import Dialect
from orchestra_engine.errors import InputError
from orchestra_engine.hub import BUDGET_TOKENIZER, load_tokenizer
from orchestra_engine.request import Message

MESSAGE_TOKENS = 4
MAX_CHARACTERS = 32_000_000
_SLICE = 100_000
"""The tokenizer keeps a record for each token, so it is given this many characters at a time."""
_GENERATION = 100_000
"""The number of entries in each of the cache's two generations.

A count that goes unused for both generations is evicted.
"""

shared_tokenizer = cache(load_tokenizer)


class TokenCounter:
    """Counts tokens, and caches counts by the text's hash so that it keeps no text.

    It is thread-safe.
    """

    def __init__(self, tokenizer: str = BUDGET_TOKENIZER) -> None:
        self._tokenizer = shared_tokenizer(tokenizer)
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def text(self, text: str) -> int:
        known = self._recent.get(hash(text))
        return self._total([text]) if known is None else known

    def messages(
        self, messages: Iterable[Message], dialect: Dialect, estimates_over: float = math.inf
    ) -> int:
        pieces = (piece for message in messages for piece in dialect.split(message, []))
        return self.pieces(pieces, dialect, estimates_over)

    def system(self, body: Mapping[str, Any] | None, dialect: Dialect) -> int:
        """Counts the system prompt's tokens, in formats that keep it outside the messages."""
        return sum(MESSAGE_TOKENS + self.text(text) for text in dialect.system_texts(body) if text)

    def pieces(
        self, pieces: Iterable[Message], dialect: Dialect, estimates_over: float = math.inf
    ) -> int:
        """Counts the tokens of `pieces`, which are messages with at most one tool result each.

        A turn's messages have that form. If the text has more than `estimates_over` characters, its
        count is estimated from its length instead of tokenized.
        """
        texts, count = [], 0
        for piece in pieces:
            count += MESSAGE_TOKENS + sum(found.tokens for found in dialect.attachments(piece))
            count += dialect.opaque_tokens(piece)
            texts += [text.value for text in dialect.texts(piece)]
            texts += [text for call in dialect.calls(piece) for text in (call.name, call.source)]
        if (characters := sum(map(len, texts))) > estimates_over:
            return count + characters // 4
        if characters > MAX_CHARACTERS:
            raise InputError(
                f"The conversation has {characters:,} characters, and the limit is "
                f"{MAX_CHARACTERS:,}. Compact its first part, and then add the rest."
            )
        return count + self._total(texts)

    def _total(self, texts: list[str]) -> int:
        recent, older = self._recent, self._older
        counts = {text: recent.get(hash(text)) or older.get(hash(text), 0) for text in texts}
        for batch in _batches([text for text, count in counts.items() if not count]):
            # A lone surrogate is legal in JSON, and the tokenizer refuses it.
            clean = [part.encode(errors="backslashreplace").decode() for _, part in batch]
            encodings = self._tokenizer.encode_batch_fast(clean, add_special_tokens=False)
            for (text, _), encoding in zip(batch, encodings, strict=True):
                counts[text] += len(encoding)
        recent.update({hash(text): count for text, count in counts.items()})
        if len(recent) > _GENERATION:
            self._recent, self._older = {}, recent
        return sum(counts[text] for text in texts)


def _batches(texts: Iterable[str]) -> Iterator[list[tuple[str, str]]]:
    batch, size = [], 0
    for text in texts:
        for start in range(0, len(text), _SLICE):
            batch.append((text, text[start : start + _SLICE]))
            size += len(batch[-1][1])
            if size >= 4 * _SLICE:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch
