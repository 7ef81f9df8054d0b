"""Trains the general skills: `python -m training.general forms`, `choices` or `matching`.

A stage of training goes on from the one before, and a stopped run resumes. Afterwards,
`python -m benchmarks.eval.fit` fits their confidence again.
"""

from __future__ import annotations

import argparse
import random
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from orchestra_agents.skills.general import BACKBONE, GeneralSkill, weights_of
from orchestra_engine.local.options import Options
from orchestra_engine.settings import read_settings
from orchestra_engine.slots import KINDS, SlotForm
from orchestra_engine.training.records.embedder import train_embedder
from orchestra_engine.training.records.trainer import SlotTrainer
from training.general import public
from training.general.rows import (
    FormRow,
    LineRow,
    ToolRow,
    written_arguments,
    written_forms,
    written_lines,
    written_tools,
)
from training.general.samples import line_matching, sample_of, tool_matching
from training.shipping import compressible

Stage = list[FormRow | ToolRow | LineRow]


def forms(sources: Path) -> Iterator[Stage]:
    calls, choices = public.seal_tools(sources)
    spoken = [*public.nlu_plus_plus(sources), *public.slurp(sources)]
    yield [*calls, *choices, *choices, *spoken]
    first = {"documents": 147, "messages": 248, "requests": 168, "short": 110}
    written = [row for kind, count in first.items() for row in written_forms(slice(count), kind)]
    yield [*written, *written_arguments(slice(120))]
    some = random.Random(0).sample([*calls, *spoken], 1500)
    yield [*written_forms() * 2, *written_forms(kind="durations") * 3, *written_arguments(), *some]


def choices(sources: Path) -> Iterator[Stage]:
    tools, lines = written_tools(slice(331)), written_lines()
    yield [*public.seal_tools(sources)[1], *tools, *tools, *lines]


def in_stages(stages: Iterator[Stage], work: Path) -> bytes:
    trainer, skill = SlotTrainer(BACKBONE, Options()), None
    for number, rows in enumerate(stages, 1):
        draw = random.Random(number)
        draw.shuffle(rows)
        path = trainer.train_general([sample_of(row, draw) for row in rows], work, skill)
        skill = SlotForm(BACKBONE, KINDS, path.read_bytes())
    assert skill
    return skill.weights


def embedder(sources: Path, work: Path) -> bytes:
    draw, rows = random.Random(0), (written_tools(), public.seal_tools(sources)[1])
    samples = []
    for _ in range(2):
        epoch = [*tool_matching(*rows, draw), *line_matching(written_lines())]
        samples += draw.sample(epoch, len(epoch))
    return train_embedder(BACKBONE, samples, work, Options())


def main() -> None:
    cache = read_settings().cache_dir / "training"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("skill", choices=get_args(GeneralSkill))
    parser.add_argument("--sources", type=Path, default=cache, help="for the public sets' clones")
    parser.add_argument("--work", type=Path, default=cache, help="for checkpoints")
    options = parser.parse_args()
    public.clone(options.sources)
    if options.skill == "matching":
        weights = embedder(options.sources, options.work)
    else:
        stages = {"forms": forms, "choices": choices}[options.skill](options.sources)
        weights = in_stages(stages, options.work)
    weights_of(options.skill).write_bytes(compressible(weights))


if __name__ == "__main__":
    main()
