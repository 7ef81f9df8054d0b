"""Any masked language model, such as RoBERTa, as a diffusion model with full attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoTokenizer

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.hub import require_file
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.diffusion.family import MaskedFamily, set_up
from orchestra_engine.local.diffusion.layout import BlockLayout
from orchestra_engine.local.diffusion.pretrained.network import describe, load_network, loading
from orchestra_engine.local.diffusion.rules import EFFORTS
from orchestra_engine.local.diffusion_options import choose_options
from orchestra_engine.local.engine import Engine
from orchestra_engine.local.options import Options
from orchestra_engine.local.passes import PAGE, Picks, Segment
from orchestra_engine.local.picking import pick

GROUP_ROWS = 4096
"""The most padded positions in one call of the network, to bound memory."""
OFFSET_POSITIONS = 2
"""RoBERTa and its kin number their positions from here."""


def load_masked_lm(model: str, options: Options) -> Engine:
    chosen = choose_options(model, options)
    network = load_network(model, _masked_lm_class, options)
    with loading(model) as source:
        named = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if named.mask_token_id is None or not named.is_fast:
        raise ModelLoadError(f"{model} has no tokenizer.json with a mask. Choose another model.")
    tokenizer = named.backend_tokenizer
    tokenizer.no_truncation()
    tokenizer.no_padding()
    probe = tokenizer.encode("a")
    closing = probe.ids[len(probe.ids) - probe.special_tokens_mask[::-1].index(0) :]
    folder = require_file(model, "config.json").parent
    chat = Chat(model, folder=folder, tokenizer=tokenizer, stop_tokens=closing)
    positions = network.config.max_position_embeddings - OFFSET_POSITIONS
    window = min(named.model_max_length, positions) - len(closing)
    setup = set_up(
        chat,
        BlockLayout(mask=named.mask_token_id, attention="full", block=chosen.block_size or 32),
        vocabulary=network.config.vocab_size,
        window=window,
        banned=named.all_special_ids,
    )
    pages = options.max_batch * -(-window // PAGE)
    return Engine(
        chat,
        MaskedLmBackend(network, closing, named.pad_token_id or 0, pages),
        MaskedFamily(setup, EFFORTS["medium"], chosen),
        window=window,
        vocabulary=network.config.vocab_size,
        parameters=network.num_parameters(),
        options=options,
    )


class MaskedLmBackend:
    """A backend that runs a masked language model, with no KV cache.

    Each segment is a whole text, to which the `closing` tokens are appended. Its pages are unused.
    """

    pass_tokens = GROUP_ROWS
    max_draft = 0
    max_forks = 0

    def __init__(self, network: Any, closing: Sequence[int], padding: int, page_count: int) -> None:
        self._network, self._closing, self._padding = network, closing, padding
        self.description, self.page_count = describe(network), page_count

    @torch.inference_mode()
    def run(self, segments: Sequence[Segment]) -> list[Picks]:
        size = max(GROUP_ROWS // max(len(segment.tokens) for segment in segments), 1)
        groups = (segments[start : start + size] for start in range(0, len(segments), size))
        return [picks for group in groups for picks in self._run_group(group)]

    def _run_group(self, segments: Sequence[Segment]) -> list[Picks]:
        texts = [torch.tensor([*segment.tokens, *self._closing]) for segment in segments]
        tokens = pad_sequence(texts, batch_first=True, padding_value=self._padding)
        real = pad_sequence([torch.ones_like(text) for text in texts], batch_first=True)
        device = self._network.device
        logits = self._network(input_ids=tokens.to(device), attention_mask=real.to(device)).logits
        return [
            pick(segment, own[list(segment.reads)].float().cpu().numpy())
            for segment, own in zip(segments, logits, strict=True)
        ]


def _masked_lm_class(config: Any) -> Any:
    if type(config) not in MODEL_FOR_MASKED_LM_MAPPING:
        raise ValueError(f"it knows no masked language model of the type {config.model_type!r}")
    return MODEL_FOR_MASKED_LM_MAPPING[type(config)]
