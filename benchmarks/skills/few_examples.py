"""How much the general skill gives to teaching from few examples, against a cold start.

    python -m benchmarks.skills.few_examples [--rows 100]

It trains on the first training rows of the bookings, and scores whole records on the test rows.
"""

import argparse
import json
import statistics
import tempfile
import threading
from pathlib import Path

import anyio

from benchmarks.skills.scores import DATA, rows_of
from orchestra import Extractor, Orchestra, Skill
from orchestra.teaching.examples import Example
from orchestra.teaching.planning import plan_slots
from orchestra.teaching.run import new_skill
from orchestra.teaching.variations import Variations
from orchestra_agents.skills.folder import SLOT_WEIGHTS, write_skill
from orchestra_agents.skills.general import BACKBONE, load_general
from orchestra_agents.skills.shorthand import Shorthand, agree
from orchestra_engine.local.options import Options
from orchestra_engine.training.records.trainer import SlotTrainer


async def main(chore: Path, count: int) -> None:
    schema, test = json.loads((chore / "schema.json").read_bytes()), rows_of(chore)
    pairs = [(row["text"], row["expected"]) for row in rows_of(chore, "train")[:count]]
    examples = [Example("", text, record) for text, record in pairs]
    plan = plan_slots(Shorthand(schema).fields, pairs)
    epoch = Variations(plan.slots, [plan.sample(*pair) for pair in pairs]).epoch
    trainer = SlotTrainer(BACKBONE, Options())
    for name, start in ("the general skill", load_general("forms")), ("cold", None):
        with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as folder:
            path = trainer.train(plan.slots, epoch, Path(work), threading.Event(), start)
            files = {SLOT_WEIGHTS: path.read_bytes()}
            write_skill(Path(folder), new_skill(schema, plan, examples, BACKBONE, 0.05, files))
            async with Orchestra(None) as orchestra:
                agent = Extractor(skill=Skill(folder))
                outputs = (await orchestra.map(agent, [row["text"] for row in test])).output
        right = [agree(o.value, row["expected"]) for o, row in zip(outputs, test, strict=True)]
        print(f"From {name}: {statistics.fmean(right):.3f} of {len(test)} records", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--chore", type=Path, default=DATA / "book-restaurant")
    options = parser.parse_args()
    anyio.run(main, options.chore, options.rows)
