"""The one way in which the built-in sub-agents turn scores into a probability."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

CALIBRATION_FILE = Path(__file__).with_name("calibration.json")
"""Logistic weights by name, written by `python -m benchmarks.eval.fit`."""
_LEAST = 1e-4


def probability(name: str, features: Mapping[str, float]) -> float:
    weights = _calibrations()[name]
    logit = weights["bias"] + sum(weights[key] * value for key, value in features.items())
    return (1 + math.tanh(logit / 2)) / 2


def log_odds(probability: float) -> float:
    """Returns the log-odds, bounded so that a network's certainty cannot outweigh all else."""
    return math.log((probability + _LEAST) / (max(1 - probability, 0) + _LEAST))


@cache
def _calibrations() -> dict[str, dict[str, float]]:
    return dict(json.loads(CALIBRATION_FILE.read_bytes()))
