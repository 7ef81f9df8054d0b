"""A simple, slow backend. Tests use it as the reference, and it runs on any device of torch's."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.passes import PAGE, Picks, Segment
from orchestra_engine.local.picking import pick
from orchestra_engine.local.pytorch.decoder import Decoder

LOGIT_ROWS = 128  # computed at a time, to bound memory


class EagerBackend:
    pass_tokens = 256
    max_draft = 15
    max_forks = 0

    def __init__(
        self, checkpoint: Checkpoint, page_count: int, device: str, precision: str
    ) -> None:
        a, dtype = checkpoint.architecture, getattr(torch, precision)
        self.description, self.page_count = f"{device}, {precision}, plain torch", page_count
        self._decoder = Decoder(checkpoint, torch.device(device), dtype)
        # Only slots that were written are ever read.
        shape = (a.layers, 2, page_count * PAGE, a.kv_heads, a.head_dim)
        self._cache = torch.empty(shape, device=device, dtype=dtype)

    @torch.inference_mode()
    def run(self, segments: Sequence[Segment]) -> list[Picks]:
        tokens: list[int] = []
        positions: list[int] = []
        reads: list[int] = []
        slots, masks, adapted = [], [], []
        for segment in segments:
            end = segment.start + len(segment.tokens)
            reads += [len(tokens) + read for read in segment.reads]
            if segment.adapter:
                rows = slice(len(tokens), len(tokens) + len(segment.tokens))
                adapted.append((rows, segment.adapter))
            tokens += segment.tokens
            positions += range(segment.start, end)
            seen = self._integers(range(max(end, *segment.visible_counts())))
            slots.append(self._integers(segment.pages)[seen // PAGE] * PAGE + seen % PAGE)
            masks.append(seen < self._integers(segment.visible_counts())[:, None])
        lengths = [len(segment.tokens) for segment in segments]
        written = torch.cat(
            [own[s.start : s.start + len(s.tokens)] for own, s in zip(slots, segments, strict=True)]
        )

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache = self._cache[layer]
            cache[:, written] = torch.stack([keys, values])
            mixed = []
            for asking, own, mask in zip(queries.split(lengths), slots, masks, strict=True):
                q, k, v = (part.transpose(0, 1)[None] for part in (asking, *cache[:, own]))
                out = scaled_dot_product_attention(q, k, v, attn_mask=mask, enable_gqa=True)
                mixed.append(out[0].transpose(0, 1))
            return torch.cat(mixed)

        states = self._decoder.forward(
            self._integers(tokens),
            self._integers(positions),
            self._integers(reads),
            attend,
            adapted,
        )
        return self._pick(segments, states)

    def _pick(self, segments: Sequence[Segment], states: Tensor) -> list[Picks]:
        on_host = states.float().cpu().numpy()
        picks, logits, first, row = [], on_host[:0, 0], 0, 0
        for segment in segments:
            end = row + len(segment.reads)
            if end > first + len(logits):
                first, rows = row, states[row : max(end, row + LOGIT_ROWS)]
                logits = self._decoder.logits(rows).cpu().numpy()
            picks.append(pick(segment, logits[row - first : end - first], on_host[row:end]))
            row = end
        return picks

    def _integers(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._decoder.device)
