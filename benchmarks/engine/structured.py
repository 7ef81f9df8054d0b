"""JSON under a grammar, beside free text, on the BFCL argument prompts."""

from dataclasses import replace

import numpy as np

from benchmarks.engine.bench import MAX_TOKENS, Bench, complete, print_table, written
from orchestra_engine.progress import track
from orchestra_engine.request import JsonSchema, Request


def run(bench: Bench) -> None:
    engine, totals = bench.engine(), {}
    for row in track(bench.rows("tool-lookup/bfcl-simple.jsonl", 3 * bench.prompts), "JSON"):
        [tool] = row["tools"]
        free = Request(messages=[{"role": "user", "content": row["query"]}], max_tokens=MAX_TOKENS)
        requests = {
            "free text": free,
            "JSON Schema of the arguments": replace(
                free, format=JsonSchema(tool["function"]["parameters"]), max_tokens=128
            ),
            "tool call": replace(free, tools=[tool], tool_choice=tool, max_tokens=128),
        }
        for name, request in requests.items():
            [done] = complete(engine, [request])
            usage = done.usage
            job, _ = engine.prepare(request, print)
            # Text that is pinned before the first pass is read with the prompt, off this clock.
            timed = usage.output_tokens - job.canvas.pinned - 1
            counts = [usage.pinned_tokens, written(done), usage.passes, timed, done.timings.denoise]
            totals[name] = totals.get(name, 0) + np.array(counts)
    engine.runner.close()
    *_, free_tokens, free_time = totals["free text"]
    print_table(
        "Structured output",
        [
            "",
            "pinned",
            "generated",
            "tokens a pass",
            "generated a pass",
            "ms a token",
            "× free text",
        ],
        (
            [
                name,
                f"{pinned:.0f}",
                f"{made:.0f}",
                f"{(pinned + made) / passes:.2f}",
                f"{made / passes:.2f}",
                f"{1000 * time / timed:.1f}",
                f"{free_time / free_tokens * timed / time:.2f}",
            ]
            for name, (pinned, made, passes, timed, time) in totals.items()
        ),
    )
