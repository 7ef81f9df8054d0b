"""Prompt lookup.

A seed is a guess that copies what followed an earlier match of the last tokens.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

SEEDS = 3
LONGEST = 12
RECENT = 24  # matches tried, of the last pair of tokens and of the last token
MAX_VOTES = 3
KINDS = 1 + 2 * LONGEST * MAX_VOTES
TRAIL_AGES = 10  # how many tokens ago the answer may have left the prompt
TRAIL_LENGTHS = (KINDS - 1) // TRAIL_AGES


class NgramMatch(NamedTuple):
    length: int
    """The length of the match, at most `LONGEST`."""
    votes: int
    """How many matches agree on the next token."""
    source: int
    """Where the copy starts."""


class NgramIndex:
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

    def seeds(self) -> list[NgramMatch]:
        """Returns the best matches, each with a different next token, longer and later first."""
        own, end = self.tokens, len(self.tokens)
        pairs = self._after[own[-2] if end > 1 else -1, own[-1]][-RECENT - 1 : -1]
        best: dict[int, NgramMatch] = {}
        for source in sorted({*pairs, *self._after[own[-1]][-RECENT - 1 : -1]}):
            length = self._match(source, end, LONGEST)
            earlier = best.get(own[source])
            if earlier is None:
                best[own[source]] = NgramMatch(length, 1, source)
            elif length >= earlier.length:
                best[own[source]] = NgramMatch(length, earlier.votes + 1, source)
            else:
                best[own[source]] = NgramMatch(earlier.length, earlier.votes + 1, earlier.source)
        return sorted(best.values(), reverse=True)[:SEEDS]

    def trail(self, count: int) -> tuple[list[int], int]:
        """Returns the prompt's tokens after the place that the answer last quoted, and their kind.

        A summary often skips a few words and resumes quoting, whereas a seed can only continue a
        match. The kind encodes the quotation's age and length, and is 0 if there is none.
        """
        own, best = self.tokens, (0.0, 0, 0)
        for age in range(min(TRAIL_AGES, len(own) - max(self._prompt_length, 1))):
            end = len(own) - age
            sources = self._after[own[end - 2], own[end - 1]]
            last = bisect.bisect_left(sources, self._prompt_length)
            for source in sources[max(last - 3, 0) : last]:
                length = self._match(source, end, TRAIL_LENGTHS)
                best = max(best, (length - age / 2 + 4, source, age * TRAIL_LENGTHS + length))
        _, source, kind = best
        return own[source : source + count] if kind else [], kind

    def copy(self, seed: NgramMatch, count: int) -> list[int]:
        """The `count` tokens that a seed predicts.

        A copy that reaches the end of the text repeats.
        """
        return (self.tokens[seed.source : seed.source + count] * count)[:count]

    def kind(self, seed: NgramMatch) -> int:
        """Returns a seed's class, from 1 to `KINDS` - 1. The value 0 stands for no seed.

        The seeds of one class are about equally reliable.
        """
        echo = seed.source > self._prompt_length
        return (echo * LONGEST + seed.length - 1) * MAX_VOTES + min(seed.votes, MAX_VOTES)

    def _match(self, source: int, end: int, most: int) -> int:
        """Counts the equal tokens before two positions. The nearest pair is known to be equal."""
        own, length, most = self.tokens, 1, min(source, most)
        while length < most and own[source - length - 1] == own[end - length - 1]:
            length += 1
        return length
