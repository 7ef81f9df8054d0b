"""Scores an agent on rows whose answers are known."""

from orchestra.evaluation.result import Evaluation
from orchestra.evaluation.running import evaluate

__all__ = ["Evaluation", "evaluate"]
