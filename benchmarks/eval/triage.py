"""Triage of real tools' logs. The exit status is withheld, as it is from a saved log."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import mean

from benchmarks.eval.frame import Bench, Row, interval
from orchestra_agents.coding.activity.cleaning import clean
from orchestra_agents.triage import Triage, TriageInput

WORDS = 60


def names(words: Sequence[str], failure: Mapping[str, list[str]]) -> bool:
    """Whether the words hold both a failure's place and its cause."""
    text = " ".join(words)
    return all(any(" ".join(s.split()) in text for s in quotes) for quotes in failure.values())


async def evaluate(bench: Bench) -> list[Row]:
    rows = bench.sample(bench.read("chores/logs.jsonl"))
    inputs = [TriageInput(text=row["log"], command=row["command"]) for row in rows]
    outputs, seconds = await bench.run(Triage(), inputs, "triage")
    pairs = list(zip(rows, outputs, strict=True))
    failures = [(row, out, failure) for row, out in pairs for failure in row["failures"]]
    found = [names(out.summary.split()[:WORDS], failure) for _, out, failure in failures]
    tail = [names(clean(row["log"]).split()[-WORDS:], failure) for row, _, failure in failures]
    status = [out.status == row["status"] for row, out in pairs]
    counts = [bool(o.tests) and dict(o.tests or {}) == r["tests"] for r, o in pairs if r["tests"]]
    missed = [out.status == "passed" for row, out in pairs if row["status"] == "failed"]
    first = Row(
        task="triage",
        metric=f"place and cause in {WORDS} words",
        score=interval(found, groups=[row["id"] for row, _, _ in failures]) if found else None,
        target="0.95",
        baselines={f"the last {WORDS} words": mean(tail)} if tail else {},
        seconds=seconds,
    )
    others = [("status", status, "0.95"), ("counts", counts, "0.95"), ("false passes", missed, "0")]
    return [first] + [
        Row(task="triage", metric=metric, score=interval(values), target=target)
        for metric, values, target in others
        if values
    ]
