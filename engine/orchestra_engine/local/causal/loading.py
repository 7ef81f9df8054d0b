"""Loads a causal backbone, with its denoiser if it has one."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestra_engine.local.adapter_file import Adapters
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.causal import costs
from orchestra_engine.local.causal.denoiser import Denoiser
from orchestra_engine.local.causal.denoiser_file import find_denoiser, read_denoiser
from orchestra_engine.local.causal.family import CausalFamily
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.engine import Engine
from orchestra_engine.local.hardware import make_backend, place, warn_once
from orchestra_engine.local.native.kernels import choose_kernels
from orchestra_engine.local.options import Options

CAUSAL_TYPES = ("granite", "granitemoehybrid", "llama", "mistral", "qwen2", "qwen3", "smollm3")


def load_causal(model: str, config: Mapping[str, Any], options: Options) -> Engine:
    architecture = Architecture.from_config(config)
    placement = place(model, architecture, options)
    chat, checkpoint = Chat(model), Checkpoint(model, architecture)
    denoiser = _load_denoiser(checkpoint, options, placement.threads)
    backend = make_backend(checkpoint, placement)
    max_draft = backend.max_draft if options.max_draft is None else options.max_draft
    family = CausalFamily(
        denoiser, costs.measure(backend, architecture.window), max_draft, backend.max_forks
    )
    return Engine(
        chat,
        backend,
        family,
        window=architecture.window,
        vocabulary=architecture.vocabulary,
        parameters=architecture.parameters,
        options=options,
        adapters=Adapters(checkpoint),
    )


def _load_denoiser(checkpoint: Checkpoint, options: Options, threads: int) -> Denoiser | None:
    if options.denoiser == "none" or options.max_draft == 0:
        return None
    path = find_denoiser(checkpoint) if options.denoiser == "auto" else Path(options.denoiser)
    if path is None:
        warn_once(
            f"{checkpoint.model} has no trained denoiser, so its canvases are filled by copying "
            "alone. `orchestra distill` trains one."
        )
        return None
    kernels = choose_kernels(threads)
    return Denoiser(read_denoiser(path, checkpoint), checkpoint.embedding(), kernels)
