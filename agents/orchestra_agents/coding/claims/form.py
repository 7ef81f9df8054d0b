"""The slots of the skill that reads claims. Its weights were trained on them, in this order."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import get_args

from orchestra_agents.coding.activity.report import CheckKind
from orchestra_engine.slots import DEFAULT_BACKBONE, Slot, SlotForm

BACKBONE = DEFAULT_BACKBONE
WEIGHTS = Path(__file__).with_name("skill") / "weights.safetensors"

KINDS: dict[str, CheckKind | None] = {kind: kind for kind in get_args(CheckKind)} | {"checks": None}
"""The checks that a sentence may refer to. "checks" stands for all that were run."""

ASSERTIONS = (
    *(f"{kind} pass" for kind in KINDS),
    *(f"{kind} fail" for kind in KINDS if kind != "format"),
    *(f"ran {kind}" for kind in get_args(CheckKind)),
    *(f"skipped {kind}" for kind in get_args(CheckKind) if kind != "format"),
    *("installed", "committed", "not committed", "pushed", "not pushed", "released"),
    *("changed nothing", "reverted", "looked", "unrelated failure"),
)
SCOPES = ("all", "whole suite", "new", "failed before", "except", "no warnings", "no skips", "only")
CONTENTS = ("edit", "fact", "plan", "courtesy")
"""What a sentence may contain besides assertions.

A "fact" is anything that no tool call can confirm, including a hedge. A "plan" also covers an
option, a condition, an instruction or a question.
"""

OPTIONS = {"asserts": ASSERTIONS, "scope": SCOPES, "holds": CONTENTS}
EDITS = ("added", "removed", "changed", "fixed", "behaviour", "untouched")
PHRASES = ("passing", "failing", "ran", *EDITS, "fact", "courtesy")
"""The slots that point at spans of the sentence.

"passing" and "failing" point at the counts and names that say which tests are meant.
"""

SLOTS = (
    *(Slot(name=name, options=options, many=True) for name, options in OPTIONS.items()),
    *(Slot(name=name, points=True, many=True, is_exclusive=True) for name in PHRASES),
)


@cache
def claims_form() -> SlotForm:
    return SlotForm(BACKBONE, SLOTS, WEIGHTS.read_bytes(), is_builtin=True)
