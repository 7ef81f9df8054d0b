"""Trains a skill by masked diffusion: some slots are shown, and the rest predicted."""

from __future__ import annotations

import hashlib
import random
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from orchestra_engine.local.hardware import choose_device, require_memory, thread_count
from orchestra_engine.local.options import Options
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.backend import kernels_for
from orchestra_engine.local.records.described import GENERAL, DescribedLayout
from orchestra_engine.local.records.layout import Layout, SlotValues
from orchestra_engine.local.records.tokens import Tokenizer, Tokens
from orchestra_engine.local.records.weights import read_weights, write_weights
from orchestra_engine.slots import DescribedSample, Slot, SlotForm, SlotSample
from orchestra_engine.training.optimizer import optimize, torch_threads
from orchestra_engine.training.records.loss import NoisedCanvas
from orchestra_engine.training.records.network import TrainableEncoder

MAX_TOKENS = 4096
ADAPTER_RATE = 1.5e-3
GENERAL_RATE = 1e-3
SLOT_RATE = 1.2e-3
BATCH = 8
MAX_STEPS = 1200
"""If training would take more steps than this, the batches are made larger."""
BATCH_POSITIONS = 800
SORTED_BATCHES = 8
"""This many batches are drawn together and sorted by length, so that little is padding."""
REVEALING_SHARE = 0.15
"""The share of canvases that reveal some slots.

The others show none, like a request's first pass.
"""
CANVASES_PER_SQRT_EXAMPLE = 160
"""Training sees this many canvases times the square root of the examples: 400 get 8 epochs."""
MAX_EPOCHS = 16
POSITION_BUDGET = 320_000
"""Long or many examples get fewer epochs, down to one."""


class SlotTrainer:
    def __init__(self, backbone: str, options: Options) -> None:
        self._backbone, self._tokenizer = Backbone(backbone), Tokenizer(backbone)
        self._device, self._threads = choose_device(options), thread_count(options)
        self._kernels = kernels_for(self._backbone, options)
        self.max_tokens = min(MAX_TOKENS, self._backbone.window // 2)
        layer = sum(outputs * inputs for outputs, inputs in self._backbone.shapes)
        require_memory(f"Teaching {backbone}", 8 * layer * self._backbone.layers, self._device)

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer(text))

    def train(
        self,
        slots: Sequence[Slot],
        samples_of: Callable[[int], Sequence[SlotSample]],
        work: Path,
        stop: threading.Event,
        start: SlotForm | None = None,
    ) -> Path:
        """Trains a skill, and returns the path of its weights under `work`.

        `samples_of` gives the samples of an epoch, and `start` is a general skill to initialise
        from. The file is not written if `stop` was set.
        """
        layout = Layout(slots)
        batches = _batches(self._canvases(layout, samples_of))
        return self._fit(layout, batches, work, stop, start, ADAPTER_RATE)

    def train_general(
        self, samples: Sequence[DescribedSample], work: Path, start: SlotForm | None = None
    ) -> Path:
        """Trains a general skill, which reads described slots, on the samples once and in order."""
        canvases = []
        for sample in samples:
            layout = DescribedLayout(sample.slots, self._tokenizer)
            tokens = self._tokenizer(sample.text)
            if wanted := _in_tokens(layout, tokens, sample):
                canvases.append(NoisedCanvas(layout, tokens, {}, wanted))
        batches = [canvases[first : first + BATCH] for first in range(0, len(canvases), BATCH)]
        return self._fit(GENERAL, batches, work, threading.Event(), start, GENERAL_RATE)

    def _fit(
        self,
        layout: Layout,
        batches: list[list[NoisedCanvas]],
        work: Path,
        stop: threading.Event,
        start: SlotForm | None,
        rate: float,
    ) -> Path:
        recipe = self._backbone.fingerprint, rate, SLOT_RATE, layout.slots
        digest = hashlib.sha256(repr(recipe).encode() + (start.weights if start else b""))
        for batch in batches:
            digest.update(repr([(c.tokens.ids, c.settled, c.wanted) for c in batch]).encode())
        path = work / f"{digest.hexdigest()[:16]}.safetensors"
        if path.exists():
            return path
        work.mkdir(parents=True, exist_ok=True)
        progress = path.with_suffix(".pt")
        # While the kernels' threads do the work, more torch threads would only busy-wait.
        with torch_threads(1 if self._kernels else self._threads):
            arguments = self._backbone, self._tokenizer, layout, self._device, self._kernels
            network = TrainableEncoder(*arguments)
            if start:
                network.start_from(read_weights(start, self._backbone))
            rate *= min(median(map(len, batches)) / BATCH, 1) ** 0.5
            groups = ([network.adapter], rate), (network.slot_parameters, SLOT_RATE)

            def backward(step: int) -> None:
                network.loss(batches[step]).backward()

            optimize(groups, backward, len(batches), progress, stop, warmup_share=0.1)
        if not stop.is_set():
            path.with_suffix(".partial").write_bytes(
                write_weights(network.export(), self._backbone)
            )
            path.with_suffix(".partial").replace(path)
            progress.unlink(missing_ok=True)
        return path

    def _canvases(
        self, layout: Layout, samples_of: Callable[[int], Sequence[SlotSample]]
    ) -> list[NoisedCanvas]:
        draw, stages = random.Random(0), 1 + max(_depth(layout, s) for s in layout.slots)
        canvases: list[NoisedCanvas] = []
        for epoch in range(MAX_EPOCHS):
            more = []
            for sample in (samples := samples_of(epoch)):
                tokens = self._tokenizer(sample.text)
                answers = _in_tokens(layout, tokens, sample)
                more += [_noised(layout, tokens, answers, stage, draw) for stage in range(stages)]
            more = [canvas for canvas in more if canvas.wanted]
            canvases += draw.sample(more, len(more))
            is_enough = len(canvases) >= CANVASES_PER_SQRT_EXAMPLE * len(samples) ** 0.5
            if is_enough or sum(c.positions for c in canvases + more) > POSITION_BUDGET:
                break
        return canvases


def _batches(canvases: list[NoisedCanvas]) -> list[list[NoisedCanvas]]:
    most, draw = BATCH * (1 + len(canvases) // (BATCH * MAX_STEPS)), random.Random(0)
    batches, together = [], SORTED_BATCHES * most
    for first in range(0, len(canvases), together):
        drawn: list[list[NoisedCanvas]] = []
        for canvas in sorted(canvases[first : first + together], key=lambda each: each.positions):
            size = len(drawn[-1]) + 1 if drawn else most + 1
            if size > most or size * canvas.positions > BATCH_POSITIONS:
                drawn.append([])
            drawn[-1].append(canvas)
        batches += draw.sample(drawn, len(drawn))
    return batches


def _depth(layout: Layout, slot: Slot) -> int:
    return 0 if slot.parent is None else 1 + _depth(layout, layout.slots[slot.parent])


def _in_tokens(layout: Layout, tokens: Tokens, sample: SlotSample) -> dict[int, SlotValues]:
    answers: dict[int, SlotValues] = {}
    for index, values in sample.answers.items():
        found = [value if isinstance(value, int) else tokens.span(value) for value in values]
        if (held := [value for value in found if value is not None]) or layout.slots[index].many:
            answers[index] = held
    return answers


def _noised(
    layout: Layout, tokens: Tokens, answers: dict[int, SlotValues], stage: int, draw: random.Random
) -> NoisedCanvas:
    """Returns a training canvas on which the first `stage` levels of slots have settled.

    Sometimes a random part of the next level is revealed too.
    """
    settled: dict[int, SlotValues] = {}

    def opened() -> list[int]:
        return [i for i in layout.shown(settled) if i in answers and i not in settled]

    def settle(indexes: list[int]) -> None:
        for index in indexes:
            many = layout.slots[index].many
            settled[index] = answers[index] if many else [draw.choice(answers[index])]

    for _ in range(stage):
        settle(opened())
    if (indexes := opened()) and draw.random() < REVEALING_SHARE:
        settle(draw.sample(indexes, draw.randrange(len(indexes))))
    return NoisedCanvas(layout, tokens, settled, {index: answers[index] for index in opened()})
