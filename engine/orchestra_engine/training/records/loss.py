"""The training loss for open slots. It scores values as `local/records/guesses.py` does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orchestra_engine.local.records.layout import (
    END,
    INSIDE,
    KEY_WIDTH,
    KEYS,
    QUERIES,
    ROLES,
    START,
    Layout,
    SlotValues,
)
from orchestra_engine.local.records.tokens import Tokens

IMPOSSIBLE = -1e6
TAGGING_WEIGHT = 1.0


@dataclass(frozen=True)
class NoisedCanvas:
    layout: Layout
    tokens: Tokens
    settled: Mapping[int, SlotValues]
    wanted: Mapping[int, SlotValues]
    """The right values of the open slots."""

    @property
    def positions(self) -> int:
        return len(self.tokens) + self.layout.positions(self.settled)


class SlotLoss:
    """The negative log-likelihood of the open slots' right values, plus a per-word tagging loss.

    In the shapes below, b counts canvases, s slots, o a slot's options, t positions, and k right
    spans.
    """

    def __init__(self, layout: Layout, device: torch.device) -> None:
        self._layout, self._device, slots = layout, device, layout.slots
        widest = max([1, *(len(slot.options) for slot in slots)])
        columns = np.zeros((len(slots), widest), int)
        for index, slot in enumerate(slots):
            columns[index, : len(slot.options)] = range(layout.logits.stop)[layout.logits][
                layout.options(index)
            ]
        self._option_columns = self._tensor(columns)  # [s, o]; 0 pads
        roles = [layout.role_columns(i) if s.points else [0] * 3 for i, s in enumerate(slots)]
        self._role_columns = self._tensor(roles)
        self._points = self._tensor([slot.points for slot in slots])
        self._many = self._tensor([slot.many for slot in slots])

    def __call__(self, canvases: Sequence[NoisedCanvas], outputs: Tensor) -> Tensor:
        """Returns the loss, summed over the open slots. `outputs` is [b, t, head outputs]."""
        wanted = _Wanted(self._layout, canvases, outputs.shape[1], self._option_columns.shape[1])
        is_open, is_text = self._tensor(wanted.is_open), self._tensor(wanted.is_text)
        may_start, may_end = self._tensor(wanted.may_start), self._tensor(wanted.may_end)
        each = torch.arange(len(canvases), device=self._device)[:, None]
        own = outputs[each, self._tensor(wanted.rows)]  # [b, s, head outputs]
        pooled = (outputs * is_text[..., None]).sum(1) / is_text.sum(1, keepdim=True)
        columns = self._option_columns
        logits = (own + pooled[:, None]).gather(2, columns.expand(len(own), -1, -1))
        logits = logits.masked_fill(columns == 0, IMPOSSIBLE)
        keys = outputs[..., KEYS].unflatten(2, (len(ROLES), KEY_WIDTH))
        queries = own[..., QUERIES].unflatten(2, (len(ROLES), KEY_WIDTH))
        scores = torch.einsum("bsrk,btrk->bsrt", queries, keys)
        scores = scores + outputs.mT[:, self._role_columns]
        is_right = self._tensor(wanted.options)

        inside = scores[:, :, INSIDE].cumsum(2)
        starts = scores[:, :, START] - inside + scores[:, :, INSIDE]
        starts = starts.masked_fill(~may_start[:, None], IMPOSSIBLE)
        ends = scores[:, :, END] + inside
        ends = ends.masked_fill(~(may_end[:, None] & self._points[:, None]), IMPOSSIBLE)
        every = torch.cat([logits, ends + starts.logcumsumexp(2)], 2).logsumexp(2)
        spans = self._tensor(wanted.spans)  # [b, s, k, 2]; padded with position 0, the [CLS]
        right_spans = starts.gather(2, spans[..., 0]) + ends.gather(2, spans[..., 1])
        right = torch.cat([logits.masked_fill(~is_right, IMPOSSIBLE), right_spans], 2).logsumexp(2)
        loss = ((every - right) * (is_open & ~self._many)).sum()

        mistaken = torch.nn.functional.softplus(torch.where(is_right, -logits, logits))
        loss = loss + (mistaken.sum(2) * (is_open & self._many)).sum()

        tags, within = self._tensor(wanted.tags), scores[:, :, INSIDE]
        tag_logits = torch.stack([torch.zeros_like(within), within + scores[:, :, START], within])
        tag_losses = -tag_logits.log_softmax(0).gather(0, tags[None])[0] * may_start[:, None]
        loss = loss + (tag_losses.sum(2) * (is_open & self._many & self._points)).sum()

        # The slots also compete for each word, which teaches every slot from every word.
        span_log_odds = torch.where(self._many[:, None], tag_logits[1:].logsumexp(0), within)
        span_log_odds = span_log_odds.masked_fill(~(is_open & self._points)[..., None], IMPOSSIBLE)
        span_log_odds = torch.cat([torch.zeros_like(span_log_odds[:, :1]), span_log_odds], 1)
        owners = torch.cat([self._tensor(wanted.may_be_free)[:, None], tags > 0], 1)
        contest = span_log_odds.logsumexp(1) - span_log_odds.masked_fill(
            ~owners, IMPOSSIBLE
        ).logsumexp(1)
        return loss + TAGGING_WEIGHT * (contest * may_start).sum()

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, device=self._device)


class _Wanted:
    """A batch's right values as arrays."""

    def __init__(
        self, layout: Layout, canvases: Sequence[NoisedCanvas], length: int, options: int
    ) -> None:
        by_slot, by_token = (len(canvases), len(layout.slots)), (len(canvases), length)
        most = max(len(values) for canvas in canvases for values in canvas.wanted.values())
        self.rows, self.is_open = np.zeros(by_slot, int), np.zeros(by_slot, bool)
        self.options = np.zeros((*by_slot, options), bool)
        self.spans = np.zeros((*by_slot, max(most, 1), 2), int)
        self.tags = np.zeros((*by_slot, length), int)  # outside, beginning or continuing
        self.is_text, self.may_start, self.may_end = np.zeros((3, *by_token), bool)
        self.may_be_free = np.ones(by_token, bool)
        for b, canvas in enumerate(canvases):
            size, shown = len(canvas.tokens), layout.shown(canvas.settled)
            self.rows[b, shown] = range(size, size + len(shown))
            self.is_text[b, :size] = True
            self.may_start[b, :size] = canvas.tokens.may_start
            self.may_end[b, :size] = canvas.tokens.may_end
            for s, values in canvas.wanted.items():
                self.is_open[b, s] = True
                for k, value in enumerate(values):
                    if isinstance(value, int):
                        self.options[b, s, value] = True
                        continue
                    first, last = self.spans[b, s, k] = value
                    self.tags[b, s, first], self.tags[b, s, first + 1 : last + 1] = 1, 2
                    # Of a value that stands in several places, some may be there by chance.
                    if layout.slots[s].many or len(values) == 1:
                        self.may_be_free[b, first : last + 1] = False
