# mypy: allow-untyped-decorators
"""Matrix products, each fused with all that follows it.

RMSNorm has no kernel of its own. Whoever writes the residual stream also writes it times the next
norm's gain (`gained`), and each tile's sum of squares; the next product scales its own output.
Weights are [OUTPUTS, INPUTS], and a program computes a tile of ROWS by COLUMNS.
"""

import triton
import triton.language as tl

from orchestra_engine.local.pytorch.cuda.kernels.records import PAGE_SIZE, READ_ROW, READ_SIZE


@triton.jit
def embed(
    row_count: tl.tensor,
    tokens: tl.tensor,
    table: tl.tensor,
    gain: tl.tensor,
    stream: tl.tensor,
    gained: tl.tensor,
    squares: tl.tensor,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, columns = _tile(ROWS, COLUMNS)
    live = rows < tl.load(row_count)
    inside = live[:, None] & (columns < HIDDEN)[None, :]
    token = tl.load(tokens + rows, live, 0).to(tl.int64)
    values = tl.load(table + token[:, None] * HIDDEN + columns[None, :], inside, 0).to(tl.float32)
    gains = tl.load(gain + columns, columns < HIDDEN, 0)
    _write_stream(values, gains, rows, live, columns, stream, gained, squares, HIDDEN)


@triton.jit
def add_to_stream(
    row_count: tl.tensor,
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    gain: tl.tensor,
    stream: tl.tensor,
    gained: tl.tensor,
    squares: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    rows, columns = _tile(ROWS, COLUMNS)
    count = tl.load(row_count)
    gains = tl.load(gain + columns, columns < OUTPUTS, 0)
    if tl.program_id(0) * ROWS < count:
        live = rows < count
        inside = live[:, None] & (columns < OUTPUTS)[None, :]
        before = tl.load(stream + rows[:, None] * OUTPUTS + columns[None, :], inside, 0)
        change = _product(inputs, rows, live, weight, columns, INPUTS, OUTPUTS, DEPTH)
        values = before + _biased(change, bias, columns, OUTPUTS)
        _write_stream(values, gains, rows, live, columns, stream, gained, squares, OUTPUTS)


@triton.jit
def gated_unit(
    row_count: tl.tensor,
    gained: tl.tensor,
    squares: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    inner: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PARTS: tl.constexpr,
    EPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """SwiGLU. Each gate's column is followed by that of its value."""
    rows, columns = _tile(ROWS, COLUMNS)
    count = tl.load(row_count)
    if tl.program_id(0) * ROWS < count:
        live = rows < count
        both = _normed_product(
            gained, squares, rows, live, weight, columns, INPUTS, OUTPUTS, PARTS, EPS, DEPTH
        )
        both = _biased(both, bias, columns, OUTPUTS)
        gate, up = tl.split(tl.reshape(both, [ROWS, COLUMNS // 2, 2]))
        units = tl.program_id(1) * (COLUMNS // 2) + tl.arange(0, COLUMNS // 2)
        tl.store(
            inner + rows[:, None].to(tl.int64) * (OUTPUTS // 2) + units[None, :],
            gate * tl.sigmoid(gate) * up,
            live[:, None] & (units < OUTPUTS // 2)[None, :],
        )


@triton.jit
def project_heads(
    row_count: tl.tensor,
    positions: tl.tensor,
    tables: tl.tensor,
    heap: tl.tensor,
    gained: tl.tensor,
    squares: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    head_gain: tl.tensor,
    rope: tl.tensor,
    queries: tl.tensor,
    cache: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PARTS: tl.constexpr,
    EPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Writes the queries, and caches the keys and values. Columns that RoPE pairs are neighbours.

    With `head_gain`, queries and keys are normed, and a tile must be one head wide.
    """
    rows, columns = _tile(ROWS, COLUMNS)
    count = tl.load(row_count)
    live, head, within = rows < count, columns // HEAD_DIM, columns % HEAD_DIM
    position = tl.load(positions + rows, live, 0)
    page = tl.load(heap + tl.load(tables + rows, live, 0) + position // PAGE_SIZE, live, 0)
    if tl.program_id(0) * ROWS < count:
        turn = tl.load(rope + position[:, None] * HEAD_DIM + within[None, :])
        plain = _normed_product(
            gained, squares, rows, live, weight, columns, INPUTS, OUTPUTS, PARTS, EPS, DEPTH
        )
        plain = _biased(plain, bias, columns, OUTPUTS)
        normed = plain
        if head_gain is not None:
            scale = _inverse_rms(_sum_of_squares(plain), HEAD_DIM, EPS)
            normed = plain * scale[:, None] * tl.load(head_gain + columns)[None, :]
        low, high = tl.split(tl.reshape(normed, [ROWS, COLUMNS // 2, 2]))
        cos, sin = tl.split(tl.reshape(turn, [ROWS, COLUMNS // 2, 2]))
        turned = tl.reshape(tl.join(low * cos - high * sin, high * cos + low * sin), plain.shape)
        values = tl.where((columns < (HEADS + KV_HEADS) * HEAD_DIM)[None, :], turned, plain)
        tl.store(
            queries + rows[:, None] * (HEADS * HEAD_DIM) + columns[None, :],
            values,
            live[:, None] & (columns < HEADS * HEAD_DIM)[None, :],
        )
        slot = page.to(tl.int64) * (2 * KV_HEADS * PAGE_SIZE) + position % PAGE_SIZE
        place = (head - HEADS) * (PAGE_SIZE * HEAD_DIM) + within
        tl.store(
            cache + slot[:, None] * HEAD_DIM + place[None, :],
            values,
            live[:, None] & ((columns >= HEADS * HEAD_DIM) & (columns < OUTPUTS))[None, :],
        )


@triton.jit(do_not_specialize=["first", "capacity"])
def project_logits(
    read_count: tl.tensor,
    reads: tl.tensor,
    first: tl.tensor,
    capacity: tl.tensor,
    gained: tl.tensor,
    squares: tl.tensor,
    weight: tl.tensor,
    logits: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PARTS: tl.constexpr,
    EPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """For at most `capacity` reads, from `first` on."""
    lines, columns = _tile(ROWS, COLUMNS)
    count = tl.minimum(tl.load(read_count) - first, capacity)
    live = lines < count
    rows = tl.load(reads + (first + lines) * READ_SIZE + READ_ROW, live, 0)
    if tl.program_id(0) * ROWS < count:
        values = _normed_product(
            gained, squares, rows, live, weight, columns, INPUTS, OUTPUTS, PARTS, EPS, DEPTH
        )
        inside = live[:, None] & (columns < OUTPUTS)[None, :]
        tl.store(logits + lines[:, None] * OUTPUTS + columns[None, :], values, inside)


@triton.jit
def _tile(ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    return rows, tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def _product(
    inputs: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    weight: tl.tensor,
    columns: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    depth = tl.arange(0, DEPTH)
    left = inputs + rows[:, None].to(tl.int64) * INPUTS + depth[None, :]
    right = weight + columns[None, :].to(tl.int64) * INPUTS + depth[:, None]
    total = tl.zeros([rows.shape[0], columns.shape[0]], tl.float32)
    for start in range(0, INPUTS, DEPTH):
        inside = (depth < INPUTS - start) | (INPUTS % DEPTH == 0)
        given = tl.load(left + start, live[:, None] & inside[None, :], 0)
        weights = tl.load(right + start, inside[:, None] & (columns < OUTPUTS)[None, :], 0)
        total = tl.dot(given, weights, total, input_precision="ieee")
    return total


@triton.jit
def _normed_product(
    gained: tl.tensor,
    squares: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    weight: tl.tensor,
    columns: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PARTS: tl.constexpr,
    EPS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    parts = tl.arange(0, triton.next_power_of_2(PARTS))[None, :]
    sums = tl.load(squares + rows[:, None] * PARTS + parts, live[:, None] & (parts < PARTS), 0)
    total = _product(gained, rows, live, weight, columns, INPUTS, OUTPUTS, DEPTH)
    return total * _inverse_rms(tl.sum(sums, 1), INPUTS, EPS)[:, None]


@triton.jit
def _biased(
    values: tl.tensor, bias: tl.tensor, columns: tl.tensor, OUTPUTS: tl.constexpr
) -> tl.tensor:
    if bias is not None:
        values += tl.load(bias + columns, columns < OUTPUTS, 0)[None, :]
    return values


@triton.jit
def _write_stream(
    values: tl.tensor,
    gains: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    columns: tl.tensor,
    stream: tl.tensor,
    gained: tl.tensor,
    squares: tl.tensor,
    HIDDEN: tl.constexpr,
) -> None:
    places = rows[:, None] * HIDDEN + columns[None, :]
    inside = live[:, None] & (columns < HIDDEN)[None, :]
    tl.store(stream + places, values, inside)
    tl.store(gained + places, values * gains[None, :], inside)
    tl.store(squares + rows * tl.num_programs(1) + tl.program_id(1), _sum_of_squares(values), live)


@triton.jit
def _sum_of_squares(values: tl.tensor) -> tl.tensor:
    return tl.sum((values * values).to(tl.float64), 1)


@triton.jit
def _inverse_rms(total: tl.tensor, WIDTH: tl.constexpr, EPS: tl.constexpr) -> tl.tensor:
    return tl.rsqrt(total.to(tl.float32) / WIDTH + EPS)
