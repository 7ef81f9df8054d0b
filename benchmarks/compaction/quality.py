"""What the agent went on to use, and the state of its work, by the scorers in ../shared/tools.

    python -m benchmarks.compaction.quality

The same figures as those scripts give for `orchestra compact --model none`, but in one process,
and with the odd files, which nothing was tuned on, beside the whole.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.compaction.corpus import SHARED, other_languages, transcript_files
from orchestra.compaction import BudgetError, compact

KEYS = ("cuts", "names", "lines", "own_code", "whole_calls", "husks", "valid", "in_order")


class _ClaudeCodeLog:
    parent = Path("claude-code")

    def __init__(self, path: Path) -> None:
        self.open = path.open


class _Folder:
    """Stands in for the folder that the script lists, so that it scores only these files."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files

    def glob(self, pattern: str) -> Sequence[Path]:
        return self.files


def scorers() -> list[ModuleType]:
    recall = import_module("compaction_recall")
    load = recall.load
    # The script knows a log's format by its folder's name.
    recall.load = lambda path: load(_ClaudeCodeLog(path) if path in other_languages() else path)
    return [recall, import_module("compaction_state")]


def print_scores(compactors: Mapping[str, Any], shares: Sequence[float]) -> None:
    files, go, both = transcript_files(), other_languages(), scorers()
    print(f"| Share | Compactor | Files | {' | '.join(KEYS)} |\n|--:|---|---|{'--:|' * len(KEYS)}")
    for share in shares:
        remembered = {name: _remembering(compactor) for name, compactor in compactors.items()}
        for label, chosen in (
            ("all", files),
            ("odd", files[1::2]),
            ("Go", go),
            ("odd Go", go[1::2]),
        ):
            recall, state = (each.score(_Folder(chosen), share, remembered) for each in both)
            for name in compactors:
                row = recall[name] | state[name]
                cells = " | ".join(str(row.get(key, "")) for key in KEYS)
                print(f"| {share:.0%} | {name} | {label} | {cells} |", flush=True)


def _remembering(compactor: Any) -> Any:
    results: dict[tuple[int, int], Any] = {}

    def remembered(messages: list[Any], budget: int) -> Any:
        key = (hash(str(messages)), budget)
        if key not in results:
            results[key] = compactor(messages, budget)
        return results[key]

    return remembered


def _compacted(messages: list[Any], budget: int) -> list[Any]:
    try:
        return compact(messages, budget).messages
    except BudgetError as error:
        print(f"A budget of {budget} was raised to {error.minimum}.", file=sys.stderr)
        return compact(messages, error.minimum).messages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shares", type=float, nargs="+", default=[0.2, 0.1])
    parser.add_argument("--baselines", action="store_true", help="Score two simple methods too.")
    args = parser.parse_args()
    sys.path.insert(0, str(SHARED / "tools"))
    compactors = {"Orchestra": _compacted}
    if args.baselines:
        recall = import_module("compaction_recall")
        compactors |= {"keep the tail": recall.keep_tail, "mask old results": recall.mask_results}
    print_scores(compactors, args.shares)


if __name__ == "__main__":
    main()
