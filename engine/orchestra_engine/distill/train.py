"""Masked-diffusion training: cross-entropy on the masked slots, nearer slots weighted more."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np
import torch

from orchestra_engine.distill.corpus import Batch, Corpus
from orchestra_engine.distill.network import Network
from orchestra_engine.progress import track

BATCH = 128
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 0.2
SAVE_EVERY = 500


def train(network: Network, corpus: Corpus, steps: int, progress: Path, device: str) -> float:
    """Resumes from the file `progress`. Returns the seconds spent, earlier runs included."""
    quick = _quick_in_bfloat16(device)
    network.to(device).train()
    network.table = network.table.bfloat16() if quick else network.table
    torch.set_flush_denormal(True)  # the chances of unlikely tokens would slow every product
    trained = [(name, p) for name, p in network.named_parameters() if p.requires_grad]
    matrices = [p for name, p in trained if name.endswith(".weight")]
    others = [p for name, p in trained if not name.endswith(".weight")]
    optimizer = torch.optim.AdamW(
        [{"params": matrices, "weight_decay": WEIGHT_DECAY}, {"params": others, "weight_decay": 0}],
        betas=(0.9, 0.98),
        fused=True,
    )
    first, spent = 0, 0.0
    if progress.exists():
        weights, moments, first, spent = torch.load(progress, map_location=device)
        network.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    began = time.perf_counter() - spent
    for step in track(range(first, steps), "Training"):
        torch.manual_seed(step)
        batch = corpus.sample(BATCH, np.random.default_rng(step))
        batch = Batch(**{name: tensor.to(device) for name, tensor in vars(batch).items()})
        rate = LEARNING_RATE * min((step + 1) / 100, 1, (steps - step) / (0.7 * steps))
        for group, factor in zip(optimizer.param_groups, (1, 4), strict=True):
            group["lr"] = rate * factor
        with torch.autocast(torch.device(device).type, torch.bfloat16, quick):
            logits = network(batch)
        loss = -(logits.log_softmax(2).gather(2, batch.targets) * batch.weights).sum() / BATCH
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0, foreach=True)
        optimizer.step()
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps:
            spent = time.perf_counter() - began
            partial = progress.with_suffix(".partial")
            torch.save((network.state_dict(), optimizer.state_dict(), step + 1, spent), partial)
            partial.replace(progress)
    torch.set_flush_denormal(False)
    network.table = network.table.float()
    network.eval()
    return spent


def _quick_in_bfloat16(device: str) -> bool:
    return device.startswith("cuda") or (device == "cpu" and torch.cpu._is_avx512_bf16_supported())
