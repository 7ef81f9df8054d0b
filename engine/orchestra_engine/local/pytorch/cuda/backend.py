"""The CUDA backend. A pass is one copy to the device, one graph replay, and one copy back."""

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
from orchestra_engine.local.pytorch.cuda.pass_input import (
    PICK_WORDS,
    InputLayout,
    PassInput,
    mask_words,
)
from orchestra_engine.local.pytorch.cuda.weights import DeviceWeights
from orchestra_engine.local.pytorch.eager import EagerBackend
from orchestra_engine.progress import track

BUCKETS = (16, 32, 64, 128, 256, 512, 1024, 2048)
"""The row counts for which a graph is recorded."""
TABLE_WORDS = 2**18
_RECORDING = threading.Lock()  # starting to record waits for the device, which spoils a recording


class TransferBuffers:
    """A pass's input and output buffers, each on the host and on the device."""

    def __init__(self, device: torch.device, order_words: int, output_words: int) -> None:
        pinned = device.type == "cuda"
        self._outgoing = torch.zeros(order_words, dtype=torch.int32, pin_memory=pinned)
        self._incoming = torch.zeros(output_words, dtype=torch.float32, pin_memory=pinned)
        self.input = self._outgoing.to(device, copy=True)
        self.output = self._incoming.to(device, copy=True)
        self._block, self._received = self._outgoing.numpy().data.cast("B"), self._incoming.numpy()

    def holds(self, pass_input: PassInput, layout: InputLayout) -> bool:
        fits = layout.heap + pass_input.heap_words <= len(self._block) // 4
        return fits and pass_input.output_words <= len(self._received)

    def send(self, pass_input: PassInput, layout: InputLayout) -> None:
        pass_input.write(layout, self._block)
        words = layout.heap + pass_input.heap_words
        self.input[:words].copy_(self._outgoing[:words], non_blocking=True)

    def receive(self, pass_input: PassInput) -> Floats:
        """Copies the output to the host, which is a pass's only synchronisation.

        It copies at least one word, so that it always waits.
        """
        words = max(pass_input.output_words, 1)
        self._incoming[:words].copy_(self.output[:words])
        return self._received


class CudaBackend:
    """A backend that replays CUDA graphs of the Triton kernels.

    On the device `cpu` it runs the same launches, unrecorded, in Triton's interpreter.
    """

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
        self._layouts = {capacity: InputLayout.of(capacity) for capacity in BUCKETS}
        self._eager = cache(partial(EagerBackend, checkpoint, page_count, device, precision))
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._stream = torch.cuda.Stream(where) if on_gpu else None
        with torch.cuda.stream(self._stream):
            self._weights = DeviceWeights(checkpoint, where, dtype)
            shape = (a.layers, page_count, 2 * a.kv_heads, PAGE, a.head_dim)
            self.cache = torch.empty(shape, device=where, dtype=dtype)
            self._buffers = TransferBuffers(where, *_usual_words(a))
            if on_gpu:
                with _RECORDING:
                    self._record()

    def run(self, segments: Sequence[Segment]) -> list[Picks]:
        """Runs a pass. Segments with an adapter run on plain torch, as the kernels apply none.

        The two kinds of segment share no page.
        """
        plain, adapted = ([s for s in segments if bool(s.adapter) == has] for has in (False, True))
        with torch.cuda.stream(self._stream):
            ours = iter(
                [picks for group in _groups(plain) for picks in self._run(group)] if plain else ()
            )
        theirs = iter(self._eager().run(adapted) if adapted else ())
        return [next(theirs if segment.adapter else ours) for segment in segments]

    def _run(self, segments: Sequence[Segment]) -> list[Picks]:
        pass_input = PassInput(segments, self._architecture, self.page_count)
        bucket = bisect.bisect_left(BUCKETS, pass_input.rows)
        capacity = BUCKETS[bucket] if bucket < len(BUCKETS) else -(-pass_input.rows // 128) * 128
        layout, buffers = self._layouts.get(capacity) or InputLayout.of(capacity), self._buffers
        graph = self._graphs.get(capacity)
        if not buffers.holds(pass_input, layout):
            words = layout.heap + pass_input.heap_words
            buffers, graph = (
                TransferBuffers(self.cache.device, words, pass_input.output_words + 1),
                None,
            )
        buffers.send(pass_input, layout)
        if graph:
            graph.replay()
        else:
            self._launch(capacity, buffers)
        return pass_input.picks(buffers.receive(pass_input))

    def _launch(self, capacity: int, buffers: TransferBuffers) -> None:
        Pass(self._weights, self.cache, capacity, buffers.input, buffers.output).launch()

    def _record(self) -> None:
        """Records a graph for each bucket, on empty input.

        The largest comes first, so that the others fit in its memory.
        """
        gc.collect()  # freeing a closed model's graphs in mid-recording would spoil it
        pool = torch.cuda.graph_pool_handle()
        for capacity in track(BUCKETS[::-1], "Compiling GPU kernels"):
            self._launch(capacity, self._buffers)  # compiles, which a recording may not do
            graph = self._graphs[capacity] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                self._launch(capacity, self._buffers)
            graph.replay()  # the first replay is slow


def _usual_words(model: Architecture) -> tuple[int, int]:
    """Returns input and output sizes that hold a mask and states for each read of a full batch."""
    reads, states = BUCKETS[-1] // 2, len(model.taps) * model.hidden
    pass_input = InputLayout.of(BUCKETS[-1]).heap + TABLE_WORDS + reads * mask_words(model)
    return pass_input, BUCKETS[-1] * PICK_WORDS + reads * states


def _groups(segments: Sequence[Segment]) -> Iterator[Sequence[Segment]]:
    """Splits segments into few groups that fit the largest graph.

    A longer segment stays whole, since its rows may attend ahead.
    """
    first = rows = 0
    for index, segment in enumerate(segments):
        if rows and rows + len(segment.tokens) > BUCKETS[-1]:
            yield segments[first:index]
            first, rows = index, 0
        rows += len(segment.tokens)
    yield segments[first:]
