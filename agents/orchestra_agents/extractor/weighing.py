"""From evidence to probabilities, by weights that `python -m benchmarks.extraction.fit` fits."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from orchestra_agents.extractor.evidence import Option

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
RIVAL = "rival"
"""The feature that says how likely the same words are to be another field's value."""


@cache
def weights_for(*, has_model: bool, has_pointer: bool) -> dict[str, float]:
    weights: dict[str, dict[str, float]] = json.loads(WEIGHTS_FILE.read_bytes())
    return weights[setup_name(has_model=has_model, has_pointer=has_pointer)]


def setup_name(*, has_model: bool, has_pointer: bool) -> str:
    return " and ".join(["model"] * has_model + ["pointer"] * has_pointer) or "exact"


def weigh(form: Mapping[str, list[Option]], weights: Mapping[str, float]) -> dict[str, list[float]]:
    """The probability of each option of each field. Sets each option's `RIVAL`."""
    alone = {**weights, RIVAL: 0.0}
    claims = [
        (name, option, span, chance)
        for name, options in form.items()
        for option, chance in zip(options, _softmax(options, alone), strict=True)
        if option.anchored and (span := option.anchored.span)
    ]
    likely = [claim for claim in claims if claim[3] > 0.05]
    for name, option, span, _ in claims:
        rivals = (p for other, _, place, p in likely if other != name and span.overlaps(place))
        option.features[RIVAL] = max(rivals, default=0.0)
    return {name: _softmax(options, weights) for name, options in form.items()}


def _softmax(options: list[Option], weights: Mapping[str, float]) -> list[float]:
    odds = [
        math.exp(sum(weights.get(name, 0) * amount for name, amount in option.features.items()))
        for option in options
    ]
    total = sum(odds)
    return [each / total for each in odds]
