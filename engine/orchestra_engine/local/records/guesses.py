"""Decodes a head's outputs into candidate values for each open slot, with their probabilities.

A span's score is the sum of its first token's `START`, its last token's `END`, and every token's
`INSIDE`. With running sums that is one number for its start plus one for its end, so all spans are
summed in linear time. One softmax covers a slot's options and all its spans.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.layout import (
    END,
    INSIDE,
    KEY_WIDTH,
    KEYS,
    QUERIES,
    ROLES,
    START,
    Layout,
    SlotValues,
    Span,
)
from orchestra_engine.local.records.tokens import Tokens

Doubles: TypeAlias = NDArray[np.float64]

MAX_GUESSES = 8
MIN_LOG_PROBABILITY = -12.0
"""The log-probability below which a guess is left out."""
IMPOSSIBLE = -1e9


@dataclass(frozen=True)
class Guesses:
    """A slot's decoded values: a `SlotReading` whose spans count tokens rather than characters."""

    values: SlotValues
    probabilities: Sequence[float]
    span_log_odds: Sequence[float] = ()


def guess(
    layout: Layout, tokens: Tokens, shown: Sequence[int], wanted: Sequence[int], outputs: Floats
) -> dict[int, Guesses]:
    """Decodes the `wanted` slots, and returns their guesses by slot index.

    `outputs` has a row for each token, and then one for each slot in `shown`.
    """
    text, rows = outputs[: len(tokens)], {index: len(tokens) + at for at, index in enumerate(shown)}
    pooled = text[:, layout.logits].mean(axis=0)
    pointing = [index for index in wanted if layout.slots[index].points]
    keys = text[:, KEYS].reshape(-1, len(ROLES), KEY_WIDTH)
    queries = outputs[[rows[index] for index in pointing], QUERIES].reshape(-1, *keys.shape[1:])
    columns = np.array([layout.role_columns(index) for index in pointing], int)
    scores = np.einsum("srk,trk->srt", queries, keys).astype(np.float64)  # [slots, roles, tokens]
    scores += text.T[columns.reshape(-1, len(ROLES))]
    inside = scores[:, INSIDE].cumsum(axis=1)
    starts = np.where(tokens.may_start, scores[:, START] - inside + scores[:, INSIDE], IMPOSSIBLE)
    ends = np.where(tokens.may_end, scores[:, END] + inside, IMPOSSIBLE)
    ending_at = ends + np.logaddexp.accumulate(starts, axis=1)
    claimed = (scores[:, INSIDE] * tokens.may_start).cumsum(axis=1)  # each word counts once
    any_span = np.logaddexp.reduce(ending_at, axis=1)
    found: dict[int, Guesses] = {}
    order = {index: at for at, index in enumerate(pointing)}
    rivals = [index for index in pointing if layout.slots[index].is_exclusive]
    alone = [[index] for index in pointing if layout.slots[index].many and index not in rivals]
    for group in filter(None, [rivals, *alone]):
        found.update(zip(group, _lists(scores[[order[i] for i in group]], tokens), strict=True))
    for index in [index for index in wanted if index not in found]:
        slot, own, at = layout.slots[index], layout.options(index), order.get(index)
        logits = np.add(outputs[rows[index], layout.logits][own], pooled[own], dtype=np.float64)
        if slot.many:
            found[index] = _options(logits)
            continue
        total = np.logaddexp.reduce(logits, initial=-np.inf if at is None else any_span[at])
        guesses: list[tuple[int | Span, float]] = [*enumerate(np.exp(logits - total).tolist())]
        if at is not None and any_span[at] > IMPOSSIBLE / 2:
            is_needed = any_span[at] - total > MIN_LOG_PROBABILITY or len(logits) < 2
            spans = _likely_spans(starts[at], ends[at] - total, ending_at[at] - total)
            guesses += _merged(spans, tokens) if is_needed else ()
        guesses = sorted(guesses, key=lambda each: -each[1])[:MAX_GUESSES]
        values = [value for value, _ in guesses]
        span_log_odds = [
            0.0
            if at is None or isinstance(v, int)
            else float(claimed[at, v[1]] - claimed[at, v[0] - 1])
            for v in values
        ]
        found[index] = Guesses(values, [p for _, p in guesses], span_log_odds)
    return found


def _likely_spans(
    starts: Doubles, ends: Doubles, ending_at: Doubles
) -> Iterator[tuple[Span, float]]:
    for last in _best(ending_at):
        log_probabilities = starts[: last + 1] + ends[last]
        yield from (
            ((first, last), float(np.exp(log_probabilities[first])))
            for first in _best(log_probabilities)
        )


def _best(log_probabilities: Doubles) -> list[int]:
    order: list[int] = (-log_probabilities).argsort()[: 2 * MAX_GUESSES].tolist()
    return order[: max(int(np.count_nonzero(log_probabilities > MIN_LOG_PROBABILITY)), 1)]


def _merged(spans: Iterator[tuple[Span, float]], tokens: Tokens) -> list[tuple[Span, float]]:
    """Merges spans that have the same text, ignoring case, into the likeliest of them.

    Their probabilities are summed.
    """
    by_text: dict[str, tuple[Span, float]] = {}
    for span, probability in sorted(spans, key=lambda each: -each[1]):
        words = tokens.text[slice(*tokens.place(*span))].casefold()
        likeliest, earlier = by_text.get(words, (span, 0.0))
        by_text[words] = likeliest, earlier + probability
    return [*by_text.values()]


def _options(logits: Doubles) -> Guesses:
    """Decodes a multi-valued slot's options, deciding each independently."""
    doubt = np.logaddexp(0, -np.abs(logits)).sum()
    return Guesses(np.flatnonzero(logits > 0).tolist(), [float(np.exp(-doubt))])


def _lists(scores: Doubles, tokens: Tokens) -> list[Guesses]:
    """Decodes multi-valued slots that may share no word.

    A word's first token scores it as outside a slot's items, as the beginning of one or as its
    continuation, and Viterbi finds the best labelling.
    """
    firsts, lasts = np.flatnonzero(tokens.may_start), np.flatnonzero(tokens.may_end).tolist()
    inside = scores[:, INSIDE, firsts]  # [slots, words]
    logits = np.stack([np.zeros_like(inside), inside + scores[:, START, firsts], inside])
    # The scores of the best labelling so far, and of the best that ends in an item of each slot.
    best, opened, began = 0.0, np.full(len(scores), IMPOSSIBLE), np.zeros(len(scores), int)
    endings: list[tuple[int, int] | None] = []
    for word, (_, beginning, continuing) in enumerate(logits.transpose(2, 0, 1)):
        began = np.where(best + beginning >= opened + continuing, word, began)
        opened = np.maximum(best + beginning, opened + continuing)
        slot = int(opened.argmax())
        endings.append((slot, int(began[slot])) if opened[slot] > best else None)
        best = max(best, opened[slot])
    tags, items = np.zeros(inside.shape, int), [list[Span]() for _ in scores]
    while endings:
        if ending := endings.pop():
            (slot, first), last = ending, len(endings)
            tags[slot, first], tags[slot, first + 1 : last + 1] = 1, 2
            items[slot].insert(0, (int(firsts[first]), lasts[last]))
            del endings[first:]
    taken = np.take_along_axis(logits, tags[None], 0)[0] - np.logaddexp.reduce(logits)
    return [Guesses(own, [p]) for own, p in zip(items, np.exp(taken.sum(1)).tolist(), strict=True)]
