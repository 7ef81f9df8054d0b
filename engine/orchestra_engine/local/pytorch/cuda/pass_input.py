"""A pass's input as one block of 32-bit words for the device, and the picks in its output block.

The input has the counts, tables whose offsets depend only on its capacity, and then a heap of
whatever varies in size: page tables, masks and labels. The output has each read's token, confidence
and entropy, and then the logits and states that were requested.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.passes import PAGE, Bitmask, Floats, Picks, Segment

TILE_QUERIES = 64
"""The queries in one attention tile: its rows times the query heads that share a KV head."""
PICK_WORDS = 3
ABSENT = -1


class Tile(NamedTuple):
    row: int
    rows: int
    table: int
    reach: int
    """The most positions that any of its rows sees."""


class LogitsRead(NamedTuple):
    row: int
    temperature: float
    top_p: float
    draw: int
    """The uniform random number for sampling, scaled to 2 ** 31."""
    wants_confidence: bool
    mask: int
    labels: int
    label_count: int
    logits: int
    states: int
    """`mask` and `labels` are offsets in the heap.

    `logits` and `states` are offsets in the output.
    """


class InputLayout(NamedTuple):
    """Where each part of the input starts. All parts have the same alignment, for the compiler."""

    row_count: int
    tile_count: int
    read_count: int
    tokens: int
    positions: int
    visible: int
    tables: int
    tiles: int
    reads: int
    heap: int

    @classmethod
    def of(cls, capacity: int) -> InputLayout:
        """Returns the layout for at most `capacity` rows, and so as many tiles and reads.

        `capacity` must be a multiple of 4.
        """
        words = [1, 1, 1, 1, len(Tile._fields), len(LogitsRead._fields)]
        return cls(*accumulate([0, 4, 4, 4, *(capacity * each for each in words)]))


_TILE, _READ = struct.Struct("4i"), struct.Struct("i2f7i")


class PassInput:
    """A pass's segments, encoded for the device.

    It checks every index, since one bad address would end all work on the device.
    """

    def __init__(self, segments: Sequence[Segment], model: Architecture, page_count: int) -> None:
        self._segments, self._model, self._page_count = segments, model, page_count
        self._tokens, self._positions, self._visible, self._tables = (array("i") for _ in range(4))
        self._tiles: list[Tile] = []
        self._reads: list[LogitsRead] = []
        self._heap = bytearray()
        self.output_words = PICK_WORDS * sum(len(segment.reads) for segment in segments)
        for segment in segments:
            self._add_reads(segment)
            self._add_rows(segment)

    @property
    def rows(self) -> int:
        return max(len(self._tokens), len(self._reads))

    @property
    def heap_words(self) -> int:
        return len(self._heap) // 4

    def write(self, layout: InputLayout, block: memoryview) -> None:
        counts = (len(self._tokens), len(self._tiles), len(self._reads))
        parts: tuple[bytes | bytearray, ...] = (
            *(struct.pack("i", count) for count in counts),
            *map(bytes, (self._tokens, self._positions, self._visible, self._tables)),
            b"".join([_TILE.pack(*tile) for tile in self._tiles]),
            b"".join([_READ.pack(*read) for read in self._reads]),
            self._heap,
        )
        for start, part in zip(layout, parts, strict=True):
            block[4 * start : 4 * start + len(part)] = part

    def picks(self, output: Floats) -> list[Picks]:
        """Copies the picks out of the output buffer."""
        tokens, confidence, entropy = output[: PICK_WORDS * len(self._reads)].reshape(-1, 3).T
        listed, found, first = tokens.astype(np.int32).tolist(), [], 0
        for segment in self._segments:
            count = len(segment.reads)
            own = slice(first, first + count)
            picks = Picks(tokens=listed[own])
            if count and segment.wants_confidence:
                picks.confidence, picks.entropy = confidence[own].copy(), entropy[own].copy()
            if count and segment.labels is not None:
                picks.logits = _cut(output, self._reads[first].logits, count, len(segment.labels))
            if segment.wants_states:
                place = self._reads[first].states if count else 0
                picks.states = _cut(output, place, count, len(self._model.taps), self._model.hidden)
            found.append(picks)
            first += count
        return found

    def _add_rows(self, segment: Segment) -> None:
        model, count, visible = self._model, len(segment.tokens), segment.visible_counts()
        positions = range(segment.start, segment.start + count)
        if not count or len(visible) != count:
            raise ValueError(f"A segment has {count} tokens and {len(visible)} visible counts.")
        _check("token", segment.tokens, 0, model.vocabulary)
        _check("position", (positions[0], positions[-1]), 0, len(segment.pages) * PAGE)
        _check("visible count", visible, 1, len(segment.pages) * PAGE + 1)
        _check("position", (positions[-1],), 0, model.window)
        pages = array("I", segment.pages[: -(-max(positions.stop, *visible) // PAGE)])
        _check("page", (np.frombuffer(pages, np.uint32).max(),), 0, self._page_count)
        table, step = self._store(bytes(pages)), TILE_QUERIES * model.kv_heads // model.heads
        for first in range(0, count, step):
            seen = visible[first : first + step]
            self._tiles.append(Tile(len(self._tokens) + first, len(seen), table, max(seen)))
        self._tokens.extend(segment.tokens)
        self._positions.extend(positions)
        self._visible.extend(visible)
        self._tables.extend([table] * count)

    def _add_reads(self, segment: Segment) -> None:
        reads, labels, model = segment.reads, segment.labels or (), self._model
        if not reads:
            return
        _check("read", reads, 0, len(segment.tokens))
        if labels:
            _check("label", labels, 0, model.vocabulary)
        listed = self._store(bytes(array("i", labels)))
        logits = self._reserve(len(reads) * len(labels))
        state_words = len(model.taps) * model.hidden
        states = self._reserve(len(reads) * state_words) if segment.wants_states else ABSENT
        # A temperature must survive as a float32.
        temperature = segment.temperature and min(max(segment.temperature, 1e-30), 1e30)
        draws = segment.draws if temperature else [0.0] * len(reads)
        masks = segment.allowed or [None] * len(reads)
        distinct = {id(mask): mask for mask in masks if mask is not None}
        places = {key: self._store_mask(mask) for key, mask in distinct.items()}
        for index, (read, draw, mask) in enumerate(zip(reads, draws, masks, strict=True)):
            self._reads.append(
                LogitsRead(
                    len(self._tokens) + read,
                    temperature,
                    segment.top_p,
                    int(draw * 2**31),
                    segment.wants_confidence,
                    places.get(id(mask), ABSENT),
                    listed,
                    len(labels),
                    logits + index * len(labels),
                    states + index * state_words if segment.wants_states else ABSENT,
                )
            )

    def _store_mask(self, mask: Bitmask) -> int:
        size = 4 * mask_words(self._model)
        return self._store(mask[:size].tobytes().ljust(size, b"\0"))

    def _store(self, words: bytes) -> int:
        place = self.heap_words
        self._heap += words
        return place

    def _reserve(self, words: int) -> int:
        self.output_words += words
        return self.output_words - words


def mask_words(model: Architecture) -> int:
    return -(-model.vocabulary // 32)


def _cut(output: Floats, place: int, *shape: int) -> Floats:
    return np.ndarray(shape, np.float32, output, 4 * place).copy()


def _check(name: str, values: Sequence[int], low: int, high: int) -> None:
    for value in (min(values), max(values)):
        if not low <= value < high:
            raise ValueError(f"A {name} is {value}, outside {low} to {high - 1}.")
