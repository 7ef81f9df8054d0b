"""Recall of what the agent went on to use, by ../shared/tools/compaction_recall.py.

    python -m benchmarks.compaction.quality

The same figures as that script gives for `orchestra compact --model none`, but in one process,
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

from benchmarks.compaction.corpus import SHARED, transcript_files
from orchestra.compaction import compact


class _Folder:
    """Stands in for the folder that the script lists, so that it scores only these files."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files

    def glob(self, pattern: str) -> Sequence[Path]:
        return self.files


def scorer() -> ModuleType:
    sys.path.insert(0, str(SHARED / "tools"))
    return import_module("compaction_recall")


def print_scores(compactors: Mapping[str, Any], shares: Sequence[float]) -> None:
    files = transcript_files()
    print("| Share | Compactor | Files | Cuts | Names | Lines | Valid | In order | Budget used |")
    print("|--:|---|---|--:|--:|--:|--:|--:|--:|")
    for share in shares:
        remembered = {name: _remembering(compactor) for name, compactor in compactors.items()}
        for label, chosen in (("all", files), ("odd", files[1::2])):
            print(f"Scoring {label} files at {share:.0%}", file=sys.stderr)
            for name, row in scorer().score(_Folder(chosen), share, remembered).items():
                keys = ("names", "lines", "valid", "in_order", "budget_used")
                cells = " | ".join(f"{row[key]:.3f}" for key in keys)
                print(f"| {share:.0%} | {name} | {label} | {row['cuts']} | {cells} |", flush=True)


def _remembering(compactor: Any) -> Any:
    results: dict[tuple[int, int], Any] = {}

    def remembered(messages: list[Any], budget: int) -> Any:
        key = (hash(str(messages)), budget)
        if key not in results:
            results[key] = compactor(messages, budget)
        return results[key]

    return remembered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shares", type=float, nargs="+", default=[0.2, 0.1])
    compactors = {
        "keep the tail": scorer().keep_tail,
        "mask old results": scorer().mask_results,
        "Orchestra": lambda messages, budget: compact(messages, budget).messages,
    }
    print_scores(compactors, parser.parse_args().shares)


if __name__ == "__main__":
    main()
