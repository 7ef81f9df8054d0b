"""From a model's name to its engine."""

from __future__ import annotations

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.local.causal.loading import CAUSAL_TYPES, load_causal
from orchestra_engine.local.checkpoint import read_json
from orchestra_engine.local.engine import Engine
from orchestra_engine.local.options import Options


def load_engine(model: str, options: Options) -> Engine:
    config = read_json(model, "config.json", required=True)
    kind = config.get("model_type")
    if kind not in CAUSAL_TYPES:
        raise ModelLoadError(
            f"{model} is a {kind!r} model, which is not supported. Choose one of "
            f"{', '.join(CAUSAL_TYPES)}."
        )
    try:
        return load_causal(model, config, options)
    except KeyError as error:
        raise ModelLoadError(f"The config.json of {model} lacks {error}. Add it.") from error
