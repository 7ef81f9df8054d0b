"""The vectors that represent a task: from its words, from one embedder, or from two."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from orchestra_agents.retrieval.store import Vectors
from orchestra_agents.router.classifier import unit
from orchestra_agents.text.words import terms

SECOND_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"
WORD_BUCKETS = 2048


def word_vectors(texts: Sequence[str]) -> Vectors:
    """Hashes each text's terms and their character 4-grams into a unit row, with no encoder."""
    vectors = np.zeros((len(texts), WORD_BUCKETS), np.float32)
    for row, text in zip(vectors, texts, strict=True):
        for term in set(terms(text)):
            pieces = [f"<{term}>"[start : start + 4] for start in range(len(term) - 1)]
            for piece in (term, *pieces):
                code = zlib.crc32(piece.encode(errors="replace"))
                weight = 1 if piece is term else len(pieces) ** -0.5
                row[code % WORD_BUCKETS] += weight if code >> 31 else -weight
    return unit(vectors)


def joined(first: Vectors, second: Vectors) -> Vectors:
    """Concatenates two embedders' vectors, so that a cosine is the mean of their two cosines."""
    return unit(np.concatenate([first, second], axis=-1))
