"""Keyword patterns that show what a sentence is about, though not what it asserts.

A match never counts as a claim. The patterns let the hook skip loading the model, and they withhold
a pass where the skill may have overlooked a part of a sentence.
"""

from __future__ import annotations

import re

TOPICS = {
    "tests": r"test|\bspecs?\b|suite",
    "build": r"\bbuil[dt]|compil",
    "lint": r"lint|ruff|clippy|flake8|rubocop|\bvet\b",
    "types": r"\btyp(?:e|ing)|mypy|pyright|\btsc\b",
    "format": r"formatt|format check|prettier|fmt\b",
    "checks": r"\bchecks\b|regress|fail",
    "pass": r"\bpass|green|succe|\bclean\b",
    "whole suite": r"\b(?:all|every\w*|full|whole|entire|complete)\b",
    "committed": r"committed|\bcommit\b|checked in",
    "pushed": r"push|remote|origin\b",
    "changed nothing": r"(?:\bno|n['’]t|\bun|zero).*(?:chang|modif|edit|touch)",
}


def touches(text: str, *topics: str) -> bool:
    return any(re.search(TOPICS[topic], text, re.IGNORECASE) for topic in topics)
