"""More examples from the same ones: a copied value is swapped for another row's."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

Pair: TypeAlias = tuple[str, dict[str, Any]]

ROUNDS = 5
SWAPPED_SHARE = 0.5


def rounds_of(pairs: Sequence[Pair], copied: Sequence[str]) -> list[list[Pair]]:
    """Each round has every example once, shuffled."""
    draw = random.Random(0)
    values = {name: [r[name] for _, r in pairs if isinstance(r.get(name), str)] for name in copied}
    return [
        [_varied(*pair, values, draw) for pair in draw.sample(pairs, len(pairs))]
        for _ in range(ROUNDS)
    ]


def _varied(
    text: str, record: dict[str, Any], values: dict[str, list[str]], draw: random.Random
) -> Pair:
    """A row is left alone unless every value is copied: a judgement may depend on the others."""
    places = []
    for name, value in record.items():
        if value is None:
            continue
        is_copied = name in values and isinstance(value, str) and value
        found = [*re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", text)] if is_copied else []
        if len(found) != 1:
            return text, record
        places.append((*found[0].span(), name))
    varied, pieces, done = dict(record), [], 0
    for start, end, name in sorted(places):
        if start < done:
            return text, record
        if draw.random() < SWAPPED_SHARE:
            varied[name] = draw.choice(values[name])
        pieces += [text[done:start], varied[name]]
        done = end
    return "".join(pieces) + text[done:], varied
