"""Guesses copied from a request's own text: what followed earlier matches of its last tokens."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

SEEDS = 3
LONGEST = 12
RECENT = 24  # matches tried, of the last pair of tokens and of the last token
MAX_VOTES = 3
KINDS = 1 + 2 * LONGEST * MAX_VOTES


class Seed(NamedTuple):
    length: int
    """Of the match, up to `LONGEST`."""
    votes: int
    """Matches that agree on the next token."""
    source: int
    """Where the copy starts."""


class Text:
    """Tokens that can grow and shrink at the end, indexed for matching."""

    def __init__(self, prompt: Iterable[int]) -> None:
        self.tokens: list[int] = []
        # From a token, or a pair of them, to the positions just after it.
        self._after: defaultdict[int | tuple[int, int], list[int]] = defaultdict(list)
        self.extend(prompt)
        self._prompt_length = len(self.tokens)

    def extend(self, tokens: Iterable[int]) -> None:
        own, after = self.tokens, self._after
        for token in tokens:
            after[own[-1] if own else -1, token].append(len(own) + 1)
            after[token].append(len(own) + 1)
            own.append(token)

    def truncate(self, length: int) -> None:
        own, after = self.tokens, self._after
        while len(own) > length:
            token = own.pop()
            after[token].pop()
            after[own[-1] if own else -1, token].pop()

    def seeds(self) -> list[Seed]:
        """The longest matches, the latest among equals, each with another next token."""
        own, end = self.tokens, len(self.tokens)
        pairs = self._after[own[-2] if end > 1 else -1, own[-1]][-RECENT - 1 : -1]
        best: dict[int, Seed] = {}
        for source in sorted({*pairs, *self._after[own[-1]][-RECENT - 1 : -1]}):
            length, most = 1, min(source, LONGEST)
            while length < most and own[source - length - 1] == own[end - length - 1]:
                length += 1
            rival = best.get(own[source])
            if rival is None:
                best[own[source]] = Seed(length, 1, source)
            elif length >= rival.length:
                best[own[source]] = Seed(length, rival.votes + 1, source)
            else:
                best[own[source]] = Seed(rival.length, rival.votes + 1, rival.source)
        return sorted(best.values(), reverse=True)[:SEEDS]

    def copy(self, seed: Seed, count: int) -> list[int]:
        """A copy that reaches the end of the text repeats."""
        return (self.tokens[seed.source : seed.source + count] * count)[:count]

    def kind(self, seed: Seed) -> int:
        """1 to `KINDS` - 1: seeds of one kind are about equally trustworthy. 0 is no seed."""
        echo = seed.source > self._prompt_length
        return (echo * LONGEST + seed.length - 1) * MAX_VOTES + min(seed.votes, MAX_VOTES)
