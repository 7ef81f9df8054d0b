"""The family of every model whose noise is a mask token."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.local.canvas import Canvas, Task
from orchestra_engine.local.causal.acceptance import AcceptanceRates
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.diffusion.layout import BlockLayout
from orchestra_engine.local.diffusion.masked import MaskedCanvas, MaskedRead, MaskedSetup
from orchestra_engine.local.diffusion.middle import MiddleCanvas
from orchestra_engine.local.diffusion.rules import EFFORTS, Rule
from orchestra_engine.local.diffusion.verifying import VerifyingCanvas
from orchestra_engine.local.diffusion_options import DiffusionOptions
from orchestra_engine.local.passes import Bitmask

ATTENTION = {
    "blocks": "block diffusion",
    "prefix": "block diffusion after a causal prefix",
    "full": "masked diffusion with full attention",
}


class MaskedFamily:
    left_to_right = False

    def __init__(self, setup: MaskedSetup, rule: Rule, options: DiffusionOptions) -> None:
        self._setup, self._rule = setup, rule.overridden(options)
        self._fit_gap = options.fit_gap is not False
        self.fills_middle = setup.layout.attention == "full"
        self.description = f"{ATTENTION[setup.layout.attention]}, blocks of {setup.layout.block}"

    def start(self, task: Task) -> Canvas:
        rule = EFFORTS[task.effort] if task.effort else self._rule
        if not task.prompt and self._setup.layout.shifted:
            # The first token is read from the position before it: the end of another document.
            task = replace(task, prompt=[min(task.stop_tokens)])
        if task.suffix:
            return MiddleCanvas(task, self._setup, rule, fit=self._fit_gap)
        return MaskedCanvas(task, self._setup, rule)

    def ask(self, prompt: Sequence[int], labels: Sequence[int]) -> Canvas:
        return MaskedRead(prompt, labels, self._setup)

    def draft(self, canvases: Sequence[Canvas], other_rows: int) -> None:
        """Does nothing, since a diffusion model needs no separate drafter."""


class VerifyingFamily(MaskedFamily):
    def __init__(self, setup: MaskedSetup, rule: Rule, options: DiffusionOptions) -> None:
        super().__init__(setup, rule, options)
        self.description = f"self-verified drafts, blocks of {setup.layout.block}"
        self._acceptance = AcceptanceRates()

    def start(self, task: Task) -> Canvas:
        return VerifyingCanvas(task, self._setup, self._acceptance)


def set_up(
    chat: Chat, layout: BlockLayout, *, vocabulary: int, window: int, banned: Collection[int] = ()
) -> MaskedSetup:
    if not 0 <= layout.mask < vocabulary:
        raise ModelLoadError(
            f"The mask token of {chat.model} is {layout.mask} and it has {vocabulary:,} tokens. "
            "Set mask_token_id in its config.json."
        )
    if not isinstance(layout.block, int) or layout.block < 1:
        raise ModelLoadError(
            f"The block size of {chat.model} is {layout.block!r}. Set ORCHESTRA_BLOCK_SIZE to the "
            "one that it was trained with."
        )
    # Embeddings are often padded with rows that the tokenizer has no text for.
    named = min(chat.tokenizer.get_vocab_size(), vocabulary)
    never = {layout.mask, *banned, *range(named, vocabulary)}
    return MaskedSetup(
        layout=layout,
        window=window,
        writable=_all_but(never - chat.stop_tokens, vocabulary),
        writable_in_gap=_all_but(never | chat.stop_tokens, vocabulary),
    )


def _all_but(tokens: Collection[int], vocabulary: int) -> Bitmask:
    every = np.arange(-(-vocabulary // 32) * 32)  # whole words, like a grammar's bitmask
    return np.packbits((every < vocabulary) & ~np.isin(every, list(tokens)), bitorder="little")
