"""Small bidirectional networks on ONNX Runtime: embedders, rerankers and entailment models."""

from __future__ import annotations

import os
from functools import cache

from orchestra_engine.encoders.encoder import LocalEncoder
from orchestra_engine.protocols import Encoder

# ONNX Runtime reports its use to its maker, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@cache
def load_encoder(name: str) -> Encoder:
    """Returns the process's shared encoder for a hub id or folder.

    Its weights load on its first call.
    """
    return LocalEncoder(name)
