"""The launches of one pass. They depend on its capacity alone, so a graph can record them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from orchestra_engine.local.pytorch.cuda.kernels import attention, linear, picking
from orchestra_engine.local.pytorch.cuda.pass_input import TILE_QUERIES, InputLayout
from orchestra_engine.local.pytorch.cuda.tiling import Tiling, choose_tilings
from orchestra_engine.local.pytorch.cuda.weights import DeviceLayer, DeviceWeights, Linear

LOGIT_ROWS = 128  # computed at a time, to bound memory
PICK_BLOCK = 8192
PICK_WARPS = 16
LANES = 8
KEYS = 64
TILE_PROGRAMS = 64  # more tiles than this are taken in turns
MERGED_QUERIES = 4
ATTEND_STAGES = 3


class Pass:
    """Launches a pass of up to `capacity` rows, six kernels a layer. It never waits for the GPU."""

    def __init__(
        self, weights: DeviceWeights, cache: Tensor, capacity: int, block: Tensor, outputs: Tensor
    ) -> None:
        a = self._architecture = weights.architecture
        self._weights, self._cache = weights, cache
        self._capacity, self._outputs = capacity, outputs
        self._inputs = {name: block[at:] for name, at in InputLayout.of(capacity)._asdict().items()}
        self._tilings = choose_tilings(capacity, weights.dtype)
        self._parts = cdiv(a.hidden, self._tilings.stream.columns)
        self._norm = {"PARTS": self._parts, "EPS": a.eps}
        # Unfused multiplies and adds round alike under every tiling.
        self._options = {"enable_fp_fusion": False}
        self._stream = self._buffer(a.hidden, dtype=torch.float32)
        self._gained = self._buffer(a.hidden)
        self._squares = self._buffer(self._parts, dtype=torch.float64)
        self._queries = self._buffer(a.heads, a.head_dim)
        self._shares = self._buffer(a.heads, LANES, a.head_dim)
        self._log_weights = self._buffer(a.heads, LANES, dtype=torch.float32)
        self._mixed = self._buffer(a.heads, a.head_dim)
        self._inner = self._buffer(a.inner)

    def launch(self) -> None:
        layers, taps = self._weights.layers, self._architecture.taps
        gains = [layer.attention_gain for layer in layers] + [self._weights.final_gain]
        self._embed(gains[0])
        for depth, (layer, cache) in enumerate(zip(layers, self._cache, strict=True), 1):
            self._project_heads(layer, cache)
            self._attend(cache)
            self._add_to_stream(self._mixed, layer.output, layer.mlp_gain)
            self._gate(layer.gate_up)
            self._add_to_stream(self._inner, layer.down, gains[depth])
            for tap in (tap for tap, at in enumerate(taps) if at == depth):
                self._copy_states(tap)
        self._pick()

    def _embed(self, gain: Tensor) -> None:
        hidden, tiling = self._architecture.hidden, self._tilings.stream
        linear.embed[cdiv(self._capacity, tiling.rows), self._parts](
            *self._ordered("row_count", "tokens"),
            *(self._weights.embedding, gain, self._stream, self._gained, self._squares),
            HIDDEN=hidden,
            ROWS=tiling.rows,
            COLUMNS=tiling.columns,
            **self._options,
        )

    def _project_heads(self, layer: DeviceLayer, cache: Tensor) -> None:
        a, tiling = self._architecture, self._tilings.heads
        if layer.head_gain is not None:
            tiling = tiling._replace(columns=a.head_dim, depth=64, stages=min(tiling.stages, 3))
        self._multiply(
            linear.project_heads,
            tiling,
            self._capacity,
            layer.qkv.weight,
            *self._ordered("row_count", "positions", "tables", "heap"),
            *(self._gained, self._squares, layer.qkv.weight, layer.qkv.bias, layer.head_gain),
            *(layer.rope, self._queries, cache, a.heads, a.kv_heads, a.head_dim),
            **self._norm,
        )

    def _attend(self, cache: Tensor) -> None:
        a = self._architecture
        shape = {"HEADS": a.heads, "HEAD_DIM": a.head_dim, "KEYS": KEYS, "LANES": LANES}
        attention.attend[min(self._capacity, TILE_PROGRAMS), a.kv_heads, LANES](
            *self._ordered("tile_count", "tiles", "visible", "heap"),
            *(self._queries, cache, self._shares, self._log_weights),
            KV_HEADS=a.kv_heads,
            QUERIES=TILE_QUERIES,
            num_stages=ATTEND_STAGES if cache.dtype == torch.bfloat16 else 1,
            **shape,
            **self._options,
        )
        attention.merge_lanes[(cdiv(self._capacity * a.heads, MERGED_QUERIES),)](
            *self._ordered("row_count", "visible"),
            *(self._shares, self._log_weights, self._mixed),
            QUERIES=MERGED_QUERIES,
            **shape,
            **self._options,
        )

    def _gate(self, gate_up: Linear) -> None:
        self._multiply(
            linear.gated_unit,
            self._tilings.gated,
            self._capacity,
            gate_up.weight,
            self._inputs["row_count"],
            *(self._gained, self._squares, gate_up.weight, gate_up.bias, self._inner),
            **self._norm,
        )

    def _add_to_stream(self, inputs: Tensor, projection: Linear, next_gain: Tensor) -> None:
        self._multiply(
            linear.add_to_stream,
            self._tilings.stream,
            self._capacity,
            projection.weight,
            *(self._inputs["row_count"], inputs, projection.weight, projection.bias, next_gain),
            *(self._stream, self._gained, self._squares),
        )

    def _copy_states(self, tap: int) -> None:
        picking.copy_states[(self._capacity,)](
            *self._ordered("read_count", "reads"),
            *(tap, self._stream, self._outputs, self._architecture.hidden),
            **self._options,
        )

    def _pick(self) -> None:
        size, rows = self._architecture.vocabulary, min(self._capacity, LOGIT_ROWS)
        logits = self._stream.new_empty((rows, size))
        weights = torch.empty_like(logits, dtype=torch.int32)
        reads, head = self._ordered("read_count", "reads"), self._weights.head
        for first in range(0, self._capacity, rows):
            self._multiply(
                linear.project_logits,
                self._tilings.logits,
                rows,
                head,
                *(*reads, first, rows, self._gained, self._squares, head, logits),
                **self._norm,
            )
            picking.pick[(rows,)](
                *(*reads, first, self._inputs["heap"], logits, weights, self._outputs),
                SIZE=size,
                BLOCK=min(next_power_of_2(size) // 4, PICK_BLOCK),
                num_warps=PICK_WARPS,
                **self._options,
            )

    def _multiply(
        self, kernel: Any, tiling: Tiling, rows: int, weight: Tensor, *arguments: Any, **named: Any
    ) -> None:
        outputs, inputs = weight.shape
        kernel[cdiv(rows, tiling.rows), cdiv(outputs, tiling.columns)](
            *arguments,
            INPUTS=inputs,
            OUTPUTS=outputs,
            ROWS=tiling.rows,
            COLUMNS=tiling.columns,
            DEPTH=tiling.depth,
            num_warps=tiling.warps,
            num_stages=tiling.stages,
            **named,
            **self._options,
        )

    def _ordered(self, *names: str) -> list[Tensor]:
        return [self._inputs[name] for name in names]

    def _buffer(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return self._weights.embedding.new_empty((self._capacity, *shape), dtype=dtype)
