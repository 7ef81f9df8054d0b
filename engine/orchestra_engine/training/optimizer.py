"""Gradient descent with checkpoints, so that a resumed training ends with the same weights."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from orchestra_engine.progress import track

SAVE_SECONDS = 30


def optimize(
    groups: Sequence[tuple[list[Tensor], float]],
    backward: Callable[[int], None],
    steps: int,
    progress: Path,
    stop: threading.Event,
    *,
    warmup_share: float,
) -> None:
    """Runs AdamW with linear warm-up and decay, for `steps` steps or until `stop` is set.

    `groups` pairs parameters with their learning rate, and `backward` computes a step's gradients.
    It saves checkpoints to the file `progress`, and resumes from it.
    """
    trained = [parameter for parameters, _ in groups for parameter in parameters]
    optimizer = torch.optim.AdamW(
        [{"params": parameters} for parameters, _ in groups],
        betas=(0.9, 0.99),
        weight_decay=0,
        fused=True,
    )
    first, saved = 0, time.monotonic()
    if progress.exists():
        first, values, moments = torch.load(progress, trained[0].device, weights_only=True)
        for parameter, value in zip(trained, values, strict=True):
            parameter.data.copy_(value)
        optimizer.load_state_dict(moments)
    warmup = math.ceil(steps * warmup_share)
    for step in track(range(first, steps), "Teaching, resumed" if first else "Teaching"):
        if stop.is_set() or time.monotonic() - saved > SAVE_SECONDS:
            torch.save((step, trained, optimizer.state_dict()), progress.with_suffix(".partial"))
            progress.with_suffix(".partial").replace(progress)
            saved = time.monotonic()
            if stop.is_set():
                return
        backward(step)
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        share = min((step + 1) / warmup, (steps - step) / (steps - warmup + 1))
        for group, (_, rate) in zip(optimizer.param_groups, groups, strict=True):
            group["lr"] = rate * share
        optimizer.step()
        optimizer.zero_grad()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    torch.set_flush_denormal(True)  # the gradients of well-learnt tokens would slow every product
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
