"""Teaches each chore of ../shared/data/teach with the defaults, and scores it on the test rows.

    python -m benchmarks.skills.scores FOLDER [CHORE ...]

CHORE+ also trains on the chore's more.jsonl. A skill that FOLDER already holds is not taught again.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import anyio

from benchmarks.engine.bench import print_table
from orchestra import Extractor, Orchestra, Skill, teach
from orchestra_agents.skills.binomial import highest_rate, lowest_rate
from orchestra_agents.skills.shorthand import agree, comparison_key

DATA = Path("../shared/data/teach")
OFF_TOPIC_ROWS = 20
"""From each of the other chores."""


def rows_of(chore: Path, name: str = "test") -> list[dict]:
    return [json.loads(line) for line in (chore / f"{name}.jsonl").read_text("utf-8").splitlines()]


def item_f1(pairs: list[tuple[dict, dict]]) -> float:
    def items(record: dict) -> set:
        return {(name, comparison_key(item)) for name, values in record.items() for item in values}

    sets = [(items(found), items(wanted)) for found, wanted in pairs]
    return 2 * sum(len(a & b) for a, b in sets) / sum(len(a) + len(b) for a, b in sets)


async def score(orchestra: Orchestra, skill: Skill, chore: Path) -> list[str]:
    rows, agent = rows_of(chore), Extractor(skill=skill)
    others = [each for each in chore.parent.iterdir() if each.is_dir() and each != chore]
    off_topic = [row["text"][:300] for each in others for row in rows_of(each)[:OFF_TOPIC_ROWS]]
    result = await orchestra.map(agent, [row["text"] for row in rows])
    pairs = [(o.value, row["expected"]) for o, row in zip(result.output, rows, strict=True)]
    right = [agree(*pair) for pair in pairs]
    answered = [is_right for is_right, o in zip(right, result.output, strict=True) if not o.unsure]
    wrong = answered.count(False)
    low, high = (bound(wrong, len(answered), 0.025) for bound in (lowest_rate, highest_rate))
    has_lists = all(isinstance(value, list) for value in rows[0]["expected"].values())
    taken = sum(not output.unsure for output in (await orchestra.map(agent, off_topic)).output)
    return [
        f"{skill.name}, {len(rows)}",
        f"{statistics.fmean(right):.3f}" + (f" (F1 {item_f1(pairs):.3f})" if has_lists else ""),
        f"{len(answered) / len(rows):.2f}",
        f"{wrong / len(answered):.3f} ({low:.3f}-{high:.3f})" if answered else "",
        f"{result.usage.passes / len(rows):.2f}",
        f"{taken} of {len(off_topic)}",
    ]


async def main(options: argparse.Namespace) -> None:
    names = options.chores or sorted(each.name for each in options.data.iterdir() if each.is_dir())
    scores = []
    async with Orchestra(deep_model="none") as orchestra:
        for name in names:
            chore, folder = options.data / name.removesuffix("+"), options.folder / name
            if not (folder / "skill.json").exists():
                schema = json.loads((chore / "schema.json").read_text("utf-8"))
                rows = rows_of(chore, "train") + (rows_of(chore, "more") if "+" in name else [])
                began = time.perf_counter()
                print(await teach(orchestra, schema, rows, folder))
                print(f"{name} took {time.perf_counter() - began:.0f} s.\n", flush=True)
            scores.append(await score(orchestra, Skill(folder), chore))
    header = ["Test rows", "Right", "Answered", "Wrong among those (95% interval)", "Passes"]
    print_table("Whole records", [*header, "Other chores' texts answered"], scores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("chores", nargs="*")
    parser.add_argument("--data", type=Path, default=DATA)
    anyio.run(main, parser.parse_args())
