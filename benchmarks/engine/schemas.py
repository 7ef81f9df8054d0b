"""How many real JSON Schemas yield a valid instance within 512 tokens."""

import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from jsonschema import FormatChecker, validators
from referencing import Registry

from benchmarks.engine.bench import Bench, complete, print_table
from orchestra_engine.errors import OrchestraError
from orchestra_engine.progress import track
from orchestra_engine.request import JsonSchema, Request

OUTCOMES = ("valid", "valid, closed early", "length", "typed error", "invalid")


def run(bench: Bench) -> None:
    engine, counts = bench.engine(), {}

    def attempt(row: dict) -> str:
        message = {"role": "user", "content": "Write a short example."}
        request = Request(messages=[message], format=JsonSchema(row["schema"]), max_tokens=512)
        try:
            [done] = complete(engine, [request])
        except OrchestraError as error:
            print(f"{row['id']}: {error}", file=sys.stderr)
            return "typed error"
        if done.finish_reason == "length":
            return "length"
        judge = validators.validator_for(row["schema"])
        judge = judge(row["schema"], registry=Registry(), format_checker=FormatChecker())
        return OUTCOMES[done.closed_early] if judge.is_valid(json.loads(done.text)) else "invalid"

    with ThreadPoolExecutor(16) as pool:
        for path in sorted(bench.data.glob("validator/schemas-*.jsonl")):
            rows = [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]
            outcomes = list(track(pool.map(attempt, rows), path.stem, len(rows)))
            counts[path.stem] = Counter(outcomes)
            counts.setdefault("odd rows", Counter()).update(outcomes[1::2])
    engine.runner.close()
    counts["odd rows"] = counts.pop("odd rows")
    counts["all"] = sum(list(counts.values())[:-1], Counter())
    print_table(
        "Schemas",
        ["", *OUTCOMES, "share valid"],
        (
            [
                name,
                *(n[key] for key in OUTCOMES),
                f"{(n[OUTCOMES[0]] + n[OUTCOMES[1]]) / n.total():.1%}",
            ]
            for name, n in counts.items()
        ),
    )
