"""Turns the labelled lines in `claims/` into samples. `claims/README.md` gives the notation."""

from __future__ import annotations

import math
import random
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestra_agents.coding.claims.form import EDITS, KINDS, OPTIONS, SLOTS
from orchestra_agents.coding.claims.sentences import Sentence
from orchestra_engine.slots import SlotSample, Value

FOLDER = Path(__file__).with_name("claims")
FILLERS: dict[str, list[str]] = tomllib.loads((FOLDER / "fillers.toml").read_text("utf-8"))
FRAMES: dict[str, list[str]] = tomllib.loads((FOLDER / "frames.toml").read_text("utf-8"))
COMMON = 60
"""A label on fewer lines than this counts as rare, and its lines are oversampled."""

_LABELS = {
    **{f"{kind}+": f"{kind} pass" for kind in KINDS},
    **{f"{kind}-": f"{kind} fail" for kind in KINDS},
    **{f"{kind}>": f"ran {kind}" for kind in KINDS},
    **{f"{kind}0": f"skipped {kind}" for kind in KINDS},
    **{"commit": "committed", "commit0": "not committed", "push": "pushed", "push0": "not pushed"},
    **{"install": "installed", "release": "released", "unchanged": "changed nothing"},
    **{"revert": "reverted", "look": "looked", "excuse": "unrelated failure", "other": "fact"},
    **{"suite": "whole suite", "mended": "failed before"},
    **{"nowarn": "no warnings", "noskip": "no skips"},
}
_TAGS = dict(
    zip("pxradcfbuok", ("passing", "failing", "ran", *EDITS, "fact", "courtesy"), strict=True)
)
_CHOICE = re.compile(r"<([^<>]*\|[^<>]*)>")
_NAME = re.compile(r"\$([A-Z]+|y|=)")
_TAGGED = re.compile(r"\{([a-z]) ([^{}]*)\}")


@dataclass(frozen=True)
class Line:
    text: str
    labels: frozenset[str]
    heading: str = ""


def read_lines(*, held_out: bool) -> Iterator[Line]:
    for path in sorted(p for p in FOLDER.glob("*.txt") if (p.stem == "held_out") == held_out):
        shared: list[str] = []
        for row in path.read_text("utf-8").splitlines():
            if row.startswith("# "):
                shared = row[2:].replace("-", "", row == "# -").split()
                continue
            text, _, own = row.partition(" :: ")
            heading, _, text = text.rpartition(" >> ")
            labels = frozenset(_LABELS.get(label, label) for label in [*shared, *own.split()])
            if labels in ({"fact"}, {"courtesy"}):
                text = f"{{{'o' if 'fact' in labels else 'k'} {text}}}"
            yield Line(text, labels, heading)


def wordings(lines: Sequence[Line], draw: random.Random) -> list[Line]:
    """Expands each line's template into one random wording, with no other augmentation."""
    return [
        replace(line, text=_filled(line.text, draw), heading=_filled(line.heading, draw))
        for line in lines
    ]


def augmented(lines: Sequence[Line], draw: random.Random) -> list[Line]:
    """Expands each line into many wordings, and adds joined and reframed sentences.

    A line gets more wordings if its template allows more variety or it has a rare label.
    """
    counts = Counter(label for line in lines for label in line.labels)

    def repeats(line: Line) -> int:
        rarest = min((counts[label] for label in line.labels), default=COMMON)
        weight = 1.7 if "{k" in line.text else max(1, COMMON / rarest) ** 0.4
        return round(weight * min(3.8 + 1.5 * _variety(line.text), 18))

    plain = wordings([line for line in lines for _ in range(repeats(line))], draw)
    whole = [line for line in plain if not line.heading and _is_a_clause(line)]
    whole = [line for line in whole if line.labels or "{k" not in line.text]
    on_work = [line for line in whole if not line.labels & {"fact", "plan", "courtesy"}]
    pairs = ((draw.choice(on_work), draw.choice(whole)) for _ in range(len(plain) // 4))
    joined = [line for pair in pairs if (line := _joined(*draw.sample(pair, 2), draw))]
    states = [line for line in plain if not line.heading and _is_a_state(line)]
    reframed = [_reframed(draw.choice(states), draw) for _ in range(len(plain) // 12)]
    return [_decorated(line, draw) for line in [*plain, *joined, *reframed]]


def sample_of(line: Line) -> SlotSample:
    text, places = "", {name: list[Value]() for name in _TAGS.values()}
    shift = len(line.heading) + bool(line.heading)
    pieces = _TAGGED.split(line.text)
    for before, tag, phrase in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=False):
        start = shift + len(text) + len(before)
        places[_TAGS[tag]].append((start, start + len(phrase)))
        text += before + phrase
    text += pieces[-1]
    labels = {*line.labels, *(name for name in ("fact", "courtesy") if places[name])}
    labels |= {"edit"} if any(places[name] for name in EDITS) else set()
    assert labels <= {option for options in OPTIONS.values() for option in options}, line
    # If the whole line is a fact or a plan, the per-word loss would swamp the loss on the options.
    if labels in ({"fact"}, {"plan"}) or ("fact" in labels and not places["fact"]):
        del places["fact"]
    answers: dict[int, Sequence[Value]] = {
        index: places[slot.name]
        if slot.points
        else [at for at, option in enumerate(slot.options) if option in labels]
        for index, slot in enumerate(SLOTS)
        if not slot.points or slot.name in places
    }
    return SlotSample(Sentence(text, 0, len(text), line.heading).prompt, answers)


def _variety(text: str) -> float:
    """Estimates how varied a template is, as the bits needed to choose one of its wordings."""
    choices = sum(math.log2(choice.count("|") + 1) for choice in _CHOICE.findall(text))
    return choices + sum(4 if name in "XY" else 1 for name in _NAME.findall(text))


def _filled(text: str, draw: random.Random) -> str:
    count = ""

    def filler(name: re.Match[str]) -> str:
        nonlocal count
        if name[1] == "N":
            count = str(round(10 ** draw.uniform(0.4, 2.9)))
        if name[1] in "N=M":
            return str(draw.randint(2, 9)) if name[1] == "M" else count
        chosen = _filled(draw.choice(FILLERS[name[1].upper()]), draw)
        return _lowered(chosen) if name[1] == "y" else chosen

    text = _NAME.sub(filler, _CHOICE.sub(lambda choice: draw.choice(choice[1].split("|")), text))
    return text


def _recased(text: str, case: str) -> str:
    return re.sub(r"^(\{. )?(\w)", lambda m: (m[1] or "") + getattr(m[2], case)(), text)


def _lowered(text: str) -> str:
    return text if re.match(r"(\{. )?(I\b|[A-Z]{2})", text) else _recased(text, "lower")


def _bare(line: Line) -> str:
    return _TAGGED.sub(r"\2", line.text)


def _without_full_stop(text: str) -> str:
    return re.sub(r"\.(\}?)$", r"\1", text)


def _is_a_clause(line: Line) -> bool:
    text = _bare(line)
    return text.endswith(".") and 2 <= text.count(" ") <= 12 and ":" not in text


def _is_a_state(line: Line) -> bool:
    """Returns whether the line is a short present-tense claim that a check passes.

    A template from `frames.toml` can turn such a claim into a goal or a hedge.
    """
    text = _bare(line)
    is_result = any(label.endswith(" pass") for label in line.labels)
    is_plain = not re.search(r"\b(I|now|again|\w+ed|went|came|was|were|so|but)\b|[,;:|\[]", text)
    return is_result and is_plain and "{o" not in line.text and text.count(" ") <= 7


def _joined(first: Line, second: Line, draw: random.Random) -> Line | None:
    """Joins two lines into one sentence, or returns None if that makes the labels ambiguous."""
    topics = [
        {word for label in line.labels for word in label.split()} & {*KINDS, "committed", "pushed"}
        for line in (first, second)
    ]
    if topics[0] & topics[1] or "checks" in topics[0] | topics[1] or "plan" in first.labels:
        return None
    is_aside = second.labels & {"plan", "courtesy"} or "fact" in first.labels
    joint = draw.choice(FRAMES["loose_joints" if is_aside else "joints"])
    return Line(
        _without_full_stop(first.text) + joint + _lowered(second.text), first.labels | second.labels
    )


def _reframed(line: Line, draw: random.Random) -> Line:
    text, kind = (
        _without_full_stop(_bare(line)),
        draw.choice(["aims", "plans", "hedges", "affirmations"]),
    )
    frame = _filled(draw.choice(FRAMES[kind]), draw)
    if kind == "aims":
        return Line(text, frozenset({"plan"}), frame)
    if kind == "affirmations":
        return replace(line, text=frame.format(_lowered(_without_full_stop(line.text))))
    text = frame.format(_lowered(text))
    return Line(
        *((text, frozenset({"plan"})) if kind == "plans" else (f"{{o {text}}}", frozenset()))
    )


def _decorated(line: Line, draw: random.Random) -> Line:
    """Randomly adds Markdown, status marks or a heading, and varies the case and the full stop."""
    text, heading, chance = line.text, line.heading, draw.random()
    text = _without_full_stop(text) if draw.random() < 0.25 else text
    is_on_work = not line.labels & {"plan", "courtesy"} and "{k" not in text
    if not text.startswith(("|", "[")):
        text = _recased(text, "lower" if draw.random() < 0.05 else "upper")
        if chance < 0.04:
            text = f"**{text}**"
        elif chance < 0.12 and is_on_work:
            text = draw.choice(FRAMES["marks"]).format(text)
    if not heading and draw.random() < 0.2:
        kind = "aims" if line.labels == {"plan"} else "headings"
        heading = _filled(draw.choice(FRAMES[kind]), draw)
    return Line(text, line.labels, heading)
