"""Trains an adapter on requests and their answers, and resumes where it was stopped."""

from __future__ import annotations

import hashlib
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import torch

from orchestra_engine.adapters.student import KEPT_TOKENS, RANK, Sample, Student
from orchestra_engine.errors import InputError
from orchestra_engine.local.adapter_file import write_adapter
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.causal.loading import CAUSAL_TYPES
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.checkpoint import Checkpoint, read_json
from orchestra_engine.local.conventions import encode_conversation
from orchestra_engine.local.hardware import place, require_memory
from orchestra_engine.local.native.kernels import choose_kernels
from orchestra_engine.local.options import Options
from orchestra_engine.progress import track
from orchestra_engine.request import Request

Lesson: TypeAlias = tuple[Request, str]
"""A request, and the text that should answer it."""

MAX_TOKENS = 4096
BATCH = 4
LEARNING_RATE = 3e-4
TOKEN_BUDGET = 150_000
"""Long examples get fewer rounds, down to `FEWEST_ROUNDS`."""
FEWEST_ROUNDS = 2
SAVE_SECONDS = 30


class Trainer:
    def __init__(self, model: str, options: Options) -> None:
        config = read_json(model, "config.json", required=True)
        if config.get("model_type") not in CAUSAL_TYPES:
            raise InputError(
                f"{model} is a {config.get('model_type')!r} model. Teach a causal one: "
                f"{', '.join(CAUSAL_TYPES)}."
            )
        architecture = Architecture.from_config(config)
        self._placement = place(model, architecture, options)
        copies = 2 if self._placement.precision == "int8" else 4
        size = copies * architecture.layer_parameters
        size += 5 * architecture.vocabulary * architecture.hidden
        require_memory(f"Teaching {model}", size, self._placement.device)
        self._checkpoint, self._chat = Checkpoint(model, architecture), Chat(model)
        self.max_tokens = min(MAX_TOKENS, architecture.window)
        ends = self._chat.stop_tokens
        turn = self._chat.encode_messages(
            [{"role": role, "content": "."} for role in ("user", "assistant")]
        )
        self._end = [token for token in turn if token in ends][-1:] or sorted(ends)[:1]

    def sample(self, lesson: Lesson) -> Sample:
        """Through the template that serves it."""
        request, answer = lesson
        prompt = encode_conversation(self._chat, request, self.max_tokens)
        return Sample(prompt, self._chat.encode(answer) + self._end)

    def train(self, rounds: Sequence[Sequence[Lesson]], work: Path, stop: threading.Event) -> Path:
        """Returns a folder under `work`, which holds the adapter unless `stop` was set."""
        steps = self._steps(rounds)
        recipe = self._checkpoint.fingerprint, RANK, LEARNING_RATE, steps
        folder = work / hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
        if (folder / "adapter_model.safetensors").exists():
            return folder
        folder.mkdir(parents=True, exist_ok=True)
        placement = self._placement
        kernels = choose_kernels(placement.threads) if placement.precision == "int8" else None
        # Beside the kernels' threads, torch's own would only spin.
        with _torch_threads(1 if kernels else placement.threads):
            student = Student(self._checkpoint, placement.device, kernels)
            _descend(student, steps, folder / "progress.pt", stop)
        if not stop.is_set():
            write_adapter(folder, self._checkpoint, student.export())
            (folder / "progress.pt").unlink(missing_ok=True)
        return folder

    def _steps(self, rounds: Sequence[Sequence[Lesson]]) -> list[list[Sample]]:
        samples: list[Sample] = []
        for done, lessons in enumerate(rounds):
            more = list(map(self.sample, lessons))
            if done >= FEWEST_ROUNDS and sum(map(len, samples + more)) > TOKEN_BUDGET:
                break
            samples += more
        return [samples[at : at + BATCH] for at in range(0, len(samples), BATCH)]


def _descend(
    student: Student, steps: list[list[Sample]], progress: Path, stop: threading.Event
) -> None:
    trained = student.downs + student.ups
    optimizer = torch.optim.AdamW(trained, betas=(0.9, 0.99), weight_decay=0, fused=True)
    first, saved = 0, time.monotonic()
    if progress.exists():
        first, values, moments = torch.load(progress, student.device, weights_only=True)
        for parameter, value in zip(trained, values, strict=True):
            parameter.data.copy_(value)
        optimizer.load_state_dict(moments)
    warmup = math.ceil(len(steps) / 20)
    for step in track(range(first, len(steps)), "Teaching, resumed" if first else "Teaching"):
        if stop.is_set() or time.monotonic() - saved > SAVE_SECONDS:
            torch.save((step, trained, optimizer.state_dict()), progress.with_suffix(".partial"))
            progress.with_suffix(".partial").replace(progress)
            saved = time.monotonic()
            if stop.is_set():
                return
        batch = steps[step]
        is_short = sum(map(len, batch)) <= KEPT_TOKENS
        for part in [batch] if is_short else [[sample] for sample in batch]:
            student.loss(part).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        share = min((step + 1) / warmup, (len(steps) - step) / (len(steps) - warmup + 1))
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * share
        optimizer.step()
        optimizer.zero_grad()


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    torch.set_flush_denormal(True)  # the gradients of well-learnt tokens would slow every product
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
