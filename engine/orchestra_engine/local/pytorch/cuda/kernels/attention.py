# mypy: allow-untyped-decorators
"""Attention for a whole batch over the paged cache, which is [pages, 2 * KV_HEADS, PAGE, HEAD_DIM].

Blocks of KEYS positions are dealt in turn to LANES programs, so that one request fills the device
and one graph serves every length of context. `merge_lanes` then joins their softmaxes.
"""

import triton
import triton.language as tl

from orchestra_engine.local.pytorch.cuda.kernels.records import (
    PAGE_SIZE,
    TILE_REACH,
    TILE_ROW,
    TILE_ROWS,
    TILE_SIZE,
    TILE_TABLE,
)


@triton.jit
def attend(
    tile_count: tl.tensor,
    tiles: tl.tensor,
    visible: tl.tensor,
    heap: tl.tensor,
    queries: tl.tensor,
    cache: tl.tensor,
    shares: tl.tensor,
    log_weights: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """A tile is some rows of one segment, with every query head that shares this KV head."""
    GROUP: tl.constexpr = HEADS // KV_HEADS
    SCALE: tl.constexpr = 1.4426950408889634 * HEAD_DIM**-0.5  # for powers of 2
    kv_head, lane = tl.program_id(1), tl.program_id(2)
    members, within = tl.arange(0, QUERIES), tl.arange(0, HEAD_DIM)
    count = tl.load(tile_count)
    for index in range(tl.program_id(0), count, tl.num_programs(0)):
        tile = tiles + index * TILE_SIZE
        reach, pages = tl.load(tile + TILE_REACH), heap + tl.load(tile + TILE_TABLE)
        rows = tl.load(tile + TILE_ROW) + members // GROUP
        live = members < tl.load(tile + TILE_ROWS) * GROUP
        if lane * KEYS < reach:
            heads = (rows * HEADS + kv_head * GROUP + members % GROUP).to(tl.int64)
            asking = tl.load(
                queries + heads[:, None] * HEAD_DIM + within[None, :], live[:, None], 0
            )
            limit = tl.load(visible + rows, live, 0)
            peak = tl.full([QUERIES], -1e30, tl.float32)
            weight = tl.zeros([QUERIES], tl.float32)
            mixed = tl.zeros([QUERIES, HEAD_DIM], tl.float32)
            for start in range(lane * KEYS, reach, LANES * KEYS):
                positions = start + tl.arange(0, KEYS)
                written = positions < reach  # other slots may hold NaN
                page = tl.load(pages + positions // PAGE_SIZE, written, 0).to(tl.int64)
                slots = (page * 2 * KV_HEADS + kv_head) * PAGE_SIZE + positions % PAGE_SIZE
                places = cache + slots[:, None] * HEAD_DIM + within[None, :]
                keys = tl.load(places, written[:, None], 0)
                values = tl.load(places + KV_HEADS * PAGE_SIZE * HEAD_DIM, written[:, None], 0)
                scores = tl.dot(asking, tl.trans(keys), input_precision="ieee") * SCALE
                scores = tl.where(positions[None, :] < limit[:, None], scores, -float("inf"))
                higher = tl.maximum(peak, tl.max(scores, 1))
                fade, probabilities = tl.exp2(peak - higher), tl.exp2(scores - higher[:, None])
                peak, weight = higher, weight * fade + tl.sum(probabilities, 1)
                mixed *= fade[:, None]
                mixed = tl.dot(
                    probabilities.to(values.dtype), values, mixed, input_precision="ieee"
                )
            own, reached = heads * LANES + lane, lane * KEYS < limit
            weight = tl.where(reached, weight, 1.0)
            mixed *= (1 / weight)[:, None]
            tl.store(shares + own[:, None] * HEAD_DIM + within[None, :], mixed, reached[:, None])
            tl.store(log_weights + own, peak + tl.log2(weight), reached)


@triton.jit
def merge_lanes(
    row_count: tl.tensor,
    visible: tl.tensor,
    shares: tl.tensor,
    log_weights: tl.tensor,
    mixed: tl.tensor,
    HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    heads = tl.program_id(0).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)
    lanes, within = tl.arange(0, LANES), tl.arange(0, HEAD_DIM)
    count = tl.load(row_count) * HEADS
    limit = tl.load(visible + heads // HEADS, heads < count, 0)
    if tl.program_id(0) * QUERIES < count:
        own = heads[:, None] * LANES + lanes[None, :]
        reached = lanes[None, :] * KEYS < limit[:, None]
        logs = tl.load(log_weights + own, reached, -1e30)
        parts = tl.load(
            shares + own[:, :, None] * HEAD_DIM + within[None, None, :], reached[:, :, None], 0
        )
        weights = tl.exp2(logs - tl.max(logs, 1)[:, None])
        total = tl.sum(parts.to(tl.float32) * weights[:, :, None], 1) / tl.sum(weights, 1)[:, None]
        places = mixed + heads[:, None] * HEAD_DIM + within[None, :]
        tl.store(places, total, (heads < count)[:, None])
