"""DiffusionGemma: transformers' layers, with attention over the scheduler's pages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, DiffusionGemmaForBlockDiffusion, DynamicCache

from orchestra_engine.hub import load_tokenizer
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.checkpoint import read_json
from orchestra_engine.local.diffusion.pretrained.gemma_canvas import (
    CanvasPicks,
    CanvasSegment,
    GemmaFamily,
    Schedule,
)
from orchestra_engine.local.diffusion.pretrained.network import describe, load_network
from orchestra_engine.local.diffusion_options import choose_options
from orchestra_engine.local.engine import Engine
from orchestra_engine.local.hardware import require_memory
from orchestra_engine.local.options import Options
from orchestra_engine.local.passes import PAGE, Picks, Segment
from orchestra_engine.settings import read_settings

CACHE_TOKENS = 32_768
CANVASES_AT_ONCE = 4
"""How many canvases are denoised in one call. The float32 logits of each take 256 MiB."""
EMPTY_THOUGHT = "<|channel>thought\n<channel|>"
"""The text that starts every answer when thinking is off."""
NO_MASKS = {"full_attention": None, "sliding_attention": None}


def load_gemma(model: str, options: Options) -> Engine:
    chosen = choose_options(model, options)
    network = load_network(model, lambda _: DiffusionGemmaForBlockDiffusion, options)
    text, tokenizer = network.config.text_config, load_tokenizer(model)
    thinks = tokenizer.token_to_id("<|channel>") is not None
    generation = read_json(model, "generation_config.json")
    schedule = Schedule.of(generation, chosen, network.config.canvas_length, text.vocab_size)
    tokens = options.cache_tokens or read_settings().cache_tokens or CACHE_TOKENS
    return Engine(
        Chat(model, tokenizer=tokenizer, preamble=EMPTY_THOUGHT * thinks),
        GemmaBackend(network, -(-tokens // PAGE)),
        GemmaFamily(schedule),
        window=text.max_position_embeddings,
        vocabulary=text.vocab_size,
        parameters=network.num_parameters(),
        options=options,
    )


class GemmaBackend:
    """A pass encodes all its segments' tokens in one packed row, then denoises their canvases."""

    pass_tokens = 1024
    max_draft = 0
    max_forks = 0

    def __init__(self, network: Any, page_count: int) -> None:
        self._network, self.description, self.page_count = network, describe(network), page_count
        AttentionInterface.register("orchestra", _attention)
        network.set_attn_implementation({"text_config": "orchestra"})
        attentions = [layer.self_attn for layer in network.model.decoder.layers]
        shapes = [
            (2, a.k_proj.out_features // a.head_dim, page_count * PAGE, a.head_dim)
            for a in attentions
        ]
        size = sum(int(np.prod(shape)) for shape in shapes) * network.dtype.itemsize
        require_memory(f"A cache of {page_count * PAGE:,} tokens", size, str(network.device))
        # For each layer, keys and values. Only slots that were written are ever read.
        self._cache = [torch.empty(s, dtype=network.dtype, device=network.device) for s in shapes]

    @torch.inference_mode()
    def run(self, segments: Sequence[Segment]) -> list[Picks]:
        if encoded := [segment for segment in segments if segment.tokens]:
            self._encode(encoded)
        canvases = [segment for segment in segments if isinstance(segment, CanvasSegment)]
        denoised = (
            picks
            for start in range(0, len(canvases), CANVASES_AT_ONCE)
            for picks in self._denoise(canvases[start : start + CANVASES_AT_ONCE])
        )
        return [
            next(denoised) if isinstance(segment, CanvasSegment) else Picks(tokens=[])
            for segment in segments
        ]

    def _encode(self, segments: Sequence[Segment]) -> None:
        tokens = [token for segment in segments for token in segment.tokens]
        positions = [at for s in segments for at in range(s.start, s.start + len(s.tokens))]
        self._network.model.encoder.language_model(
            input_ids=self._integers([tokens]),
            position_ids=self._integers([positions]),
            attention_mask=NO_MASKS,
            attend=partial(self._attend_causally, segments, [*map(self._slots, segments)]),
        )

    def _denoise(self, segments: Sequence[CanvasSegment]) -> list[CanvasPicks]:
        starts = self._integers([[s.start + len(s.tokens)] for s in segments])
        canvases = self._integers([segment.canvas for segment in segments])
        known = [s.conditioning for s in segments if s.conditioning is not None]
        conditioning = [
            known[0] if s.conditioning is None else s.conditioning for s in segments if known
        ]
        # The decoder prepends a cache's keys to its own; ours come in through `attend`.
        nothing = DynamicCache()
        for layer, stored in enumerate(self._cache):
            nothing.update(*stored[:, None, :, :0].expand(-1, len(segments), -1, -1, -1), layer)
        logits = self._network(
            decoder_input_ids=canvases,
            decoder_position_ids=starts + torch.arange(canvases.shape[1], device=starts.device),
            decoder_attention_mask=NO_MASKS,
            cache=nothing,
            self_conditioning_logits=torch.stack(conditioning) if known else None,
            self_conditioning_mask=self._integers([s.conditioning is not None for s in segments]),
            attend=partial(self._attend_to_all, [*map(self._slots, segments)]),
        ).logits
        return [self._pick(segment, own) for segment, own in zip(segments, logits, strict=True)]

    def _attend_causally(
        self, segments: Sequence[Segment], slots: Sequence[Tensor], module: Any, *heads: Tensor
    ) -> Tensor:
        cache, mixed = self._cache[module.layer_idx], []
        parts = (part[0].split([len(s.tokens) for s in segments], dim=1) for part in heads)
        for segment, own, queries, keys, values in zip(segments, slots, *parts, strict=True):
            cache[:, :, own[segment.start :]] = torch.stack([keys, values])
            reach = module.sliding_window or len(own)
            seen = torch.arange(max(segment.start + 1 - reach, 0), len(own), device=own.device)
            back = seen[-len(segment.tokens) :, None] - seen
            mixed.append(
                _compute_attention(queries, cache[:, :, own[seen]], (back >= 0) & (back < reach))
            )
        return torch.cat(mixed)[None]

    def _attend_to_all(self, slots: Sequence[Tensor], module: Any, *heads: Tensor) -> Tensor:
        """Computes attention for canvases, each of which attends to all of itself.

        A canvas also attends to as much of the cached text as its first position would.
        """
        cache, mixed = self._cache[module.layer_idx], []
        for own, queries, keys, values in zip(slots, *heads, strict=True):
            seen = own[1 - module.sliding_window :] if module.sliding_window else own
            both = torch.cat([cache[:, :, seen], torch.stack([keys, values])], dim=2)
            mixed.append(_compute_attention(queries, both, None))
        return torch.stack(mixed)

    def _pick(self, segment: CanvasSegment, logits: Tensor) -> CanvasPicks:
        scaled = logits / segment.temperature
        read = scaled[list(segment.reads)]
        for row, allowed in zip(read, segment.allowed, strict=False):
            assert allowed is not None
            bits = np.unpackbits(allowed, count=len(row), bitorder="little")
            row.masked_fill_(torch.from_numpy(bits == 0).to(row.device), -torch.inf)
        probabilities = read.softmax(dim=1)
        totals = probabilities.cumsum(dim=1)
        targets = totals.new_tensor(segment.draws)[:, None] * totals[:, -1:]
        tokens = torch.searchsorted(totals, targets).clamp(max=probabilities.shape[1] - 1)
        labelled = segment.labels is not None
        return CanvasPicks(
            tokens=tokens[:, 0].tolist(),
            likeliest=read.argmax(dim=1).tolist(),
            confidence=probabilities.gather(1, tokens)[:, 0].cpu().numpy(),
            entropy=torch.special.entr(probabilities).sum(dim=1).cpu().numpy(),
            logits=logits[list(segment.reads)][:, segment.labels].cpu().numpy()
            if labelled
            else None,
            conditioning=None if labelled else scaled.to(self._network.dtype),
        )

    def _slots(self, segment: Segment) -> Tensor:
        """Returns the cache index of each position, up to the segment's last."""
        positions = torch.arange(segment.start + len(segment.tokens), device=self._network.device)
        return self._integers(segment.pages)[positions // PAGE] * PAGE + positions % PAGE

    def _integers(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._network.device)


def _attention(
    module: Any, *heads: Tensor, attend: Callable[..., Tensor], **_: Any
) -> tuple[Tensor, None]:
    """Forwards transformers' attention call to `attend`.

    `heads` are the queries, keys and values, each [batch, heads, positions, head_dim], and then an
    unused mask.
    """
    return attend(module, *heads[:3]), None


def _compute_attention(queries: Tensor, keys_and_values: Tensor, mask: Tensor | None) -> Tensor:
    """Computes attention, from [heads, positions, head_dim] to [positions, heads, head_dim]."""
    keys, values = keys_and_values.chunk(2)
    mixed = scaled_dot_product_attention(
        queries[None], keys, values, attn_mask=mask, scale=1.0, enable_gqa=True
    )
    return mixed[0].transpose(0, 1)
