"""Follows one request's grammar: what may come next, what must, and when to make for the end.

Every answer depends on the tokens so far and nothing else, so drafting ahead and rewinding leaves
the text unchanged.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher

from orchestra_engine.errors import ModelError
from orchestra_engine.local.passes import Bitmask
from orchestra_engine.local.structure.endings import short_ending

SHORTEST_STEERED = 16
"""Under this token limit there is no rambling to stop, and filler would be most of the answer."""


class _Place(NamedTuple):
    next_check: int
    ending: tuple[int, ...] | None = None
    """What is left of a pinned ending."""


class Guide:
    """`characters` gives the token of each of `ENDING_CHARACTERS`."""

    def __init__(self, matcher: LLMatcher, characters: Mapping[str, int], max_tokens: int) -> None:
        self._matcher, self._characters, self._limit = matcher, characters, max_tokens
        steers = max_tokens >= SHORTEST_STEERED
        self._places = [_Place(max_tokens // 2 if steers else max_tokens)]  # one for each token
        self._allowed: Bitmask | None = None

    @property
    def complete(self) -> bool:
        """Nothing more can follow."""
        matcher = self._matcher
        return self._places[-1].ending == () or (matcher.is_stopped() and matcher.is_accepting())

    @property
    def closing(self) -> bool:
        return self._places[-1].ending is not None

    def allowed(self) -> Bitmask:
        if self._allowed is None:
            self._allowed = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
            self._check()
        return self._allowed

    def allows(self, token: int) -> bool:
        return bool(self.allowed()[token >> 3] >> (token & 7) & 1)

    def forced(self) -> list[int]:
        """The tokens that must come next. Advance over all of them before asking again."""
        place, used = self._places[-1], len(self._places) - 1
        if place.ending is None and place.next_check <= used < self._limit:
            place = self._places[-1] = self._look_ahead(used)
        return list(place.ending or self._matcher.compute_ff_tokens())

    def advance(self, token: int) -> None:
        place = self._places[-1]
        self._places.append(place._replace(ending=place.ending[1:]) if place.ending else place)
        self._allowed = None
        self._matcher.consume_token(token)
        self._check()

    def rewind(self, count: int) -> None:
        if count:
            del self._places[-count:]
            self._allowed = None
            self._matcher.rollback(count)

    def _look_ahead(self, used: int) -> _Place:
        room = self._limit - used
        ending = short_ending(self._matcher, self._characters, room)
        if not ending:  # it may stop here as it is, or cannot end in time
            return _Place(used + 1 + room // 8)
        # The margin is for an object or array that the model opens between two checks.
        slack = room - len(ending) - self._limit // 16
        return _Place(used + 1 + slack // 8) if slack > 0 else _Place(used, tuple(ending))

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().splitlines()[0]
            raise ModelError(f"The grammar could not go on ({reason:.200}). Simplify the format.")
