"""Trains a drafter in three stages: generate, train and evaluate. An interrupted run resumes."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import torch

from orchestra_engine.errors import InputError
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.causal.denoiser_file import write_denoiser
from orchestra_engine.local.causal.loading import CAUSAL_TYPES
from orchestra_engine.local.checkpoint import Checkpoint, read_json
from orchestra_engine.local.engine import Engine
from orchestra_engine.local.hardware import choose_device, require_memory, thread_count
from orchestra_engine.local.loading import load_engine
from orchestra_engine.local.options import Options
from orchestra_engine.request import Request
from orchestra_engine.training.drafter.corpus import Corpus
from orchestra_engine.training.drafter.evaluate import Score, evaluate
from orchestra_engine.training.drafter.generate import generate
from orchestra_engine.training.drafter.network import DenoiserNetwork
from orchestra_engine.training.drafter.shards import PROMPTS_PER_SHARD, plan_shards, read_shard
from orchestra_engine.training.drafter.train import plan_steps, train

MIN_PROMPTS = 8


def distill(
    model: str, requests: Sequence[Request], output: Path, work: Path, epochs: float
) -> str:
    """Writes the denoiser to `output`, and its card beside it. Returns the card."""
    config = read_json(model, "config.json", required=True)
    if config.get("model_type") not in CAUSAL_TYPES:
        raise InputError(
            f"{model} is a {config.get('model_type')!r} model. A denoiser is for a causal one: "
            f"{', '.join(CAUSAL_TYPES)}."
        )
    if len(requests) < MIN_PROMPTS:
        raise InputError(f"There are {len(requests)} prompts. Give {MIN_PROMPTS}, or thousands.")
    held_out = min(PROMPTS_PER_SHARD, len(requests) // 4)
    with ExitStack() as stack:
        engine = _open(stack, model, Options(max_draft=0))
        checkpoint = Checkpoint(model, Architecture.from_config(config))
        work /= checkpoint.fingerprint
        plan = plan_shards(work, requests[:-held_out])
        generate(engine, plan)

    require_memory("Training on these answers", sum(path.stat().st_size for path in plan), "cpu")
    answers = [answer for path in plan for answer in read_shard(path)]
    if not any(len(answer.picked) > 1 for answer in answers):
        raise InputError(
            "No answer has two tokens to learn from. Give prompts with longer answers."
        )
    torch.set_num_threads(thread_count(Options()))
    torch.manual_seed(0)
    corpus, device = Corpus(answers, checkpoint), choose_device(Options())
    steps, size = plan_steps(epochs * len(corpus))
    run = hashlib.sha256(repr((steps, size, [path.name for path in plan])).encode()).hexdigest()[
        :16
    ]
    network = DenoiserNetwork(checkpoint.embedding(), corpus)
    seconds = train(network, corpus, steps, size, work / f"training-v3-{run}.pt", device)
    write_denoiser(output, network.export(), checkpoint)

    with ExitStack() as stack:
        engines = {
            "seeds alone": _open(stack, model, Options(denoiser="none")),
            "this denoiser": _open(stack, model, Options(denoiser=str(output))),
        }
        scores = evaluate(engines, requests[-held_out:])
        backend = engines["this denoiser"].backend.description
    card = _CARD.format(
        model=model,
        fingerprint=checkpoint.fingerprint,
        millions=sum(parameter.numel() for parameter in network.parameters()) / 1e6,
        answers=len(answers),
        tokens=len(corpus.tokens),
        steps=steps,
        batch=size,
        minutes=seconds / 60,
        device=device,
        held_out=held_out,
        backend=backend,
        rows="\n".join(_row(name, score) for name, score in scores.items()),
    )
    output.with_suffix(".md").write_text(card, "utf-8")
    return card


def _open(stack: ExitStack, model: str, options: Options) -> Engine:
    engine = load_engine(model, options)
    stack.callback(engine.runner.close)
    return engine


def _row(name: str, score: Score) -> str:
    speed = score.tokens / (score.seconds or math.inf)
    return f"| {name} | {score.tokens_per_pass:.2f} | {speed:.0f} |"


_CARD = """# Denoiser for {model}

| | |
|---|---|
| Backbone's fingerprint | `{fingerprint}` |
| Parameters | {millions:.1f} million |
| Data | {tokens:,} tokens that the backbone wrote, greedily, for {answers:,} prompts |
| Training | {steps:,} steps of {batch} canvases; {minutes:.0f} min on {device} |

Scores on the last {held_out} prompts, which were not trained on; one at a time; {backend}.

| Canvas filled by | Tokens a pass, pinned ones left out | Tokens a second |
|---|--:|--:|
{rows}
"""
