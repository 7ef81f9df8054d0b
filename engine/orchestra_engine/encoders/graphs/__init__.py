"""ONNX graphs of the default encoders' architectures, without weights.

With these, a checkpoint runs from its publisher's safetensors and needs no torch. They are traced
from transformers by `python -m orchestra_engine.encoders.export NAME...`.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

Purpose: TypeAlias = Literal["embed", "score"]

_NOT_IN_A_GRAPH = re.compile(
    r"^_|dropout|dtype|label|^initializer|_version$|^(vocab_size|gradient_checkpointing|use_cache)$"
)


def graph_file(config: Mapping[str, Any]) -> Path:
    """Returns the path of the bundled graph for a config. The file may not exist.

    Configs that differ only in settings which do not affect the graph share one file.
    """
    shape = {key: value for key, value in config.items() if not _NOT_IN_A_GRAPH.search(key)}
    digest = hashlib.sha256(json.dumps(shape, sort_keys=True).encode()).hexdigest()
    return Path(__file__).with_name(f"{config['model_type']}-{digest[:8]}.onnx.xz")


def purpose(config: Mapping[str, Any]) -> Purpose:
    """Returns which encoder method the checkpoint serves: `score` or `embed`."""
    kinds = config.get("architectures") or ()
    return "score" if any(kind.endswith("ForSequenceClassification") for kind in kinds) else "embed"
