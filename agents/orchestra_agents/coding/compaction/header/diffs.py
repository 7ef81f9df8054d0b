"""Folds a file's edits into its net change."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import groupby

DEFINITION = re.compile(
    r"(?:(?:export|pub|async|static|public|private|default) )*"
    r"(?:def|class|function|func|fun|fn|impl|struct|interface|enum|trait) "
)
_LINE_NUMBER = re.compile(r"^ *\d+[→\t:|]")
_ELIDED = " [...]"
_MIN_OVERLAP_CHARACTERS = 12
"""Shorter text is too common to show that two edits overlap."""
_RECENT_HUNKS = 40
"""An edit is compared only with this many recent hunks, which keeps a long history linear."""
_MAX_PAIRS = 1_000_000
"""Beyond this many pairs of lines, very common lines are not used to line the sides up."""


@dataclass(frozen=True)
class Hunk:
    """A stretch of a file as it was at first, and as it is now."""

    step: int
    lines: tuple[str, ...] = ()
    """Each begins with a space, `+` or `-`."""
    script: str = ""
    """The command that made a change whose lines the history does not show. It replaces `lines`."""
    place: str = ""
    """The enclosing definition, such as `def parse`."""
    reworked: frozenset[str] = field(default=frozenset(), compare=False)
    """The lines that edits added. In a new file, these are the lines that took the most work."""

    def side(self, sign: str) -> str:
        return "\n".join(line[1:] for line in self.lines if line[:1] in (" ", sign))


def apply_edit(hunks: Sequence[Hunk], old: str, new: str, step: int, place: str = "") -> list[Hunk]:
    """Returns the hunks after one more edit, which is merged with the hunks that it overlaps."""
    apart = []
    reworked = {f"+{line}" for line in set(new.split("\n")) - set(old.split("\n")) if old and line}
    for hunk in reversed(hunks[-_RECENT_HUNKS:]):
        current = hunk.side("+")
        ends = _overhang(current, old) if current and old else None
        if ends is None:
            apart.append(hunk)
            continue
        reworked |= hunk.reworked
        place = hunk.place if ends[0] else place or hunk.place
        old = f"{ends[0]}{old}{ends[1]}".replace(current, hunk.side("-"), 1)
        new = f"{ends[0]}{new}{ends[1]}"
    lines = tuple(_diff(old, new))
    joined = [Hunk(step, lines, "", place, frozenset(reworked))] if old != new else []
    return [*hunks[:-_RECENT_HUNKS], *reversed(apart), *joined]


def trimmed(hunk: Hunk, context: int) -> list[Hunk]:
    """Splits a hunk into its separate changes, each with `context` lines around it."""
    if not hunk.lines:
        return [hunk]
    changed = [index for index, line in enumerate(hunk.lines) if line[0] != " "]
    near = {index + d for index in changed for d in range(-context, context + 1)}
    found, place = [], hunk.place
    for is_near, group in groupby(enumerate(hunk.lines), lambda pair: pair[0] in near):
        lines = tuple(line for _, line in group)
        found += [replace(hunk, lines=lines, place=place)] if is_near else []
        place = next((defined(ln[1:]) for ln in reversed(lines) if _is_definition(ln)), place)
    return found


def added_only(hunk: Hunk) -> Hunk:
    """Reduces a hunk to its non-blank added lines, with a marker in place of the others."""
    lines: list[str] = []
    shown = (line for line in hunk.lines if line[1:].strip())
    for is_added, group in groupby(shown, lambda line: line[0] == "+"):
        lines += group if is_added else [_ELIDED]
    inner = lines[lines[:1] == [_ELIDED] : len(lines) - (lines[-1:] == [_ELIDED])]
    # With added lines alone, it would be read back as a new file.
    return replace(hunk, lines=(*inner, _ELIDED) if _ELIDED not in inner else tuple(inner))


def beginning(hunk: Hunk, count: int) -> Hunk:
    return replace(
        hunk, lines=(*hunk.lines[:count], f" [... {len(hunk.lines) - count} more lines]")
    )


def enclosing(text: str, view: str) -> str | None:
    """Finds the definition that encloses the start of `text`, if a `view` of its file shows it."""
    telling = [line for line in text.split("\n") if len(line.strip()) >= _MIN_OVERLAP_CHARACTERS][
        :8
    ]
    if not telling or view.count(telling[0].strip()) != 1:
        return None
    at = view.index(telling[0].strip())
    if not all(line.strip() in view[at : at + 2 * len(text) + 100] for line in telling):
        return None
    indent, above = len(telling[0]) - len(telling[0].lstrip()), view[:at].split("\n")[:-1]
    for line in (_LINE_NUMBER.sub("", line) for line in reversed(above)):
        if line.strip() and len(line) - len(line.lstrip()) < indent:
            if DEFINITION.match(line.lstrip()):
                return defined(line)
            is_closing = line.lstrip()[0] in ")]#"
            indent = indent if is_closing else len(line) - len(line.lstrip())
    return None


def defined(line: str) -> str:
    return re.split(r"(?<=\w)[(:<\[]| {", line.strip(), maxsplit=1)[0][:80]


def abridged(hunk: Hunk, signs: str, lead: int = 1) -> Hunk:
    """Shortens a hunk to its reworked lines and the first `lead` lines of each block or definition.

    Only lines that begin with one of `signs` are considered.
    """
    lines: list[str] = []
    for sign, group in groupby(hunk.lines, lambda line: line[0]):
        run = list(group)
        starts = [at for at, line in enumerate(run) if not at or _is_definition(line)]
        near = {at + offset for at in starts for offset in range(lead)}
        stays = [
            sign not in signs or at in near or ln in hunk.reworked for at, ln in enumerate(run)
        ]
        for is_kept, part in groupby(zip(stays, run, strict=True), lambda pair: pair[0]):
            texts = [line for _, line in part]
            is_whole = is_kept or len(texts) < min(3, 3 * lead)
            lines += (
                texts if is_whole else [f"{sign}[... {len(texts)} line{'s' * bool(texts[1:])}]"]
            )
    return replace(hunk, lines=tuple(lines))


def _is_definition(line: str) -> bool:
    return DEFINITION.match(line[1:].lstrip()) is not None


def _overhang(current: str, old: str) -> tuple[str, str] | None:
    """Returns the parts of `current` before and after `old`, or None if the two do not overlap."""
    if old in current:
        before, _, after = current.partition(old)
        return before, after
    if current in old:
        return ("", "") if len(current.strip()) >= _MIN_OVERLAP_CHARACTERS else None
    if size := _overlap(current, old):
        return current[:-size], ""
    return ("", current[size:]) if (size := _overlap(old, current)) else None


def _overlap(first: str, second: str) -> int:
    """Returns the length of the longest suffix of `first` that is a prefix of `second`.

    An overlap that is too short to be distinctive counts as 0.
    """
    lead = second[: len(second) - len(second.lstrip()) + _MIN_OVERLAP_CHARACTERS]
    at = first.find(lead)
    while at >= 0 and not second.startswith(first[at:]):
        at = first.find(lead, at + 1)
    return len(first) - at if at >= 0 else 0


def _diff(old: str, new: str) -> Iterator[str]:
    before, after = (text.removesuffix("\n").split("\n") if text else [] for text in (old, new))
    matcher = SequenceMatcher(None, before, after, len(before) * len(after) > _MAX_PAIRS)
    for tag, start, stop, new_start, new_stop in matcher.get_opcodes():
        yield from (f"{' ' if tag == 'equal' else '-'}{line}" for line in before[start:stop])
        yield from (f"+{line}" for line in after[new_start:new_stop] if tag != "equal")
