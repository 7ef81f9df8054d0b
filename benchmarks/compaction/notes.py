"""Whether notes earn their tokens: recall and answers, with and without them, at equal budget.

    python -m benchmarks.compaction.notes

questions.jsonl is model-labelled. Each question asks what the agent tried or why, in the first 80%
of a transcript. It counts as answered if all of its keys, which are regular expressions, match
within a few sentences of the compacted history. No model reads the history or judges the answers.
"""

from __future__ import annotations

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

import anyio

from benchmarks.compaction.corpus import FOLDER, read, transcript_files
from orchestra import Orchestra
from orchestra_agents.compactor import Compaction, CompactionInput, Compactor
from orchestra_agents.compactor.compaction import Job, transcript_tokens
from orchestra_agents.compactor.hindsight import (
    first_turns,
    later_needs,
    opening_length,
    visible_text,
)
from orchestra_agents.compactor.notes import compose_note, plan_notes
from orchestra_agents.compactor.tokens import TokenCounter
from orchestra_agents.transcripts import load_transcript
from orchestra_engine.progress import track

QUESTIONS = Path(__file__).with_name("questions.jsonl")
CUT = 0.8
WINDOW_CHARACTERS = 300


@dataclass
class Scores:
    answers: list[bool] = field(default_factory=list)
    names: list[float] = field(default_factory=list)
    lines: list[float] = field(default_factory=list)
    sentences: int = 0
    dropped: int = 0


def is_answered(keys: Sequence[str], text: str) -> bool:
    text = " ".join(re.sub(r"[`*]", "", text).split())
    for first in re.finditer(keys[0], text, re.I):
        for start in range(first.end() - WINDOW_CHARACTERS, first.start() + 1, 20):
            window = text[max(start, 0) : start + WINDOW_CHARACTERS]
            if all(re.search(key, window, re.I) for key in keys[1:]):
                return True
    return False


async def compact_each_way(orchestra: Orchestra, job: Job) -> dict[str, Compaction]:
    """The control is notes that only quote the agent, as if every sentence were dropped."""
    quoted = [compose_note(digest, []) for digest in plan_notes(job.history, job.room)]
    request = job.transcript.document(job.transcript.messages)
    noted = await orchestra.run(Compactor(), CompactionInput(messages=request, budget=job.budget))
    return {"none": job.run(), "quotes only": job.run(quoted), "model and quotes": noted.output}


async def score(orchestra: Orchestra, file: str, share: float, into: dict[str, Scores]) -> None:
    transcript, counter = read(FOLDER / file), TokenCounter()
    turns = transcript.turns
    at = turns.index(transcript.steps[int(CUT * len(transcript.steps))])
    before, needs = first_turns(transcript, at), later_needs(turns, at)
    start = opening_length(turns)
    opening = transcript_tokens(first_turns(transcript, start), counter)
    budget = opening + int(share * (transcript_tokens(before, counter) - opening))
    keys = [question["keys"] for question in read_questions() if question["file"] == file]
    assert all(is_answered(each, visible_text(turns[start:at])) for each in keys), file
    for way, result in (await compact_each_way(orchestra, Job(before, budget, counter))).items():
        text, scores = visible_text(load_transcript(result.request).turns[start:]), into[way]
        scores.answers += [is_answered(each, text) for each in keys]
        for kept, facts in ((scores.names, needs.names), (scores.lines, needs.lines)):
            kept += [mean(fact in text for fact in facts)] if facts else []
        scores.sentences += result.note_sentences
        scores.dropped += result.dropped_sentences


def read_questions() -> list[dict]:
    return [json.loads(line) for line in QUESTIONS.read_text("utf-8").splitlines()]


async def print_scores(orchestra: Orchestra, share: float, halves: Sequence[str]) -> None:
    asked = {FOLDER / question["file"] for question in read_questions()}
    print("| Files | Notes | Questions answered | Names | Lines | Sentences dropped or cut |")
    print("|---|---|--:|--:|--:|--:|")
    for half in halves:
        ways: dict[str, Scores] = defaultdict(Scores)
        files = [path for path in transcript_files()[half == "odd" :: 2] if path in asked]
        for path in track(files, f"The {half} files"):
            await score(orchestra, str(path.relative_to(FOLDER)), share, ways)
        for way, s in ways.items():
            dropped = f"{s.dropped} of {s.sentences}" if s.sentences else ""
            print(
                f"| {half} ({len(files)}) | {way} | {sum(s.answers)} of {len(s.answers)} "
                f"| {mean(s.names):.2f} | {mean(s.lines):.2f} | {dropped} |"
            )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="default")
    parser.add_argument("--share", type=float, default=0.1)
    parser.add_argument("--files", nargs="+", choices=["even", "odd"], default=["even", "odd"])
    args = parser.parse_args()
    async with Orchestra(args.model, encoders=False) as orchestra:
        await orchestra.load()
        await print_scores(orchestra, args.share, args.files)


if __name__ == "__main__":
    anyio.run(main)
