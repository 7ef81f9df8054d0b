"""The extractor on emails, spoken requests and receipts. Its weights have seen the even rows."""

from __future__ import annotations

from typing import Any

from benchmarks.eval.frame import Bench, Row, interval
from orchestra_agents.extractor import Extractor, ExtractorInput
from orchestra_agents.forms.anchors import identity


def same(value: Any, wanted: Any) -> bool:
    return identity(value) == identity(wanted)


async def evaluate(bench: Bench) -> list[Row]:
    task, rows = "extraction", bench.sample(bench.read("chores/extraction.jsonl")[1::2])
    inputs = [ExtractorInput(text=row["text"], schema=row["schema"]) for row in rows]
    outputs, seconds = await bench.run(Extractor(), inputs, task)
    fields = [
        (same(output.value.get(name), wanted), name not in output.unsure, row["id"])
        for row, output in zip(rows, outputs, strict=True)
        for name, wanted in row["expected"].items()
    ]
    right, sure, records = zip(*fields, strict=True)
    table = [
        Row(
            task=task,
            metric="fields right",
            score=interval(right, groups=records),
            target="0.70",
            seconds=seconds,
        ),
        Row(task=task, metric="marked sure", score=interval(sure, groups=records), target="0.30"),
    ]
    if vouched := [is_right for is_right, is_sure, _ in fields if is_sure]:
        table.append(
            Row(task=task, metric="sure and right", score=interval(vouched), target="0.92")
        )
    return table
