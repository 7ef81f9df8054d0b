"""The extractor on emails, spoken requests and receipts. Its weights have seen the even rows."""

from __future__ import annotations

from benchmarks.eval.frame import Bench, Row, interval, seconds_of
from orchestra import Extractor


async def evaluate(bench: Bench) -> list[Row]:
    task, rows = "extraction", bench.sample(bench.read("chores/extraction.jsonl")[1::2])
    result = await bench.score(Extractor(), rows)
    fields = [(f.right, f.sure, row.id) for row in result.results for f in row.fields.values()]
    right, sure, records = zip(*fields, strict=True)
    table = [
        Row(
            task=task,
            metric="fields right",
            score=interval(right, groups=records),
            target="0.70",
            seconds=seconds_of(result),
        ),
        Row(task=task, metric="marked sure", score=interval(sure, groups=records), target="0.30"),
    ]
    if vouched := [is_right for is_right, is_sure, _ in fields if is_sure]:
        table.append(
            Row(task=task, metric="sure and right", score=interval(vouched), target="0.92")
        )
    return table
