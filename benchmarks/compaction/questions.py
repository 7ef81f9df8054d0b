"""Whether what was tried, and why, can still be read from a compacted history.

    python -m benchmarks.compaction.questions

The questions are model-labelled. One counts as answered if its key phrases stand near each other.
"""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.compaction.corpus import FOLDER, read, transcript_files
from orchestra_agents.coding.compaction.pipeline import compact_transcript, transcript_tokens
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.session.hindsight import first_turns, opening_length, visible_text
from orchestra_agents.coding.transcripts import load_transcript

QUESTIONS = Path(__file__).with_name("questions.jsonl")
CUT = 0.8
WINDOW_CHARACTERS = 300


def is_answered(keys: Sequence[str], text: str) -> bool:
    text = " ".join(re.sub(r"[`*]", "", text).split())
    for first in re.finditer(keys[0], text, re.I):
        for start in range(first.end() - WINDOW_CHARACTERS, first.start() + 1, 20):
            window = text[max(start, 0) : start + WINDOW_CHARACTERS]
            if all(re.search(key, window, re.I) for key in keys[1:]):
                return True
    return False


def answers(path: Path, keys: Sequence[Sequence[str]], share: float) -> list[bool]:
    transcript, counter = read(path), TokenCounter()
    turns, steps = transcript.turns, transcript.steps
    before = first_turns(transcript, turns.index(steps[int(CUT * len(steps))]))
    start = opening_length(turns)
    opening = transcript_tokens(first_turns(transcript, start), counter)
    budget = opening + int(share * (transcript_tokens(before, counter) - opening))
    result = compact_transcript(before, budget, counter)
    text = visible_text(load_transcript(result.request).turns[start:])
    return [is_answered(each, text) for each in keys]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--share", type=float, default=0.1)
    parser.add_argument("--files", nargs="+", choices=["even", "odd"], default=["even", "odd"])
    args = parser.parse_args()
    questions = [json.loads(line) for line in QUESTIONS.read_text("utf-8").splitlines()]
    for half in args.files:
        found = []
        for path in transcript_files()[half == "odd" :: 2]:
            keys = [each["keys"] for each in questions if FOLDER / each["file"] == path]
            found += answers(path, keys, args.share) if keys else []
        print(f"The {half} files: {sum(found)} of {len(found)} questions answered.")


if __name__ == "__main__":
    main()
