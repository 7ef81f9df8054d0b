"""The summarizer on SciTLDR, QMSum and tools' logs. It was tuned on the even rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
from rouge_score.rouge_scorer import RougeScorer

from benchmarks.eval.frame import Bench, Row, by_rung, interval
from orchestra import Summarizer
from orchestra_agents.summarizer import SummarizerInput

MARGIN = 0.03
TIMED_MEETINGS = 2
MEETING_WORDS = 10_000


@dataclass(frozen=True)
class Dataset:
    title: str
    file: str
    max_words: int
    weight: int = 1
    """How much of `--limit` a row uses up, since longer texts take longer."""
    has_target: bool = True


DATASETS = (
    Dataset("SciTLDR", "scitldr", 25),
    Dataset("QMSum excerpts", "qmsum-excerpts", 70, weight=3),
    Dataset("QMSum meetings", "qmsum-meetings", 100, weight=20, has_target=False),
)


async def evaluate(bench: Bench) -> list[Row]:
    rows = []
    for dataset in DATASETS:
        rows += await evaluate_dataset(bench, dataset)
    return [*rows, await evaluate_logs(bench)]


async def evaluate_logs(bench: Bench) -> Row:
    rows = bench.sample(bench.read("chores/logs.jsonl"))
    inputs = [SummarizerInput(text=row["log"]) for row in rows]
    summaries, seconds = await bench.run(Summarizer(), inputs, "summarizer, logs")
    found = [
        (index, names(each.summary, failure))
        for index, (row, each) in enumerate(zip(rows, summaries, strict=True))
        for failure in row["failures"]
    ]
    odd = [is_named for index, is_named in found if index % 2]
    return Row(
        task="Summarizer, logs, 60 words",
        metric="failures with their place and cause",
        score=interval([hit for _, hit in found], groups=[i for i, _ in found]) if found else None,
        baselines={"odd rows": fmean(odd)} if odd else {},
        seconds=seconds,
    )


def names(summary: str, failure: Any) -> bool:
    text = " ".join(summary.split())
    keys = ("where_any", "why_any")
    return all(any(" ".join(each.split()) in text for each in failure[key]) for key in keys)


async def evaluate_dataset(bench: Bench, dataset: Dataset) -> list[Row]:
    task = f"Summarizer, {dataset.title}, {dataset.max_words} words"
    held_out = bench.read(f"summarizer/{dataset.file}.jsonl")[1::2]
    limit = bench.limit and math.ceil(bench.limit / dataset.weight)
    rows = replace(bench, limit=limit).sample(held_out)
    if bench.latency_only and not dataset.has_target:
        held_out.sort(key=lambda row: abs(len(row["document"].split()) - MEETING_WORDS))
        rows, task = held_out[:TIMED_MEETINGS], f"{task}, about {MEETING_WORDS:,} words long"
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
    first_words = rouge(openings, rows)
    extractive = rouge([each.summary for each in quotations], rows)
    meetings = [row["id"].rsplit("-q", 1)[0] for row in rows]  # excerpts share meetings
    return [
        Row(
            task=task,
            metric="ROUGE-1",
            score=interval(scores, groups=meetings),
            baselines={"first words": fmean(first_words), "extractive": fmean(extractive)},
            rungs=by_rung([each.rung for each in summaries], scores),
            seconds=seconds,
        ),
        Row(
            task=task,
            metric="ROUGE-1 above the first words",
            score=interval(np.subtract(scores, first_words).tolist(), groups=meetings),
            target=f"{MARGIN}" if dataset.has_target else "",
            baselines={"extractive": fmean(extractive) - fmean(first_words)},
        ),
    ]


def rouge(summaries: Sequence[str], rows: Sequence[Any]) -> list[float]:
    """Stemmed ROUGE-1 F against the best reference."""
    scorer = RougeScorer(["rouge1"], use_stemmer=True)
    return [
        scorer.score_multi(row["reference_summaries"], summary)["rouge1"].fmeasure
        for summary, row in zip(summaries, rows, strict=True)
    ]
