# mypy: allow-untyped-decorators
"""From logits to picks, as `local/picking.py` does on the host. One program serves one read."""

import triton
import triton.language as tl

from orchestra_engine.local.pytorch.cuda.kernels.records import (
    PICK_SIZE,
    READ_DRAW,
    READ_LABEL_COUNT,
    READ_LABELS,
    READ_LOGITS,
    READ_MASK,
    READ_ROW,
    READ_SIZE,
    READ_STATES,
    READ_TEMPERATURE,
    READ_TOP_P,
    READ_WANTS_CONFIDENCE,
)

LIKELIEST = tl.constexpr(2**30)
"""The integer weight of the likeliest token. Integers add up exactly, in any order."""


@triton.jit(do_not_specialize=["tap"])
def copy_states(
    read_count: tl.tensor,
    reads: tl.tensor,
    tap: tl.tensor,
    stream: tl.tensor,
    answers: tl.tensor,
    HIDDEN: tl.constexpr,
) -> None:
    if tl.program_id(0) < tl.load(read_count):
        read = reads + tl.program_id(0) * READ_SIZE
        columns, place = tl.arange(0, triton.next_power_of_2(HIDDEN)), tl.load(read + READ_STATES)
        wanted = (columns < HIDDEN) & (place >= 0)
        states = tl.load(stream + tl.load(read + READ_ROW) * HIDDEN + columns, wanted)
        tl.store(answers + place + tap * HIDDEN + columns, states, wanted)


@triton.jit(do_not_specialize=["first"])
def pick(
    read_count: tl.tensor,
    reads: tl.tensor,
    first: tl.tensor,
    heap: tl.tensor,
    logits: tl.tensor,
    weights: tl.tensor,
    answers: tl.tensor,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = first + tl.program_id(0)
    count = tl.load(read_count)
    if index < count:
        read, answer = reads + index * READ_SIZE, answers + index * PICK_SIZE
        logits += tl.program_id(0) * SIZE
        weights += tl.program_id(0) * SIZE
        _copy_labels(read, heap, logits, answers)
        mask = tl.load(read + READ_MASK)
        if mask >= 0:
            _forbid(logits, heap + mask, SIZE, BLOCK)
        peak, token = _likeliest(logits, SIZE, BLOCK)
        temperature = _load_float(read + READ_TEMPERATURE)
        if temperature > 0:
            total = _weigh(logits, peak, temperature, weights, SIZE, BLOCK)
            least, total = _nucleus(weights, total, _load_float(read + READ_TOP_P), SIZE, BLOCK)
            draw = tl.load(read + READ_DRAW).to(tl.float64) / 2147483648.0
            token = _look_up(weights, least, (draw * total).to(tl.int64), SIZE, BLOCK)
        token = tl.minimum(token, SIZE - 1)  # logits that are NaN find no token
        tl.store(answer, token.to(tl.float32))
        if tl.load(read + READ_WANTS_CONFIDENCE) != 0:
            partition, entropy = _spread(logits, peak, SIZE, BLOCK)
            tl.store(answer + 1, tl.exp(tl.load(logits + token) - peak) / partition)
            tl.store(answer + 2, entropy)


@triton.jit
def _load_float(word: tl.tensor) -> tl.tensor:
    return tl.load(word).to(tl.float32, bitcast=True)


@triton.jit
def _copy_labels(read: tl.tensor, heap: tl.tensor, logits: tl.tensor, answers: tl.tensor) -> None:
    count = tl.load(read + READ_LABEL_COUNT)
    for start in range(0, count, 512):
        at = start + tl.arange(0, 512)
        labels = tl.load(heap + tl.load(read + READ_LABELS) + at, at < count, 0)
        tl.store(answers + tl.load(read + READ_LOGITS) + at, tl.load(logits + labels), at < count)


@triton.jit
def _forbid(logits: tl.tensor, mask: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> None:
    tl.debug_barrier()  # the labels' logits are read first
    for start in range(0, SIZE, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        bits = tl.load(mask + tokens // 32, tokens < SIZE, 0) >> tokens % 32 & 1
        values = tl.load(logits + tokens, tokens < SIZE)
        tl.store(logits + tokens, tl.where(bits == 0, -float("inf"), values), tokens < SIZE)
    tl.debug_barrier()


@triton.jit
def _likeliest(
    logits: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The highest logit, and the first token that has it."""
    peaks, holders = tl.full([BLOCK], -float("inf"), tl.float32), tl.arange(0, BLOCK)
    for start in range(0, SIZE, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        values = tl.load(logits + tokens, tokens < SIZE, -float("inf"))
        holders = tl.where(values > peaks, tokens, holders)
        peaks = tl.maximum(peaks, values)
    peak = tl.max(peaks)
    return peak, tl.min(tl.where(peaks == peak, holders, SIZE))


@triton.jit
def _weigh(
    logits: tl.tensor,
    peak: tl.tensor,
    temperature: tl.tensor,
    weights: tl.tensor,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    totals = tl.zeros([BLOCK], tl.int64)
    for start in range(0, SIZE, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        values = tl.load(logits + tokens, tokens < SIZE, -float("inf"))
        whole = (tl.exp((values - peak) / temperature) * LIKELIEST + 0.5).to(tl.int32)
        tl.store(weights + tokens, whole, tokens < SIZE)
        totals += whole
    tl.debug_barrier()
    return tl.sum(totals)


@triton.jit
def _nucleus(
    weights: tl.tensor, total: tl.tensor, top_p: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The lowest weight that top-p keeps, and the sum of those kept. Bisection spares a sort."""
    needed = tl.maximum(top_p.to(tl.float64) * total, 1)
    low = tl.full([], 0, tl.int32)
    high = tl.where(top_p < 1, LIKELIEST, low)
    while low < high:
        middle, totals = high - (high - low) // 2, tl.zeros([BLOCK], tl.int64)
        for start in range(0, SIZE, BLOCK):
            totals += _kept(weights, start + tl.arange(0, BLOCK), middle, SIZE)
        above = tl.sum(totals)
        if above >= needed:
            low, total = middle, above
        else:
            high = middle - 1
    return low, total


@triton.jit
def _look_up(
    weights: tl.tensor, least: tl.tensor, target: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """The first token whose running total passes the target."""
    token = tl.full([], 0, tl.int32)
    for start in range(0, SIZE, BLOCK):
        kept = _kept(weights, start + tl.arange(0, BLOCK), least, SIZE)
        total = tl.sum(kept)
        if (target >= 0) & (target < total):
            token = start + tl.sum((tl.cumsum(kept, 0) <= target).to(tl.int32))
        target -= total
    return token


@triton.jit
def _kept(weights: tl.tensor, tokens: tl.tensor, least: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    whole = tl.load(weights + tokens, tokens < SIZE, 0)
    return tl.where(whole >= least, whole, 0).to(tl.int64)


@triton.jit
def _spread(
    logits: tl.tensor, peak: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The softmax's denominator, and its entropy."""
    totals, moments = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, SIZE, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        gaps = tl.maximum(tl.load(logits + tokens, tokens < SIZE, -float("inf")) - peak, -1e4)
        probabilities = tl.exp(gaps)
        totals += probabilities
        moments += probabilities * gaps
    partition = tl.sum(totals)
    return partition, tl.log(partition) - tl.sum(moments) / partition
