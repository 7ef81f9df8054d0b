"""Follows one request's grammar: what may come next, what must, and when to close it early.

Every result depends on the tokens so far and nothing else, so drafting ahead leaves the text
unchanged.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping

import numpy as np
from llguidance import LLMatcher

from orchestra_engine.errors import UnsupportedError
from orchestra_engine.local.passes import Bitmask
from orchestra_engine.local.structure.endings import short_ending
from orchestra_engine.local.structure.keys import TokenBytes, UsedKeys

SHORTEST_STEERED = 16
"""Under this token limit an output is not closed early, since filler would be most of it."""


class Guide:
    """One request's position in its grammar.

    `characters` maps each of `ENDING_CHARACTERS` to its token. With `spellings`, the text is JSON
    in which no object may have a key twice.
    """

    def __init__(
        self,
        matcher: LLMatcher,
        characters: Mapping[str, int],
        max_tokens: int,
        spellings: TokenBytes | None = None,
    ) -> None:
        self._matcher, self._characters, self._limit = matcher, characters, max_tokens
        self._spellings, self._keys = spellings, UsedKeys()
        self._used = 0
        self._next_check = max_tokens // 2 if max_tokens >= SHORTEST_STEERED else max_tokens
        self._ending: list[int] | None = None  # what is left of a pinned ending
        self._allowed: Bitmask | None = None

    @property
    def complete(self) -> bool:
        """Whether the grammar allows no further token."""
        return self._ending == [] or (self._matcher.is_stopped() and self._matcher.is_accepting())

    @property
    def closing(self) -> bool:
        return self._ending is not None

    def fork(self) -> Guide:
        """Returns a copy that can be advanced independently, for drafting.

        Rolling a matcher back is no substitute: it keeps its last mask, and may give that again
        after other tokens.
        """
        forked = copy.copy(self)
        forked._matcher = self._matcher.deep_copy()
        return forked

    def allowed(self) -> Bitmask:
        if self._allowed is None:
            self._allowed = self._without_repeats(self._matcher.compute_bitmask())
            self._check()
        return self._allowed

    def allows(self, token: int) -> bool:
        return bool(self.allowed()[token >> 3] >> (token & 7) & 1)

    def forced(self) -> list[int]:
        """The tokens that must come next. Advance over all of them before asking again."""
        if self._ending is None and self._next_check <= self._used < self._limit:
            self._look_ahead()
        return self._ending or self._matcher.compute_ff_tokens()

    def advance(self, token: int) -> None:
        self._used, self._allowed = self._used + 1, None
        self._ending = self._ending and self._ending[1:]
        if self._spellings:
            self._keys = self._keys.after(self._spellings.of[token])
        self._matcher.consume_token(token)
        self._check()

    def _without_repeats(self, mask: bytes) -> Bitmask:
        allowed = np.frombuffer(mask, np.uint8)
        if not self._spellings or not (banned := self._keys.banned(self._spellings)):
            return allowed
        narrowed = allowed.copy()
        for token in banned:
            narrowed[token >> 3] &= 255 ^ 1 << (token & 7)
        return narrowed if narrowed.any() else allowed

    def _look_ahead(self) -> None:
        room = self._limit - self._used
        ending = short_ending(self._matcher, self._characters, room)
        # With none, it may stop here as it is, or cannot end in time. The margin is for an object
        # or array that the model opens between two checks.
        slack = room - len(ending) - self._limit // 16 if ending else room
        self._next_check = self._used + 1 + slack // 8
        if slack <= 0:
            self._ending = ending

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().splitlines()[0]
            raise UnsupportedError(
                f"The grammar could not go on ({reason:.200}). Simplify the format."
            )
