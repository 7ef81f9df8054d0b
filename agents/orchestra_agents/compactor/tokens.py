"""What a budget counts: text, call names and arguments, and a few tokens for each message."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

from orchestra_agents.transcripts.dialects import Dialect
from orchestra_engine.errors import InputError
from orchestra_engine.hub import DEFAULT_MODEL, load_tokenizer
from orchestra_engine.request import Message

MESSAGE_TOKENS = 4
MAX_CHARACTERS = 32_000_000
"""About 8 million tokens."""
_SLICE = 100_000
"""The tokenizer keeps a record for each token, so it is given this many characters at a time."""

shared_tokenizer = cache(load_tokenizer)


class TokenCounter:
    """Remembers each count, by the text's hash, so that it holds on to no text."""

    def __init__(self, tokenizer: str = DEFAULT_MODEL) -> None:
        self._tokenizer = shared_tokenizer(tokenizer)
        self._known: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._known)

    def text(self, text: str) -> int:
        if hash(text) not in self._known:
            self._learn([text])
        return self._known[hash(text)]

    def pieces(self, pieces: Iterable[Message], dialect: Dialect) -> int:
        """`pieces` hold one tool result each at most, as a turn's messages do."""
        texts, count = [], 0
        for piece in pieces:
            count += MESSAGE_TOKENS
            texts += [text.value for text in dialect.texts(piece)]
            texts += [text for call in dialect.calls(piece) for text in (call.name, call.source)]
        if (characters := sum(map(len, texts))) > MAX_CHARACTERS:
            raise InputError(
                f"The conversation has {characters:,} characters, and the limit is "
                f"{MAX_CHARACTERS:,}. Compact its first part, and then add the rest."
            )
        self._learn({text for text in texts if hash(text) not in self._known})
        return count + sum(self._known[hash(text)] for text in texts)

    def _learn(self, texts: Iterable[str]) -> None:
        counts = dict.fromkeys(texts, 0)
        for batch in _batches(counts):
            # A lone surrogate is legal in JSON, and the tokenizer refuses it.
            clean = [part.encode(errors="backslashreplace").decode() for _, part in batch]
            encodings = self._tokenizer.encode_batch_fast(clean, add_special_tokens=False)
            for (text, _), encoding in zip(batch, encodings, strict=True):
                counts[text] += len(encoding)
        self._known.update({hash(text): count for text, count in counts.items()})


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
