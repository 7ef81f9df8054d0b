"""Rebuilds the skill that reads claims: `python -m training.claims`.

It trains on the lines in `claims/`, and prints how well those of `held_out.txt` are read.
"""

from __future__ import annotations

import argparse
import random
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import anyio
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save

from orchestra_agents.coding.claims.form import BACKBONE, SLOTS, WEIGHTS
from orchestra_agents.coding.claims.statements import SURE
from orchestra_engine.local.options import Options
from orchestra_engine.local.records.model import RecordModel
from orchestra_engine.request import Request
from orchestra_engine.slots import SlotForm, SlotReading, SlotSample
from training.claim_sentences import augmented, read_lines, sample_of, wordings


def samples(*, held_out: bool) -> list[SlotSample]:
    lines, vary = [*read_lines(held_out=held_out)], wordings if held_out else augmented
    return [*map(sample_of, vary(lines, random.Random(0)))]


def train(backbone: str, weights: Path) -> None:
    from orchestra_engine.training.records.trainer import SlotTrainer

    taught = samples(held_out=False)
    with tempfile.TemporaryDirectory() as work:
        trainer = SlotTrainer(backbone, Options())
        tensors = load_file(trainer.train(SLOTS, lambda _: taught, Path(work), threading.Event()))
    # The head is served in int8, so it loses nothing by being stored as the adapter is.
    halved = {name: tensors[name].astype(bfloat16) for name in ("head.weight", "embeddings")}
    weights.write_bytes(save(tensors | halved))


async def read(form: SlotForm, texts: Sequence[str]) -> list[Sequence[SlotReading | None]]:
    model, found = RecordModel(form.backbone), []
    for text in texts:
        async for chunk in model.stream(Request(prompt=text, form=form)):
            found += [chunk.completion.slots] if chunk.completion else []
    await model.aclose()
    return found


def report(form: SlotForm) -> None:
    held = samples(held_out=True)
    found = anyio.run(read, form, [sample.text for sample in held])
    print(f"{len(held)} held-out sentences\n\n| Slot | Right | Sure | Right when sure |")
    print("|---|--:|--:|--:|")
    for index, slot in enumerate(SLOTS):
        marks = [
            ([*reading.values] == [*sample.answers[index]], reading.probabilities[0] >= SURE)
            for sample, readings in zip(held, found, strict=True)
            if (reading := readings[index]) and slot.options
        ]
        if sure := [is_right for is_right, is_sure in marks if is_sure]:
            shares = sum(r for r, _ in marks) / len(marks), len(sure) / len(marks)
            print(
                f"| {slot.name} | {shares[0]:.3f} | {shares[1]:.3f} | {sum(sure) / len(sure):.3f} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default=BACKBONE)
    parser.add_argument("--weights", type=Path, default=WEIGHTS)
    parser.add_argument("--score-only", action="store_true", help="of the weights that are there")
    args = parser.parse_args()
    if not args.score_only:
        train(args.backbone, args.weights)
    report(SlotForm(args.backbone, SLOTS, args.weights.read_bytes()))


if __name__ == "__main__":
    main()
