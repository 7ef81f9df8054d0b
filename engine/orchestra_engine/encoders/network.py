"""An encoder's weights and tokenizer, and one pass over a batch."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from orchestra_engine.encoders.graphs import purpose
from orchestra_engine.encoders.session import open_session
from orchestra_engine.errors import ModelLoadError, OrchestraError
from orchestra_engine.hub import find_file, load_tokenizer, require_file

MAX_TOKENS = 512
MAX_CHARACTERS = 16 * MAX_TOKENS
"""Text past this would be cut after tokenizing anyway."""
POOLING_FILE = "1_Pooling/config.json"
OPTIONAL_FILES = ("sentence_bert_config.json", "config_sentence_transformers.json")


class Network:
    """A loaded embedder in the sentence-transformers layout, or a classifier of text pairs."""

    def __init__(self, name: str) -> None:
        config_file = require_file(name, "config.json")
        weights = require_file(name, "model.safetensors")
        try:
            config = json.loads(config_file.read_bytes())
            self._session = open_session(config, weights)
        except OrchestraError:
            raise
        except ModuleNotFoundError as error:
            raise ModelLoadError(
                f"The encoder {name!r} must be exported to ONNX once, which needs {error.name}. "
                "Install it with `pip install 'orchestra-dllm[local]'`."
            ) from error
        except Exception as error:  # ONNX Runtime, transformers and safetensors raise many kinds
            cause = str(error).strip().partition("\n")[0][:200]
            raise ModelLoadError(
                f"The encoder {name!r} cannot be read ({cause}). "
                "Download it again, or choose another."
            ) from error
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._pad_id: int = config.get("pad_token_id") or 0
        self.purpose = purpose(config)
        self.labels: list[str] = []
        if self.purpose == "score":
            names = config.get("id2label") or {"0": "label_0", "1": "label_1"}
            self.labels = [names[index].lower() for index in sorted(names, key=int)]

        self._pools_first = False
        self.prefixes = {"query": "", "passage": ""}
        limit = min(MAX_TOKENS, config.get("max_position_embeddings", MAX_TOKENS))
        if self.purpose == "embed":
            pooling, extras = _read_embedder_settings(name)
            self._pools_first = bool(
                pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
            )
            prompts = extras.get("prompts") or {}
            self.prefixes = {
                "query": prompts.get("query", ""),
                "passage": prompts.get("passage") or prompts.get("document", ""),
            }
            limit = min(limit, extras.get("max_seq_length") or limit)
        self._tokenizer = load_tokenizer(name)
        self._tokenizer.enable_truncation(limit)

    def tokenize(self, inputs: Sequence[tuple[str, ...]]) -> list[Encoding]:
        """Tokenizes single texts or pairs. In a pair that is too long, the longer text is cut."""
        encodings = []
        for texts in inputs:
            # A lone surrogate is valid in JSON and in Python, but not to the tokenizer.
            first, *rest = (t[:MAX_CHARACTERS].encode(errors="replace").decode() for t in texts)
            encodings.append(self._tokenizer.encode(first, rest[0] if rest else None))
        return encodings

    def run(self, batch: list[Encoding]) -> list[NDArray[np.float32]]:
        """Returns each input's unit-length embedding, or the logits of its labels."""
        given = {
            "input_ids": _pad([encoding.ids for encoding in batch], self._pad_id),
            "attention_mask": _pad([encoding.attention_mask for encoding in batch], 0),
            "token_type_ids": _pad([encoding.type_ids for encoding in batch], 0),
        }
        [output] = self._session.run(None, {name: given[name] for name in self._inputs})
        if self.purpose != "embed":
            return list(output)
        if self._pools_first:  # `output` is [batch, tokens, width]
            pooled = output[:, 0]
        else:
            pooled = output.sum(axis=1, where=given["attention_mask"][..., None] > 0)
        return list(pooled / np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-12))


def _pad(rows: list[list[int]], filler: int) -> NDArray[np.int64]:
    length = max(1, *map(len, rows))
    return np.array([row + [filler] * (length - len(row)) for row in rows], np.int64)


def _read_embedder_settings(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the pooling config, and the optional files' settings (prompts and length limit)."""
    folder = require_file(name, "config.json").parent
    if not (folder / POOLING_FILE).is_file():
        # Asked for on the first download only: a mirror's "no such file" is never cached.
        for filename in OPTIONAL_FILES:
            with suppress(ModelLoadError):
                find_file(name, filename)
    extras: dict[str, Any] = {}
    for filename in OPTIONAL_FILES:
        if (folder / filename).is_file():
            extras |= json.loads((folder / filename).read_bytes())
    return json.loads(require_file(name, POOLING_FILE).read_bytes()), extras
