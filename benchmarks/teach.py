"""Teaches each chore of ../shared/data/teach with the defaults, and scores it on the test rows.

    python -m benchmarks.teach FOLDER [CHORE ...] [--speed]

A skill that FOLDER already holds is not taught again. Keep the machine idle for --speed.
"""

import argparse
import json
import shutil
import statistics
import time
from dataclasses import replace
from pathlib import Path

import anyio

from benchmarks.engine.bench import print_table
from orchestra import Extractor, Orchestra, Skill, teach
from orchestra.teaching.chore import Chore
from orchestra.teaching.examples import Example
from orchestra_agents.skills.binomial import highest_rate, lowest_rate
from orchestra_agents.skills.shorthand import agree

STRANGERS = 40
TIMED = 24


def rows_of(chore: Path) -> list[dict]:
    return [json.loads(line) for line in (chore / "test.jsonl").read_text("utf-8").splitlines()]


async def score(orchestra: Orchestra, skill: Skill, chore: Path) -> list[str]:
    rows, agent = rows_of(chore), Extractor(skill=skill)
    others = [each for each in chore.parent.iterdir() if each.is_dir() and each != chore]
    strangers = [row["text"][:300] for each in others for row in rows_of(each)[: STRANGERS // 2]]
    texts = [row["text"] for row in rows] + strangers
    outputs = (await orchestra.map(agent, texts, concurrency=16)).output
    right = [agree(o.value, row["expected"]) for o, row in zip(outputs, rows, strict=False)]
    answered = [is_right for is_right, o in zip(right, outputs, strict=False) if not o.unsure]
    wrong = answered.count(False)
    low, high = (bound(wrong, len(answered), 0.025) for bound in (lowest_rate, highest_rate))
    return [
        f"{chore.name}, {len(rows)}",
        f"{skill.manifest.report['untaught']['right']:.2f}",
        f"{statistics.fmean(right):.2f}",
        f"{len(answered) / len(rows):.2f}",
        f"{wrong / len(answered):.3f} ({low:.3f}-{high:.3f})" if answered else "",
        f"{sum(not o.unsure for o in outputs[len(rows) :])} of {len(strangers)}",
    ]


async def speed(orchestra: Orchestra, skill: Skill, chore: Path, scratch: Path) -> None:
    texts, untaught = [row["text"] for row in rows_of(chore)], Chore(skill.manifest.schema_)
    folders = [
        shutil.copytree(skill.folder, scratch / str(n), dirs_exist_ok=True) for n in range(4)
    ]
    async with orchestra.context("speed") as ctx:

        async def timed(call) -> float:
            began = time.perf_counter()
            await call
            return time.perf_counter() - began

        async def rate(adapters: list, batch: list[str]) -> float:
            requests = [
                replace(skill.shorthand.request(text), adapter=adapter, max_tokens=15)
                for text, adapter in zip(batch, adapters, strict=True)
            ]
            began = time.perf_counter()
            done = await ctx.gather(*map(ctx.complete, requests))
            return sum(each.usage.output_tokens for each in done) / (time.perf_counter() - began)

        alone = [
            (
                await timed(ctx.run(Extractor(skill=skill), text)),
                await timed(untaught.untaught(ctx, Example("", text), deep=False)),
            )
            for text in texts[: TIMED + 1]
        ]
        kinds = [list(map(str, folders)) * 2, [None] * 8]
        rates = [
            [await rate(kind, texts[at : at + 8]) for kind in kinds] for at in range(32, 112, 8)
        ]
    taught, plain = (statistics.median(column) for column in zip(*alone[1:], strict=True))
    mixed, bare = (statistics.median(column) for column in zip(*rates[1:], strict=True))
    print_table(
        f"Speed on {chore.name}",
        ["", "skills", "no skill", "ratio"],
        [
            [
                "one request, ms",
                f"{1e3 * taught:.0f}",
                f"{1e3 * plain:.0f}",
                f"{plain / taught:.2f}",
            ],
            [
                "eight at once, tokens a second",
                f"{mixed:.0f}",
                f"{bare:.0f}",
                f"{mixed / bare:.2f}",
            ],
        ],
    )


async def main(options: argparse.Namespace) -> None:
    chores = [options.data / name for name in options.chores]
    chores = chores or sorted(each for each in options.data.iterdir() if each.is_dir())
    scores = []
    async with Orchestra(deep_model="none") as orchestra:
        for chore in chores:
            if not ((folder := options.folder / chore.name) / "skill.json").exists():
                schema = json.loads((chore / "schema.json").read_text("utf-8"))
                print(await teach(orchestra, schema, chore / "train.jsonl", folder), flush=True)
            if options.speed:
                await speed(orchestra, Skill(folder), chore, options.folder / "copies")
            else:
                scores.append(await score(orchestra, Skill(folder), chore))
    if scores:
        header = ["Test rows", "Untaught", "Taught", "Answered", "Wrong among those (95% interval)"]
        print_table("Whole records", [*header, "Other chores' texts answered"], scores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("chores", nargs="*")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--data", type=Path, default=Path("../shared/data/teach"))
    anyio.run(main, parser.parse_args())
