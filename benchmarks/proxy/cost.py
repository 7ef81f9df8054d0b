"""What the public transcripts cost through the proxy's session, and without it.

    python -m benchmarks.proxy.cost [--even] [--model NAME] [--trigger N] [--target N]

This is `orchestra replay`, with every transcript at one model's prices: each step is one request,
the cache never expires, and a step that uses dropped text is charged a further turn.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from statistics import median

from benchmarks.compaction.corpus import other_languages, read, transcript_files
from orchestra_agents.coding.session import MemoryStore, Policy, Session
from orchestra_agents.coding.session.folder_store import recall_hint
from orchestra_agents.coding.session.prices import DEFAULT_MODEL
from orchestra_agents.coding.session.replay import Traffic, replay_traffic

LONG_TOKENS = 50_000
STATE = Path("/home/user/.local/share/orchestra/proxy")
"""Its name is a part of each compacted history, so it is the same on every machine."""


@dataclass
class Outcome:
    name: str
    is_odd: bool
    plain: Traffic
    compacted: Traffic

    @property
    def saved(self) -> float:
        return 1 - self.compacted.cost / self.plain.cost

    @property
    def worst(self) -> float:
        """The least that was saved, had the conversation ended sooner."""
        sums = zip(accumulate(self.compacted.costs), accumulate(self.plain.costs), strict=True)
        return min(1 - cost / plain for cost, plain in sums)


def print_sums(label: str, group: Sequence[Outcome]) -> None:
    if group:
        plain = sum(each.plain.cost for each in group)
        cost = sum(each.compacted.cost for each in group)
        returns = sum(each.compacted.return_cost for each in group)
        saved = sorted(each.saved for each in group)
        print(
            f"{label} ({len(group)}): ${cost:.2f} in place of ${plain:.2f}, {1 - cost / plain:.1%} "
            f"less; median {median(saved):.1%}, least {saved[0]:.1%}. "
            f"With no charge for going back, {1 - (cost - returns) / plain:.1%}."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--even", action="store_true", help="only the files that are for tuning")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="whose prices apply")
    parser.add_argument("--trigger", type=int)
    parser.add_argument("--target", type=int)
    options = parser.parse_args()
    policy, outcomes = Policy.of(options.trigger, options.target), []
    print(f"{'Transcript':<36}Requests  Compactions  Returns   Saved  At worst")
    for index, path in (*enumerate(transcript_files()), *enumerate(other_languages())):
        if options.even and index % 2:
            continue
        session = Session(MemoryStore(recall_hint(STATE)), policy, is_eager=False)
        plain, compacted = replay_traffic(read(path), session, options.model)
        outcomes.append(outcome := Outcome(path.stem, bool(index % 2), plain, compacted))
        if compacted.compactions or plain.peak > LONG_TOKENS:
            print(
                f"{outcome.name[:35]:<36}{len(plain.costs):>8}{compacted.compactions:>13}"
                f"{compacted.returns:>9}{outcome.saved:>8.1%}{outcome.worst:>10.1%}"
            )
    long = [outcome for outcome in outcomes if outcome.plain.peak > LONG_TOKENS]
    print_sums(f"Over {LONG_TOKENS:,} tokens", long)
    print_sums("The odd of those", [outcome for outcome in long if outcome.is_odd])
    print_sums("Of any length", outcomes)


if __name__ == "__main__":
    main()
