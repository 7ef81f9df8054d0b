"""Replays a recorded conversation with and without compaction: what is sent, kept and paid."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import mean

from orchestra_agents.compactor.compaction import Compacting, transcript_tokens
from orchestra_agents.compactor.hindsight import (
    baseline_text,
    first_turns,
    later_needs,
    opening_length,
    visible_text,
)
from orchestra_agents.compactor.targets import compact_to_target
from orchestra_agents.compactor.tokens import TokenCounter
from orchestra_agents.transcripts import Transcript, load_transcript
from orchestra_engine.request import Message

CUTS = (0.4, 0.6, 0.8)
"""Where recall is measured, as shares of the steps."""
MIN_STEPS, MIN_TOKENS = 10, 5000
"""A shorter history says too little about recall."""
METHODS = ("Orchestra", "Mask old results", "Keep the tail")


@dataclass(frozen=True)
class Prices:
    """For a million tokens."""

    cache_read: float
    cache_write: float
    output: float


@dataclass
class Traffic:
    """The tokens of all of a conversation's requests."""

    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    peak: int = 0
    compactions: int = 0

    @property
    def sent(self) -> int:
        return self.cache_read + self.cache_write

    def cost(self, prices: Prices) -> float:
        read, written = self.cache_read * prices.cache_read, self.cache_write * prices.cache_write
        return (read + written + self.output * prices.output) / 1e6


@dataclass
class Recall:
    """For each cut that needed any: the share of the names, and of the lines, that was kept."""

    names: list[float] = field(default_factory=list)
    lines: list[float] = field(default_factory=list)


def replay_traffic(
    transcript: Transcript, counter: TokenCounter, limits: tuple[int, int] | None
) -> Traffic:
    """One request for each step, compacted when it is over the trigger of `limits`, to the target.

    What a request shares with the start of the one before it is read from the prompt cache, and
    the rest is written to it.
    """
    dialect, traffic = transcript.dialect, Traffic()
    setup = transcript_tokens(first_turns(transcript, 0), counter)
    pieces: list[Message] = []
    size, cached = setup, 0
    for turn in transcript.turns:
        if turn.role == "agent":
            if limits and size > limits[0]:
                request = load_transcript(
                    transcript.document(dialect.join(pieces)), reads_logs=False
                )
                result = compact_to_target(request, *limits, counter)
                earlier = pieces
                pieces = [piece for m in result.messages for piece in dialect.split(m, [])]
                pairs = zip(earlier, pieces, strict=False)
                same = next((i for i, (a, b) in enumerate(pairs) if a != b), len(pieces))
                cached = min(cached, setup + counter.pieces(pieces[:same], dialect))
                size = result.tokens_after
                traffic.compactions += 1
            traffic.cache_read += cached
            traffic.cache_write += size - cached
            traffic.peak, cached = max(traffic.peak, size), size
            response = (piece for piece in turn.messages if dialect.role(piece) == "assistant")
            traffic.output += counter.pieces(response, dialect)
        pieces += turn.messages
        size += counter.pieces(turn.messages, dialect)
    return traffic


def replay_recall(transcript: Transcript, counter: TokenCounter, share: float) -> dict[str, Recall]:
    """Each method gets the opening and a `share` of the rest, or the least that Orchestra needs."""
    recalls = {method: Recall() for method in METHODS}
    turns = transcript.turns
    starts = [index for index, turn in enumerate(turns) if turn.role == "agent"]
    opening = transcript_tokens(first_turns(transcript, opening_length(turns)), counter)
    for cut in CUTS if len(starts) >= MIN_STEPS else ():
        at = starts[int(len(starts) * cut)]
        before, needs = first_turns(transcript, at), later_needs(turns, at)
        rest = transcript_tokens(before, counter) - opening
        if rest < MIN_TOKENS:
            continue
        work = Compacting(before, counter)
        budget = max(opening + int(share * rest), work.minimum)
        texts = (
            visible_text(load_transcript(work.run(budget).request, reads_logs=False).turns),
            baseline_text(before, budget - opening, counter, masks=True),
            baseline_text(before, budget - opening, counter, masks=False),
        )
        for recall, text in zip(recalls.values(), texts, strict=True):
            for scores, facts in ((recall.names, needs.names), (recall.lines, needs.lines)):
                if facts:
                    scores.append(mean(fact in text for fact in facts))
    return recalls
