"""Small bidirectional networks: embedders, rerankers and entailment models."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec

from orchestra_engine.encoders.encoder import LocalEncoder
from orchestra_engine.protocols import Encoder


def encoders_installed() -> bool:
    return all(find_spec(package) for package in ("torch", "transformers"))


@cache
def load_encoder(name: str) -> Encoder:
    """The process's one encoder of that hub id or folder. Its weights load on its first call."""
    return LocalEncoder(name)
