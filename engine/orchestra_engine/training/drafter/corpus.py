"""Recorded answers as training canvases.

A canvas may start at any token that the backbone picked.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestra_engine.local.causal.candidates import NEVER, recency
from orchestra_engine.local.causal.denoiser import MAX_DISTANCE, NOISE, SLOTS, CopyFeatures
from orchestra_engine.local.causal.pointer import CONTEXT
from orchestra_engine.local.causal.seeds import NgramIndex
from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.progress import track
from orchestra_engine.training.drafter.shards import RecordedAnswer

SHORTLIST = 4096
EXTRAS = 128
TARGETS = 6
"""How many tokens a soft target has: the one that was picked, and the next likeliest."""
SOFT_TARGET_SHARE = 0.7
"""The temperature of the backbone's distribution, and also its share of the soft target."""
SLOT_WEIGHTS = np.array([1.0, 0.7, 0.5, 0.35], np.float32)

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Batch:
    """A batch of training canvases.

    Columns index the shortlist, then a canvas's extra candidate tokens, then "none of these".
    """

    states: Tensor  # [canvases, taps * hidden]
    distances: Tensor
    recent: Tensor  # [canvases, RECENT]
    kinds: Tensor  # [canvases, SEEDS + 1]
    given: Tensor  # [canvases, SEEDS + 1, SLOTS]: the seeds, then the settled tokens
    seed_columns: Tensor  # [canvases, SEEDS, SLOTS]; -1 for none
    trail_columns: Tensor  # [canvases, TRAIL]; likewise
    context_columns: Tensor  # [canvases, CONTEXT]; likewise
    extras: Tensor  # [canvases, EXTRAS]; NOISE where there is none yet
    recency: Tensor  # [canvases, spans, columns]
    targets: Tensor  # [canvases, SLOTS, TARGETS], as columns
    weights: Tensor  # likewise; zero at settled and pinned slots

    def split(self, size: int, device: str) -> Iterator[Batch]:
        parts = (tensor.to(device).split(size) for tensor in vars(self).values())
        return (Batch(*tensors) for tensors in zip(*parts, strict=True))


class Corpus:
    def __init__(self, answers: Sequence[RecordedAnswer], checkpoint: Checkpoint) -> None:
        self._answers, vocabulary = answers, checkpoint.architecture.vocabulary
        picks = [answer.tokens[answer.picked] for answer in answers]
        # Counts the answers that use each token, so that one answer stuck in a loop counts once.
        self.counts = np.bincount(
            np.concatenate([np.unique(p) for p in picks]), minlength=vocabulary
        )
        self.shortlist = np.argsort(-self.counts, kind="stable")[:SHORTLIST]
        self._none = len(self.shortlist) + EXTRAS
        self._listed = np.full(vocabulary + 1, self._none, np.int16)
        self._listed[self.shortlist] = np.arange(len(self.shortlist))
        # From here on, one row for each pick.
        self.tokens = np.concatenate(picks)
        self._owner = np.repeat(np.arange(len(answers)), [len(p) for p in picks])
        self._rank = np.concatenate([np.arange(len(p)) for p in picks])
        self._position = np.concatenate([answer.picked for answer in answers])
        # The first pick has no states before it.
        self._starts = np.random.default_rng(0).permutation(np.flatnonzero(self._rank > 0))
        alternatives, self._weights = _soft_targets(answers, self.tokens, self.counts, checkpoint)
        first = np.flatnonzero(self._rank == 0)
        prepared = [
            self._prepare(answer, alternatives[start : start + len(answer.picked)])
            for answer, start in zip(track(answers, "Seeding"), first, strict=True)
        ]
        self._columns, self._extras, *rows = zip(*prepared, strict=True)
        self._recent, self._kinds, self._seeds, self._seed_columns, self._trails, self._targets = (
            map(np.concatenate, rows)
        )

    def __len__(self) -> int:
        return len(self._starts)

    def state_statistics(self) -> tuple[Array, Array]:
        some = self._answers[:: max(len(self._answers) // 300, 1)]
        states = np.concatenate(
            [a.states.reshape(len(a.states), -1) for a in some], dtype=np.float32
        )
        return states.mean(axis=0), states.std(axis=0) + 1e-2

    def batch(self, step: int, size: int) -> Batch:
        """Returns the batch for a training step.

        Successive steps cycle through the canvases in one shuffled order, and mask them afresh.
        """
        rng = np.random.default_rng(step)
        rows = self._starts.take(range(step * size, (step + 1) * size), mode="wrap")
        # Half are a pass's first denoising step; the rest follow earlier guesses.
        back = np.where(rng.random(size) < 0.5, 0, rng.geometric(0.35, size))
        back = np.minimum(back, self._rank[rows] - 1)
        source, owners = rows - back - 1, self._owner[rows]
        slots = np.minimum(rows[:, None] + np.arange(SLOTS), len(self.tokens) - 1)
        unbroken = (self._owner[slots] == owners[:, None]) & (
            self._position[slots] == self._position[rows, None] + np.arange(SLOTS)
        )
        settled = unbroken & (rng.random((size, SLOTS)) < rng.random((size, 1)) ** 6)
        settled[:, 0] = False
        last_seen = np.full((size, self._none + 1), NEVER, np.float32)
        contexts = np.full((size, CONTEXT), self._none)
        for seen, context, owner, committed in zip(
            last_seen, contexts, owners, self._position[source + 1], strict=True
        ):
            context[-committed:] = self._columns[owner][:committed][-CONTEXT:]
            seen[self._columns[owner][:committed]] = np.arange(1 - committed, 1)
        known = last_seen > NEVER
        known[:, : len(self.shortlist)], known[:, -1] = True, False

        def if_known(columns: Array, otherwise: int) -> Array:
            found = np.take_along_axis(known, columns.reshape(size, -1), 1).reshape(columns.shape)
            return np.where(found, columns, otherwise)

        extras = np.array([self._extras[owner] for owner in owners])
        states = [
            self._answers[o].states[r] for o, r in zip(owners, self._rank[source], strict=True)
        ]
        arrays = {
            "states": np.array(states).reshape(size, -1),
            "distances": np.minimum(
                self._position[rows] - self._position[source] - 1, MAX_DISTANCE
            ),
            "recent": self._recent[rows],
            "kinds": self._kinds[rows],
            "given": np.concatenate(
                [self._seeds[rows], np.where(settled, self.tokens[slots], NOISE)[:, None]], axis=1
            ),
            "seed_columns": if_known(self._seed_columns[rows], -1),
            "trail_columns": if_known(self._trails[rows], -1),
            "context_columns": if_known(contexts, -1),
            "extras": np.where(known[:, len(self.shortlist) : -1], extras, NOISE),
            "recency": recency(last_seen[:, :-1]),
            "targets": if_known(self._targets[slots], self._none),
            "weights": self._weights[slots] * ((unbroken & ~settled) * SLOT_WEIGHTS)[..., None],
        }
        return Batch(**{name: _tensor(array) for name, array in arrays.items()})

    def _prepare(self, answer: RecordedAnswer, alternatives: Array) -> tuple[Array, ...]:
        tokens, column = answer.tokens, self._listed.copy()
        extras = list(dict.fromkeys(tokens[column[tokens] == self._none][::-1].tolist()))[:EXTRAS]
        column[extras] = len(self.shortlist) + np.arange(len(extras))
        text, copy_features = NgramIndex(tokens[: answer.prompt_length].tolist()), []
        for position in answer.picked:
            text.extend(tokens[len(text.tokens) : position].tolist())
            copy_features.append(CopyFeatures.of(text))
        seeds = np.array([item_features.seeds for item_features in copy_features])
        return (
            column[tokens],
            np.array(extras + [NOISE] * (EXTRAS - len(extras))),
            np.array([item_features.recent for item_features in copy_features]),
            np.array([item_features.kinds for item_features in copy_features]),
            seeds,
            column[seeds],
            column[np.array([item_features.trail for item_features in copy_features])],
            column[alternatives],
        )


def _tensor(array: Array) -> Tensor:
    return torch.from_numpy(array).to(torch.float32 if array.dtype.kind == "f" else torch.long)


def _soft_targets(
    answers: Sequence[RecordedAnswer], picks: Array, counts: Array, checkpoint: Checkpoint
) -> tuple[Array, Array]:
    """Returns the soft targets' tokens and weights, each [picks, TARGETS].

    With these, a token that the backbone nearly picked is learnt too.
    """
    common = np.argsort(-counts, kind="stable")[:SHORTLIST]
    head = torch.from_numpy(checkpoint.head().astype(np.float32) * checkpoint.final_gain())
    candidates, tokens, weights, done = head[common].T.contiguous(), [], [], 0
    for answer in track(answers, "Reading the backbone's probabilities"):
        top = torch.from_numpy(answer.states[:, -1]).float()
        picked = torch.from_numpy(picks[done : done + len(top)]).long()[:, None]
        done += len(top)
        scores, columns = (top @ candidates).topk(TARGETS - 1)
        alternatives, own = (
            torch.from_numpy(common)[columns],
            (top * head[picked[:, 0]]).sum(1, True),
        )
        # A token that scored far above the pick was one that a grammar forbade.
        scores = scores.masked_fill((alternatives == picked) | (scores > own + 0.5), -torch.inf)
        shares = SOFT_TARGET_SHARE * (torch.cat([own, scores], 1) / SOFT_TARGET_SHARE).softmax(1)
        shares[:, 0] += 1 - SOFT_TARGET_SHARE
        tokens.append(torch.cat([picked, alternatives], 1))
        weights.append(shares)
    return torch.cat(tokens).numpy(), torch.cat(weights).numpy()
