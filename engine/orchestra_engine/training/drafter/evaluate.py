"""Runs held-out prompts one at a time, to measure how much a drafting method gains."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from queue import SimpleQueue

from orchestra_engine.completion import Chunk
from orchestra_engine.errors import InputError
from orchestra_engine.local.engine import Engine
from orchestra_engine.progress import track
from orchestra_engine.request import Request


@dataclass
class Score:
    tokens: int = 0
    pinned: int = 0
    passes: int = 0
    seconds: float = 0.0

    @property
    def tokens_per_pass(self) -> float:
        """The mean tokens per pass, leaving out pinned tokens, which owe nothing to drafting."""
        return (self.tokens - self.pinned) / max(self.passes, 1)


def evaluate(engines: Mapping[str, Engine], requests: Sequence[Request]) -> dict[str, Score]:
    scores = {name: Score() for name in engines}
    for request in track(requests, "Evaluating"):
        for name, engine in engines.items():
            outcome: SimpleQueue[Chunk | Exception] = SimpleQueue()
            try:
                engine.runner.submit([engine.prepare(request, outcome.put)[0]])
            except InputError:
                break
            if isinstance(last := outcome.get(), Exception):
                raise last
            assert last.completion
            score, usage = scores[name], last.completion.usage
            score.tokens += usage.output_tokens
            score.pinned += usage.pinned_tokens
            score.passes += usage.passes
            score.seconds += last.completion.timings.denoise
    return scores
