"""A pass as one copy to the device, one graph, and one copy back."""

from __future__ import annotations

import bisect
import gc
import threading
from collections.abc import Iterator, Sequence
from functools import cache, partial

import torch

from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.passes import PAGE, Floats, Picks, Segment
from orchestra_engine.local.pytorch.cuda.network import Pass
from orchestra_engine.local.pytorch.cuda.orders import PICK_WORDS, Layout, Order, mask_words
from orchestra_engine.local.pytorch.cuda.weights import Weights
from orchestra_engine.local.pytorch.eager import EagerBackend
from orchestra_engine.progress import track

BUCKETS = (16, 32, 64, 128, 256, 512, 1024, 2048)
"""A graph is recorded for each of these many rows."""
TABLE_WORDS = 2**18
_RECORDING = threading.Lock()  # starting to record waits for the device, which spoils a recording


class Exchange:
    """The order and the answer, each on the host and on the device."""

    def __init__(self, device: torch.device, order_words: int, answer_words: int) -> None:
        pinned = device.type == "cuda"
        self._outgoing = torch.zeros(order_words, dtype=torch.int32, pin_memory=pinned)
        self._incoming = torch.zeros(answer_words, dtype=torch.float32, pin_memory=pinned)
        self.order = self._outgoing.to(device, copy=True)
        self.answer = self._incoming.to(device, copy=True)
        self._block, self._received = self._outgoing.numpy().data.cast("B"), self._incoming.numpy()

    def holds(self, order: Order, layout: Layout) -> bool:
        fits = layout.heap + order.heap_words <= len(self._block) // 4
        return fits and order.answer_words <= len(self._received)

    def send(self, order: Order, layout: Layout) -> None:
        order.write(layout, self._block)
        words = layout.heap + order.heap_words
        self.order[:words].copy_(self._outgoing[:words], non_blocking=True)

    def receive(self, order: Order) -> Floats:
        """The only wait of a pass. It copies at least a word, so that it does wait."""
        words = max(order.answer_words, 1)
        self._incoming[:words].copy_(self.answer[:words])
        return self._received


class CudaBackend:
    """On the device `cpu` it runs the same launches, unrecorded, in Triton's interpreter."""

    pass_tokens = 1024
    max_draft = 15
    max_forks = 0

    def __init__(
        self, checkpoint: Checkpoint, page_count: int, device: str, precision: str
    ) -> None:
        a = self._architecture = checkpoint.architecture
        where, dtype = torch.empty(0, device=device).device, getattr(torch, precision)
        on_gpu = where.type == "cuda"
        name = f"CUDA graphs, {torch.cuda.get_device_name(where)}" if on_gpu else "interpreted"
        self.description, self.page_count = f"{device}, {precision}, {name}", page_count
        self._layouts = {capacity: Layout.of(capacity) for capacity in BUCKETS}
        self._eager = cache(partial(EagerBackend, checkpoint, page_count, device, precision))
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._stream = torch.cuda.Stream(where) if on_gpu else None
        with torch.cuda.stream(self._stream):
            self._weights = Weights(checkpoint, where, dtype)
            shape = (a.layers, page_count, 2 * a.kv_heads, PAGE, a.head_dim)
            self.cache = torch.empty(shape, device=where, dtype=dtype)
            self._exchange = Exchange(where, *_usual_words(a))
            if on_gpu:
                with _RECORDING:
                    self._record()

    def run(self, segments: Sequence[Segment]) -> list[Picks]:
        """The kernels apply no adapter, so plain torch runs those segments. They share no page."""
        plain, adapted = ([s for s in segments if bool(s.adapter) == has] for has in (False, True))
        with torch.cuda.stream(self._stream):
            ours = iter(
                [picks for group in _groups(plain) for picks in self._run(group)] if plain else ()
            )
        theirs = iter(self._eager().run(adapted) if adapted else ())
        return [next(theirs if segment.adapter else ours) for segment in segments]

    def _run(self, segments: Sequence[Segment]) -> list[Picks]:
        order = Order(segments, self._architecture, self.page_count)
        bucket = bisect.bisect_left(BUCKETS, order.rows)
        capacity = BUCKETS[bucket] if bucket < len(BUCKETS) else -(-order.rows // 128) * 128
        layout, exchange = self._layouts.get(capacity) or Layout.of(capacity), self._exchange
        graph = self._graphs.get(capacity)
        if not exchange.holds(order, layout):
            words = layout.heap + order.heap_words
            exchange, graph = Exchange(self.cache.device, words, order.answer_words + 1), None
        exchange.send(order, layout)
        if graph:
            graph.replay()
        else:
            self._launch(capacity, exchange)
        return order.picks(exchange.receive(order))

    def _launch(self, capacity: int, exchange: Exchange) -> None:
        Pass(self._weights, self.cache, capacity, exchange.order, exchange.answer).launch()

    def _record(self) -> None:
        """Largest first, so that the others fit in its memory. The order is still empty."""
        gc.collect()  # freeing a closed model's graphs in mid-recording would spoil it
        pool = torch.cuda.graph_pool_handle()
        for capacity in track(BUCKETS[::-1], "Compiling GPU kernels"):
            self._launch(capacity, self._exchange)  # compiles, which a recording may not do
            graph = self._graphs[capacity] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                self._launch(capacity, self._exchange)
            graph.replay()  # the first replay is slow


def _usual_words(model: Architecture) -> tuple[int, int]:
    """Of an order and an answer: enough for a mask and states at every read of a full batch."""
    reads, states = BUCKETS[-1] // 2, len(model.taps) * model.hidden
    order = Layout.of(BUCKETS[-1]).heap + TABLE_WORDS + reads * mask_words(model)
    return order, BUCKETS[-1] * PICK_WORDS + reads * states


def _groups(segments: Sequence[Segment]) -> Iterator[Sequence[Segment]]:
    """As few as fit the largest graph. A longer segment stays whole: its rows may look ahead."""
    first = rows = 0
    for index, segment in enumerate(segments):
        if rows and rows + len(segment.tokens) > BUCKETS[-1]:
            yield segments[first:index]
            first, rows = index, 0
        rows += len(segment.tokens)
    yield segments[first:]
