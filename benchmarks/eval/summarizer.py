"""The summarizer on SciTLDR and QMSum. It was tuned on the even rows; these are the odd ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rouge_score.rouge_scorer import RougeScorer

from benchmarks.eval.frame import Bench, Row, by_rung, interval
from orchestra import Summarizer
from orchestra_agents.summarizer import SummarizerInput

MARGIN = 0.03
TIMED_MEETINGS = 3
MEETING_WORDS = 10_000


@dataclass(frozen=True)
class Dataset:
    title: str
    file: str
    max_words: int
    has_target: bool = True


DATASETS = (
    Dataset("SciTLDR", "scitldr", 25),
    Dataset("QMSum excerpts", "qmsum-excerpts", 70),
    Dataset("QMSum meetings", "qmsum-meetings", 100, has_target=False),
)


async def evaluate(bench: Bench) -> list[Row]:
    rows = []
    for dataset in DATASETS:
        rows += await evaluate_dataset(bench, dataset)
    return rows


async def evaluate_dataset(bench: Bench, dataset: Dataset) -> list[Row]:
    task = f"Summarizer, {dataset.title}, {dataset.max_words} words"
    held_out = bench.read(f"summarizer/{dataset.file}.jsonl")[1::2]
    if bench.latency_only and not dataset.has_target:
        held_out.sort(key=lambda row: abs(len(row["document"].split()) - MEETING_WORDS))
        held_out, task = held_out[:TIMED_MEETINGS], f"{task}, about {MEETING_WORDS:,} words long"
    rows = bench.sample(held_out)
    inputs = [
        SummarizerInput(text=row["document"], query=row.get("query"), max_words=dataset.max_words)
        for row in rows
    ]
    summaries, seconds = await bench.run(Summarizer(), inputs, f"summarizer, {dataset.file}")
    if bench.latency_only:
        return [Row(task=task, metric="ROUGE-1", seconds=seconds)]

    quotations, _ = await bench.run(Summarizer(generate=False), inputs, "the same, quoting")
    openings = [" ".join(row["document"].split()[: dataset.max_words]) for row in rows]
    scores = rouge([each.summary for each in summaries], rows)
    first_words = float(np.mean(rouge(openings, rows)))
    extractive = float(np.mean(rouge([each.summary for each in quotations], rows)))
    meetings = [row["id"].rsplit("-q", 1)[0] for row in rows]  # excerpts share meetings
    return [
        Row(
            task=task,
            metric="ROUGE-1",
            score=interval(scores, groups=meetings),
            target=f"{first_words + MARGIN:.3f}" if dataset.has_target else "",
            baselines={"first words": first_words, "extractive": extractive},
            rungs=by_rung([each.rung for each in summaries], scores),
            seconds=seconds,
        ),
        Row(
            task=task,
            metric="fallback: any sentence quoted",
            score=interval([bool(each.quoted) for each in summaries], groups=meetings),
            baselines={"all quoted": float(np.mean([each.rung == "exact" for each in summaries]))},
        ),
    ]


def rouge(summaries: Sequence[str], rows: Sequence[Any]) -> list[float]:
    """Stemmed ROUGE-1 F against the best reference."""
    scorer = RougeScorer(["rouge1"], use_stemmer=True)
    return [
        scorer.score_multi(row["reference_summaries"], summary)["rouge1"].fmeasure
        for summary, row in zip(summaries, rows, strict=True)
    ]
