"""Trains a causal model's adapter on requests and answers, and resumes where it was stopped."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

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
from orchestra_engine.request import Request
from orchestra_engine.training.causal.network import (
    KEPT_TOKENS,
    RANK,
    TrainableDecoder,
    TrainingSample,
)
from orchestra_engine.training.optimizer import optimize, torch_threads

TrainingExample: TypeAlias = tuple[Request, str]
"""A request, and the text that should answer it."""

MAX_TOKENS = 4096
BATCH = 4
LEARNING_RATE = 3e-4
TOKEN_BUDGET = 150_000
"""Long examples are trained for fewer rounds, but for at least `FEWEST_ROUNDS`."""
FEWEST_ROUNDS = 2


class AdapterTrainer:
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

    def sample(self, example: TrainingExample) -> TrainingSample:
        """Tokenizes an example with the chat template that is used in serving."""
        request, answer = example
        prompt = encode_conversation(self._chat, request, self.max_tokens)
        return TrainingSample(prompt, self._chat.encode(answer) + self._end)

    def train(
        self, rounds: Sequence[Sequence[TrainingExample]], work: Path, stop: threading.Event
    ) -> Path:
        """Trains an adapter, and returns its folder under `work`.

        If `stop` was set, the folder holds no adapter yet.
        """
        steps = self._steps(rounds)
        recipe = self._checkpoint.fingerprint, RANK, LEARNING_RATE, steps
        folder = work / hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
        if (folder / "adapter_model.safetensors").exists():
            return folder
        folder.mkdir(parents=True, exist_ok=True)
        placement = self._placement
        kernels = choose_kernels(placement.threads) if placement.precision == "int8" else None
        # While the kernels' threads do the work, more torch threads would only busy-wait.
        with torch_threads(1 if kernels else placement.threads):
            network = TrainableDecoder(self._checkpoint, placement.device, kernels)
            groups = [(network.downs + network.ups, LEARNING_RATE)]
            backward = partial(_backward, network, steps)
            optimize(groups, backward, len(steps), folder / "progress.pt", stop, warmup_share=0.05)
        if not stop.is_set():
            write_adapter(folder, self._checkpoint, network.export())
            (folder / "progress.pt").unlink(missing_ok=True)
        return folder

    def _steps(self, rounds: Sequence[Sequence[TrainingExample]]) -> list[list[TrainingSample]]:
        samples: list[TrainingSample] = []
        for done, examples in enumerate(rounds):
            more = list(map(self.sample, examples))
            if done >= FEWEST_ROUNDS and sum(map(len, samples + more)) > TOKEN_BUDGET:
                break
            samples += more
        return [samples[at : at + BATCH] for at in range(0, len(samples), BATCH)]


def _backward(network: TrainableDecoder, steps: list[list[TrainingSample]], step: int) -> None:
    batch = steps[step]
    is_short = sum(map(len, batch)) <= KEPT_TOKENS
    for part in [batch] if is_short else [[sample] for sample in batch]:
        network.loss(part).backward()
