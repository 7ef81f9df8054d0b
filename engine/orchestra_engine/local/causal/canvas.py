"""Accepting, for a causal backbone: a guess stays if it is the token that the backbone picks.

When sampling, each position's draw is fixed by the seed, so this rule gives exactly the text of
one-token decoding. For a guess that is a single token, no rule accepts more often.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from orchestra_engine.local.canvas import Canvas, Frame, Task
from orchestra_engine.local.causal.draft import Guess, cells
from orchestra_engine.local.causal.lexicon import Lexicon
from orchestra_engine.local.causal.odds import Odds
from orchestra_engine.local.causal.seeds import Text
from orchestra_engine.local.passes import Floats, Picks, Segment


class CausalCanvas(Canvas):
    def __init__(self, task: Task, odds: Odds, *, wants_states: bool) -> None:
        super().__init__(task)
        self.guesses: list[Guess] = []
        self.states: Floats | None = None
        """[taps, hidden], of the position that picked the newest token."""
        self.state_length = 0
        """How long the text was with that token."""
        self.history: list[tuple[int, Floats]] | None = None
        """Set it to a list to keep every `state_length` and `states`, to train a denoiser on."""
        self.lexicon: Lexicon | None = None
        self.failure: Exception | None = None
        self.wants_states, self._odds = wants_states, odds
        self._shown = len(self.tokens)

    @property
    def positions(self) -> int:
        return len(self.task.prompt) + self.task.max_tokens

    @property
    def readable(self) -> int:
        return len(self.tokens) - 1

    @property
    def answering(self) -> bool:
        return self.state_length > 0

    @cached_property
    def text(self) -> Text:
        return Text(self.task.prompt)

    def segment(self) -> Segment:
        if self.failure:
            raise self.failure
        task, tokens = self.task, self.tokens[self.cached :]
        reads = [len(tokens) - 1]
        for guess in self.guesses:
            tokens += (guess.token, *guess.forced)
            reads.append(len(tokens) - 1)
        return Segment(
            tokens=tokens,
            start=self.cached,
            reads=reads,
            temperature=task.temperature,
            top_p=task.top_p,
            draws=[task.draw(self.cached + read) for read in reads] if task.temperature else (),
            allowed=[task.guide.allowed(), *(g.allowed for g in self.guesses)]
            if task.guide
            else (),
            wants_states=self.wants_states,
        )

    def accept(self, picks: Picks) -> None:
        guesses, self.guesses = self.guesses, []
        frame: Frame = [(token, "pinned") for token in self.tokens[self._shown :]]
        if self.task.show_canvas:
            self.frames.append(frame + cells(guesses))
        for index, token in enumerate(picks.tokens):
            self.cached = len(self.tokens)
            self.commit(token)
            self.state_length = self.cached + 1
            if picks.states is not None:
                self.states = picks.states[index]
                if self.history is not None:
                    self.history.append((self.state_length, self.states))
            self.pin_forced()
            frame += [(token, "settled") for token in self.tokens[self.cached : self.state_length]]
            frame += [(token, "pinned") for token in self.tokens[self.state_length :]]
            if self.finish or index == len(guesses):
                break
            self._odds.record(guesses[index].kind, guesses[index].token == token)
            if guesses[index].token != token:
                frame += [(None, "noise")] * (len(guesses) - index - 1)
                break
        self._shown = len(self.tokens)
        if self.task.show_canvas:
            self.frames.append(frame)


class ReadCanvas(Canvas):
    def __init__(self, prompt: Sequence[int], labels: Sequence[int]) -> None:
        super().__init__(Task(prompt=prompt, max_tokens=0))
        self._labels = labels

    @property
    def positions(self) -> int:
        return len(self.tokens)

    @property
    def readable(self) -> int:
        return len(self.tokens) - 1

    def segment(self) -> Segment:
        tokens = self.tokens[self.cached :]
        return Segment(
            tokens=tokens, start=self.cached, reads=[len(tokens) - 1], labels=self._labels
        )

    def accept(self, picks: Picks) -> None:
        assert picks.logits is not None
        self.label_logits, self.cached, self.finish = picks.logits[0], len(self.tokens), "stop"
