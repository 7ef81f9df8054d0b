"""Fits the compactor's line and name weights, on the even transcripts only.

    python -m benchmarks.compaction.fit

At a cut, each model spreads a softmax over the places where lines (or names) occur. The loss is
the mean negative log of the mass on each line (or name) that the next calls used.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from benchmarks.compaction.corpus import other_languages, read, transcript_files
from orchestra_agents.coding.compaction.pipeline import CompactionPipeline
from orchestra_agents.coding.compaction.score.evidence import Floats, Indexes
from orchestra_agents.coding.compaction.score.utility import LINE_CHARACTERS, WEIGHTS_FILE
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.session.hindsight import first_turns, later_needs

CUTS_PER_FILE = 12
PENALTY = 0.03


@dataclass
class Cut:
    columns: list[str]
    features: Floats  # [places, columns]
    facts: Indexes  # [places]
    used: list[int]


def read_cuts(path: Path) -> Iterator[tuple[str, Cut]]:
    transcript = read(path)
    counter = TokenCounter()
    starts = [i for i, turn in enumerate(transcript.turns) if turn.role == "agent"][4:-1]
    for at in sorted(
        {starts[i * len(starts) // CUTS_PER_FILE] for i in range(CUTS_PER_FILE) if starts}
    ):
        work = CompactionPipeline(first_turns(transcript, at), counter)
        seen, needs = work.evidence, later_needs(transcript.turns, at)
        lines = np.stack(list(seen.line_features.values()), axis=1)
        is_long = np.array([len(body) >= LINE_CHARACTERS for body in seen.bodies])[
            seen.body_of_line
        ]
        used = [index for index, body in enumerate(seen.bodies) if body in needs.lines]
        yield "lines", Cut([*seen.line_features], lines[is_long], seen.body_of_line[is_long], used)
        names = np.stack(list(seen.name_features.values()), axis=1)
        features = np.hstack([lines[seen.mention_line], names[seen.mention_name]])
        used = [index for index, name in enumerate(seen.names) if name in needs.names]
        columns = [*seen.line_features, *seen.name_features]
        yield "names", Cut(columns, features, seen.mention_name, used)


def fit(cuts: Sequence[Cut]) -> dict[str, float]:
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = 0.0, np.zeros_like(weights)
        for cut in cuts:
            scores = (cut.features @ weights.astype(np.float32)).astype(np.float64)
            mass = np.exp(scores - scores.max())
            mass /= mass.sum()
            of_fact = np.bincount(cut.facts, mass)
            pull = np.zeros_like(of_fact)
            pull[cut.used] = 1 / (len(cut.used) * of_fact[cut.used])
            total -= np.log(of_fact[cut.used]).mean()
            gradient += (mass * (1 - pull[cut.facts])).astype(np.float32) @ cut.features
        penalty = PENALTY * weights @ weights / 2
        return total / len(cuts) + penalty, gradient / len(cuts) + PENALTY * weights

    start = np.zeros(len(cuts[0].columns))
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60})
    return {name: round(weight, 2) for name, weight in zip(cuts[0].columns, found.x, strict=True)}


def main() -> None:
    cuts: dict[str, list[Cut]] = {"lines": [], "names": []}
    for path in [*transcript_files()[::2], *other_languages()[::2]]:
        print(path.name, file=sys.stderr)
        for kind, cut in read_cuts(path):
            if cut.used:
                cuts[kind].append(cut)
    weights = {kind: fit(found) for kind, found in cuts.items()}
    WEIGHTS_FILE.write_text(json.dumps(weights, indent=1) + "\n")
    print(f"Fitted on {len(cuts['lines'])} and {len(cuts['names'])} cuts: {WEIGHTS_FILE.name}")


if __name__ == "__main__":
    main()
