"""The canvas of a causal backbone, which accepts a guess if the backbone picks the same token.

When sampling, each position's draw is fixed by the seed, so this rule gives exactly the text of
one-token decoding. For a guess that is a single token, no rule accepts more often.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from orchestra_engine.local.canvas import Canvas, Frame, Task
from orchestra_engine.local.causal.acceptance import AcceptanceRates
from orchestra_engine.local.causal.candidates import CandidateTokens
from orchestra_engine.local.causal.draft import Alternative, Guess, cells
from orchestra_engine.local.causal.seeds import NgramIndex
from orchestra_engine.local.passes import Bitmask, Floats, Picks, Segment
from orchestra_engine.local.picking import LogitsProcessor, pick


class CausalCanvas(Canvas):
    def __init__(self, task: Task, acceptance: AcceptanceRates, *, wants_states: bool) -> None:
        super().__init__(task)
        self.guesses: list[Guess] = []
        self.alternatives: list[Alternative] = []
        self.states: Floats | None = None
        """The hidden states that predicted the newest token, [taps, hidden]."""
        self.state_length = 0
        """The length of the text, up to and including that token."""
        self.history: list[tuple[int, Floats]] | None = None
        """Set it to a list to keep every `state_length` and `states`, to train a denoiser on."""
        self.candidates: CandidateTokens | None = None
        self.failure: Exception | None = None
        self.wants_states, self._acceptance = wants_states, acceptance
        self._shown = len(self.tokens)

    @property
    def positions(self) -> int:
        return len(self.task.prompt) + self.task.max_tokens

    @property
    def prefillable(self) -> int:
        return len(self.tokens) - 1

    @property
    def answering(self) -> bool:
        return self.state_length > 0

    @cached_property
    def text(self) -> NgramIndex:
        return NgramIndex(self.task.prompt)

    def segment(self) -> Segment:
        if self.failure:
            raise self.failure
        task, tokens = self.task, self.tokens[self.cached :]
        reads = [len(tokens) - 1]
        for guess in self.guesses:
            tokens += (guess.token, *guess.forced)
            reads.append(len(tokens) - 1)
        masks = [task.guide.allowed(), *(g.allowed for g in self.guesses)] if task.guide else []
        self._segment = self._make_segment(tokens, self.cached, reads, masks)
        self._segment.forks = [
            self._make_segment([guess.token], self.cached + reads[depth] + 1, [0], [guess.allowed])
            for depth, guess in self.alternatives
        ]
        if task.logits_processor:
            return replace(self._segment, labels=range(task.logits_processor.vocabulary))
        return self._segment

    def accept(self, picks: Picks) -> None:
        if self.task.logits_processor:
            picks = self._pick_again(self.task.logits_processor, picks)
        guesses, alternatives, self.guesses, self.alternatives = (
            self.guesses,
            self.alternatives,
            [],
            [],
        )
        frame: Frame = [(token, "pinned") for token in self.tokens[self._shown :]]
        if self.task.show_canvas:
            self.frames.append(frame + cells(guesses))
        for index, token in enumerate(picks.tokens):
            self.cached = len(self.tokens)
            frame += self._take(picks, index)
            if self.finish:
                break
            for (depth, alternative), fork in zip(alternatives, picks.forks, strict=True):
                if depth == index:
                    self._acceptance.record(alternative.kind, alternative.token == token)
                    if alternative.token == token:  # the next pass reads it again, into the cache
                        frame += self._take(fork, 0)
            if index == len(guesses):
                break
            self._acceptance.record(guesses[index].kind, guesses[index].token == token)
            if guesses[index].token != token:
                frame += [(None, "noise")] * (len(guesses) - index - 1)
                break
        self._shown = len(self.tokens)
        if self.task.show_canvas:
            self.frames.append(frame)
        if self.task.guide and not self.finish:
            self.task.guide.allowed()  # found once, for the next pass and for its draft's fork

    def _make_segment(
        self, tokens: list[int], start: int, reads: list[int], allowed: Sequence[Bitmask | None]
    ) -> Segment:
        task = self.task
        return Segment(
            tokens=tokens,
            start=start,
            reads=reads,
            temperature=task.temperature,
            top_p=task.top_p,
            draws=[task.draw(start + read) for read in reads] if task.temperature else (),
            allowed=allowed,
            wants_confidence=task.logprobs,
            wants_states=self.wants_states,
        )

    def _take(self, picks: Picks, index: int) -> Frame:
        """Commits one pick, and what the grammar pins after it."""
        position = len(self.tokens)
        if picks.confidence is not None:
            self.probabilities[position] = float(picks.confidence[index])
        self.commit(picks.tokens[index])
        self.state_length = position + 1
        if picks.states is not None:
            self.states = picks.states[index]
            if self.history is not None:
                self.history.append((self.state_length, self.states))
        self.pin_forced()
        return [
            (token, "pinned" if offset else "settled")
            for offset, token in enumerate(self.tokens[position:])
        ]

    def _pick_again(self, logits_processor: LogitsProcessor, picks: Picks) -> Picks:
        assert picks.logits is not None
        segment, logits = self._segment, np.array(picks.logits)
        text = [*self.tokens[: segment.start], *segment.tokens]
        for row, read in zip(logits, segment.reads, strict=True):
            logits_processor.penalize(row, text[len(self.task.prompt) : segment.start + read + 1])
        return pick(segment, logits, picks.states, logits_processor.top_k)


class ReadCanvas(Canvas):
    def __init__(self, prompt: Sequence[int], labels: Sequence[int]) -> None:
        super().__init__(Task(prompt=prompt, max_tokens=0))
        self._labels = labels

    @property
    def positions(self) -> int:
        return len(self.tokens)

    @property
    def prefillable(self) -> int:
        return len(self.tokens) - 1

    def segment(self) -> Segment:
        tokens = self.tokens[self.cached :]
        return Segment(
            tokens=tokens, start=self.cached, reads=[len(tokens) - 1], labels=self._labels
        )

    def accept(self, picks: Picks) -> None:
        assert picks.logits is not None
        self.label_logits, self.cached, self.finish = picks.logits[0], len(self.tokens), "stop"
