"""An encoder's weights and tokenizer, and one pass over a batch."""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Encoding

from orchestra_engine.encoders.bert import Bert, is_bert_embedder
from orchestra_engine.encoders.deberta import DebertaClassifier, is_deberta_classifier
from orchestra_engine.encoders.linear import ROW_STEP, pack_linear_layers
from orchestra_engine.encoders.modernbert import ModernBert, is_plain_modernbert
from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.hub import find_file, load_tokenizer, require_file
from orchestra_engine.settings import read_settings

MAX_TOKENS = 512
MAX_CHARACTERS = 16 * MAX_TOKENS
"""Text past this would be cut after tokenizing anyway."""
POOLING_FILE = "1_Pooling/config.json"
OPTIONAL_FILES = ("sentence_bert_config.json", "config_sentence_transformers.json")

# While it loads a model, transformers changes process-wide state, such as torch's default dtype.
_LOADING = threading.Lock()


class Network:
    """An embedder in the sentence-transformers layout, or a classifier of text pairs."""

    def __init__(self, name: str) -> None:
        settings = read_settings()
        self._threads = settings.threads
        self._device = _choose_device(settings.device)
        self.batch_tokens = 1024 if self._device.type == "cpu" else 16384

        model, config = _load_model(name)
        self._model = model.to(self._device, _choose_dtype(self._device)).eval()
        if self._device.type == "cpu":
            pack_linear_layers(self._model)
        self.width: int = config.get("hidden_size", 0)
        names = config["id2label"] if _scores_pairs(config) else {}
        self.labels: list[str] = [names[index].lower() for index in sorted(names)]
        self._pad_id: int = config.get("pad_token_id") or 0
        self._has_segments = bool(self.labels) and config.get("type_vocab_size", 0) > 1

        self._pools_first = False
        self.prefixes = {"query": "", "passage": ""}
        limit = min(MAX_TOKENS, config.get("max_position_embeddings", MAX_TOKENS))
        if not self.labels:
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
        """Each input is one text or a pair. Of a pair that is too long, the longer text is cut."""
        encodings = []
        for texts in inputs:
            # A lone surrogate is valid in JSON and in Python, but not to the tokenizer.
            first, *rest = (t[:MAX_CHARACTERS].encode(errors="replace").decode() for t in texts)
            encodings.append(self._tokenizer.encode(first, rest[0] if rest else None))
        return encodings

    @torch.inference_mode()
    def run(self, batch: list[Encoding]) -> list[NDArray[np.float32]]:
        """For each input, its labels' logits or its unit vector."""
        if self._threads and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)  # OpenMP keeps the count for each thread
        inputs = {
            "input_ids": self._pad([encoding.ids for encoding in batch], self._pad_id),
            "attention_mask": self._pad([encoding.attention_mask for encoding in batch], 0),
        }
        if self._has_segments:
            inputs["token_type_ids"] = self._pad([encoding.type_ids for encoding in batch], 0)
        output = self._model(**inputs)[0].float()  # logits, or [batch, tokens, width]
        if self.labels:
            return list(output.cpu().numpy())
        if self._pools_first:
            pooled = output[:, 0]
        else:
            pooled = (output * inputs["attention_mask"][..., None]).sum(dim=1)
        return list(torch.nn.functional.normalize(pooled, dim=-1).cpu().numpy())

    def _pad(self, rows: list[list[int]], filler: int) -> torch.Tensor:
        length = math.ceil(max(map(len, rows)) / ROW_STEP) * ROW_STEP
        padded = [row + [filler] * (length - len(row)) for row in rows]
        return torch.tensor(padded, device=self._device)


def _load_model(name: str) -> tuple[torch.nn.Module, dict[str, Any]]:
    config_file = require_file(name, "config.json")
    weights = require_file(name, "model.safetensors")
    try:
        config = json.loads(config_file.read_bytes())
        with _LOADING:
            if is_bert_embedder(config):
                return Bert(config, weights), config
            if is_deberta_classifier(config):
                return DebertaClassifier(config, weights), config
            if is_plain_modernbert(config):
                return ModernBert(config, weights), config
            import transformers  # it takes seconds, so the default encoders do without it

            transformers.logging.disable_progress_bar()
            loader = transformers.AutoModel
            if _scores_pairs(config):
                loader = transformers.AutoModelForSequenceClassification
            model = loader.from_pretrained(config_file.parent, trust_remote_code=False)
            return model, model.config.to_dict()
    except Exception as error:  # transformers and safetensors raise many kinds
        cause = str(error).strip().partition("\n")[0]
        raise ModelLoadError(
            f"The encoder {name!r} cannot be read ({cause}). Download it again, or choose another."
        ) from error


def _scores_pairs(config: dict[str, Any]) -> bool:
    kinds = config.get("architectures") or ()
    return any(kind.endswith("ForSequenceClassification") for kind in kinds)


def _read_embedder_settings(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """How to pool, and what the optional files say of prompts and length."""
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


def _choose_device(setting: str) -> torch.device:
    if setting == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=setting).device
    except (RuntimeError, AssertionError) as error:  # a CPU-only build asserts on "cuda"
        raise InputError(
            f"ORCHESTRA_DEVICE is {setting!r}, which torch cannot use here. Give auto or cpu."
        ) from error


def _choose_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
