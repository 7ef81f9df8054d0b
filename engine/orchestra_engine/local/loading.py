"""Loads the engine for a model, according to the `model_type` in its config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.local.causal.loading import CAUSAL_TYPES, load_causal
from orchestra_engine.local.checkpoint import read_json
from orchestra_engine.local.diffusion.declarations import DECLARATIONS
from orchestra_engine.local.diffusion.loading import load_declared
from orchestra_engine.local.diffusion_options import DiffusionOptions
from orchestra_engine.local.engine import Engine
from orchestra_engine.local.options import Options

GEMMA_TYPE = "diffusion_gemma"
SUPPORTED_TYPES = (*CAUSAL_TYPES, *DECLARATIONS, GEMMA_TYPE)


def load_engine(model: str, options: Options) -> Engine:
    config = read_json(model, "config.json", required=True)
    try:
        return _load(model, config, options)
    except KeyError as error:
        raise ModelLoadError(f"The config.json of {model} lacks {error}. Add it.") from error


def _load(model: str, config: Mapping[str, Any], options: Options) -> Engine:
    kind = str(config.get("model_type"))
    if kind in CAUSAL_TYPES:
        if given := sorted(
            options.model_dump(exclude_none=True).keys() & DiffusionOptions.model_fields
        ):
            raise InputError(
                f"{given[0]} is an option of diffusion checkpoints, and {model} is a causal model. "
                "Leave it out."
            )
        return load_causal(model, config, options)
    if kind in DECLARATIONS:
        return load_declared(model, config, options)
    # These two import transformers, which takes seconds.
    if kind == GEMMA_TYPE:
        from orchestra_engine.local.diffusion.pretrained.gemma import load_gemma

        return load_gemma(model, options)
    if any(str(name).endswith("ForMaskedLM") for name in config.get("architectures") or ()):
        from orchestra_engine.local.diffusion.pretrained.masked_lm import load_masked_lm

        return load_masked_lm(model, options)
    raise ModelLoadError(
        f"{model} is a {kind!r} model, which is not supported. Choose one of "
        f"{', '.join(SUPPORTED_TYPES)}, or a masked language model."
    )
