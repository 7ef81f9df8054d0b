"""Trains a skill's slots on the record denoiser, and an adapter for any fields that are written."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import anyio.to_thread

from orchestra.teaching.examples import Example
from orchestra.teaching.planning import SlotPlan
from orchestra.teaching.variations import Variations
from orchestra_agents.skills.folder import ADAPTER_FILES, SLOT_WEIGHTS
from orchestra_agents.skills.general import BACKBONE, load_general
from orchestra_agents.skills.manifest import Written
from orchestra_agents.skills.shorthand import Shorthand
from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.local.model import LocalModel
from orchestra_engine.local.options import Options
from orchestra_engine.protocols import Model
from orchestra_engine.settings import read_settings

T = TypeVar("T")

WRITING_EPOCHS = 5


class SlotTraining:
    def __init__(self, backbone: str, options: Options, work: Path) -> None:
        with _needing_torch():
            from orchestra_engine.training.records.trainer import SlotTrainer
        self._trainer, self._work = SlotTrainer(backbone, options), work
        self._start = load_general("forms") if backbone == BACKBONE else None

    def fits(self, example: Example) -> bool:
        return self._trainer.count_tokens(example.text) <= self._trainer.max_tokens

    def require_short(self, examples: Sequence[Example]) -> None:
        for example in examples:
            _require_short(
                example, self._trainer.count_tokens(example.text), self._trainer.max_tokens
            )

    def run(
        self, plan: SlotPlan, examples: Sequence[Example], stop: threading.Event
    ) -> dict[str, bytes]:
        """Trains the slots, and returns the skill's files; none without slots, or if stopped."""
        if not plan.slots:
            return {}
        samples = [plan.sample(example.text, example.record) for example in examples]
        epochs = Variations(plan.slots, samples).epoch
        path = self._trainer.train(plan.slots, epochs, self._work, stop, self._start)
        return {} if stop.is_set() else {SLOT_WEIGHTS: path.read_bytes()}


class WriterTraining:
    def __init__(
        self, model: Model | None, plan: SlotPlan, whole: Shorthand, examples: Sequence[Example]
    ) -> None:
        if not isinstance(model, LocalModel):
            name, reason = next(iter(plan.written.items()))
            raise InputError(
                f"The field {name} has to be written by a local model, because {reason}. Name a "
                "hub id or a folder as the model, or take the field out of the schema."
            )
        with _needing_torch():
            from orchestra_engine.training.causal.trainer import AdapterTrainer
        self._trainer, fields = AdapterTrainer(model.name, model.options), [*plan.written]
        form = whole.of_fields(fields)
        self._pairs = [(form.request(e.text), form.write(e.text, e.record)) for e in examples]
        samples = [*map(self._trainer.sample, self._pairs)]
        for example, sample in zip(examples, samples, strict=True):
            _require_short(example, len(sample), self._trainer.max_tokens)
        longest = max(len(sample.answer) for sample in samples)
        self.written = Written(backbone=model.name, fields=fields, max_tokens=64 + 3 * longest)

    def run(self, stop: threading.Event) -> dict[str, bytes]:
        draw, pairs = random.Random(0), self._pairs
        epochs = [draw.sample(pairs, len(pairs)) for _ in range(WRITING_EPOCHS)]
        folder = self._trainer.train(epochs, work_folder(), stop)
        return {} if stop.is_set() else {n: (folder / n).read_bytes() for n in ADAPTER_FILES}


async def stoppable(work: Callable[[threading.Event], T]) -> T:
    """Runs `work` in a thread. If cancelled, sets its stop event and waits for it to checkpoint."""
    stop, running = threading.Event(), threading.Lock()

    def run() -> T:
        with running:
            return work(stop)

    try:
        return await anyio.to_thread.run_sync(run, abandon_on_cancel=True)
    finally:
        stop.set()
        with running:
            pass


def work_folder() -> Path:
    return read_settings().cache_dir / "teaching"


def _require_short(example: Example, tokens: int, limit: int) -> None:
    if tokens > limit:
        raise InputError(
            f"{example.place} takes {tokens:,} tokens, and the limit is {limit:,}. Shorten it, or "
            "remove it."
        )


@contextmanager
def _needing_torch() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModelLoadError(
            f"Teaching needs the package {error.name}. Install Orchestra with its `local` extra."
        ) from error
