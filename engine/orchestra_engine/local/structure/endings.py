"""Finds a short way to finish a grammar, without asking the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from llguidance import LLMatcher

CLOSERS = '}]",\n'
FILLERS = "@.:/0123456789-nfabcdeghijklmopqrstuvwxyz"
FILLERS += "ABCDEFGHIJKLMNOPQRSTUVWXYZ {[_+#$%&'()*;<=>?\\^`|~!"
ENDING_CHARACTERS = CLOSERS + FILLERS
SEARCHES = (4, 6, 8, 10)
"""After this many visits to one grammar state, a token that leaves it is searched for."""


def short_ending(start: LLMatcher, characters: Mapping[str, int], room: int) -> list[int] | None:
    """Returns at most `room` tokens that complete the grammar, or None if it finds none.

    `characters` maps each of `ENDING_CHARACTERS` to its token.
    """
    matcher, ending = start.deep_copy(), []
    visits: Counter[bytes] = Counter()  # a state is known by what it allows
    while not matcher.is_accepting():
        tokens = matcher.compute_ff_tokens() or _next_tokens(matcher, characters, visits)
        ending += tokens
        if not tokens or len(ending) > room or not matcher.consume_tokens(tokens):
            return None
    return ending


def _next_tokens(
    matcher: LLMatcher, characters: Mapping[str, int], visits: Counter[bytes]
) -> list[int]:
    mask = matcher.compute_bitmask()
    usable = [text for text, token in characters.items() if mask[token >> 3] >> (token & 7) & 1]
    if usable[:2] == ["}", "]"]:  # only free text takes both, and there neither closes anything
        usable = [text for text in usable if text not in "}],"]
    if not usable:  # a token that spans forced text may be all that is allowed
        bits = np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")
        return [int(token) for token in np.flatnonzero(bits)[:1]]
    tokens = [characters[text] for text in usable]
    if usable[0] in CLOSERS:
        visits.clear()
        return tokens[:1]
    visits[mask] += 1
    return [_leave_loop(matcher, tokens, visits) if visits[mask] in SEARCHES else tokens[0]]


def _leave_loop(matcher: LLMatcher, tokens: Sequence[int], visits: Counter[bytes]) -> int:
    r"""Searches for a token that leaves a loop.

    A pattern such as `\d+Z` would repeat digits forever.
    """
    for token in tokens:
        trial = matcher.deep_copy()
        trial.consume_token(token)
        if visits[trial.compute_bitmask()] < SEARCHES[0]:
            return token
    return tokens[0]
