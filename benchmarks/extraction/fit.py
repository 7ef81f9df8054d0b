"""Fits the extractor's weights, and prints how they do on schemas that they were not fitted on.

    python -m benchmarks.extraction.fit ../shared/data

It learns from the even rows of chores/extraction.jsonl, and from records.jsonl beside this file,
which is invented and model-labelled.
"""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from orchestra import Context, Orchestra, agent
from orchestra_agents.extractor.agent import MIN_CONFIDENCE
from orchestra_agents.extractor.evidence import Option
from orchestra_agents.extractor.findings import Readings, weighed_findings
from orchestra_agents.extractor.weighing import WEIGHTS_FILE, setup_name, weigh
from orchestra_agents.forms.anchors import Anchors
from orchestra_agents.forms.fields import FormField, form_of
from orchestra_agents.skills.shorthand import agree

FOLDS = 6
PENALTY = 0.3


@dataclass(frozen=True)
class Sample:
    row: dict[str, Any]
    anchors: Anchors
    fields: list[FormField]
    readings: Readings


@agent
async def read(ctx: Context, row: dict[str, Any]) -> Sample:
    fields = list(form_of(row["schema"]).members.values())
    readings = await Readings.gather(ctx, row["text"], fields, "fast")
    return Sample(row, Anchors(row["text"]), fields, readings)


def fit(samples: list[Sample]) -> dict[str, float]:
    """A conditional logit. It is fitted twice, since one feature depends on the weights."""
    forms = [sample.readings.options(sample.anchors, sample.fields) for sample in samples]
    weights = _fit_once(samples, forms)
    for form in forms:
        weigh(form, weights)
    return _fit_once(samples, forms)


def _fit_once(samples: list[Sample], forms: list[dict[str, list[Option]]]) -> dict[str, float]:
    options: list[Option] = []
    right: list[bool] = []
    sizes = []
    for sample, form in zip(samples, forms, strict=True):
        for name, each in form.items():
            wanted = sample.row["expected"][name]
            hits = [agree(option.anchored.value, wanted) for option in each if option.anchored]
            options += each
            right += [*hits, not any(hits)]
            sizes.append(len(each))
    names = sorted({name for option in options for name in option.features})
    table = np.array([[option.features.get(name, 0) for name in names] for option in options])
    group = np.repeat(np.arange(len(sizes)), sizes)
    target = np.array(right) / np.bincount(group, right)[group]
    weights, identity = np.zeros(len(names)), np.eye(len(names))
    for _ in range(30):  # Newton's method, damped
        odds = np.exp(table @ weights)
        chances = odds / np.bincount(group, odds)[group]
        weighted = table * chances[:, None]
        means = np.add.reduceat(weighted, np.cumsum([0, *sizes[:-1]]))
        curvature = table.T @ weighted - means.T @ means + PENALTY * identity
        weights -= np.linalg.solve(curvature, table.T @ (chances - target) + PENALTY * weights) / 2
    return dict(zip(names, weights.round(3).tolist(), strict=True))


def held_out(samples: list[Sample]) -> list[tuple[bool, float]]:
    """For each field, whether it came out right, and its confidence."""
    schemas = [json.dumps(sample.row["schema"]) for sample in samples]
    folds = [sorted(set(schemas)).index(schema) % FOLDS for schema in schemas]
    results = []
    for fold in range(FOLDS):
        weights = fit([sample for sample, at in zip(samples, folds, strict=True) if at != fold])
        for sample in (sample for sample, at in zip(samples, folds, strict=True) if at == fold):
            found = weighed_findings(sample.anchors, sample.fields, sample.readings, weights)
            expected = sample.row["expected"]
            results += [(agree(f.value, expected[name]), f.confidence) for name, f in found.items()]
    return results


def main(orchestra: Orchestra, data: Path) -> None:
    lines = (data / "chores/extraction.jsonl").read_text("utf-8").splitlines()[::2]
    lines += Path(__file__).with_name("records.jsonl").read_text("utf-8").splitlines()
    whole = [orchestra.run_sync(read, json.loads(line)).output for line in lines]
    fitted = {}
    for has_model, has_pointer in (True, True), (True, False), (False, True), (False, False):
        samples = [
            replace(sample, readings=_only(sample.readings, has_model, has_pointer))
            for sample in whole
        ]
        name = setup_name(has_model=has_model, has_pointer=has_pointer)
        fitted[name] = fit(samples)
        right, confidence = np.array(held_out(samples)).T
        is_sure = confidence >= MIN_CONFIDENCE
        print(
            f"{name}: {right.mean():.3f} of {len(right)} fields right; {is_sure.sum()} sure, "
            f"and {right[is_sure].sum():.0f} of those right"
        )
    WEIGHTS_FILE.write_text(json.dumps(fitted, indent=2) + "\n")


def _only(readings: Readings, has_model: bool, has_pointer: bool) -> Readings:
    fillings = readings.fillings if has_model else {}
    return replace(readings, fillings=fillings, pointings=readings.pointings if has_pointer else {})


if __name__ == "__main__":
    with Orchestra(deep_model=None) as orchestra:
        main(orchestra, Path(sys.argv[1]))
