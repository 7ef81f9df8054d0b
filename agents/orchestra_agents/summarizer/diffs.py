"""Outlines a diff: its commit subjects, its size, and what each file defines or changes."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from orchestra_agents.coding.activity.cleaning import clean
from orchestra_agents.summarizer.outline import OutlineLine, clip, listed

CHANGE_CHARACTERS = 100

_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@ ?(.*)")
_FILE = re.compile(
    r'diff --git "?\w/.* "?\w/(.*?)"?|(?:---|\+\+\+) "?(?:[ab]/)?([^\t]*?)"?(?:\t.*)?'
)
_STATUS = re.compile(r"(new|deleted) file|rename from (.*)|(Binary) files")
_SUBJECT = re.compile(r"^(?:Subject: (?:\[[^\]\n]*\] )?|(?:Commit)?Date: .*\n\n +)(.+)", re.M)
_DEFINITION = re.compile(
    r"\s*(?:(?:export|default|pub\S*|async|static|public|private|protected|final|abstract) )*"
    r"(?:def|class|function|func(?: \([^)]*\))?|fun|fn|struct|interface|enum|trait|type"
    r"|const(?= \w+ = (?:async )?\()) +(\w+)"
    r"|\s*(?:public|private|protected) [\w<>\[\], ]+ (\w+)\("
)
_GENERATED = re.compile(
    r"[.-]lock(?:\.\w+)?$|\.(?:sum|snap|map|svg|min\.\w+)$|(?:^|/)(?:dist|vendor)/"
)
_SUPPORTING = re.compile(r"(?:^|[/_.])(?:tests?|specs?|docs?)[/_.]|\.(?:md|rst)$")


@dataclass
class _File:
    path: str
    status: str = ""
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    inside: list[str] = field(default_factory=list)
    """The definitions that hold a change."""
    edits: list[tuple[list[str], list[str]]] = field(default_factory=list)
    """Each run of changed lines: those removed, and those added."""


def is_diff(lines: list[str]) -> bool:
    first = next((i for i, line in enumerate(lines) if _FILE.fullmatch(line)), len(lines))
    body = lines[first:]
    has_hunk = any(_HUNK.match(line) or _STATUS.match(line) for line in body)
    is_headed = first < 3 or lines[0].startswith(("commit ", "From "))
    return has_hunk and is_headed


def diff_outline(text: str) -> Iterator[OutlineLine]:
    text = clean(text)
    for index, subject in enumerate(_SUBJECT.findall(text)):
        yield OutlineLine(subject, 9.5 if index < 4 else 2)
    files = _read(text)
    added, removed = (sum(len(getattr(f, side)) for f in files) for side in ("added", "removed"))
    if len(files) != 1:
        yield OutlineLine(f"{len(files)} files changed, +{added}/-{removed}", 10)
    swaps = Counter(swap for file in files for edit in file.edits for swap in _swaps(*edit))
    for swap, count in swaps.most_common(2):
        if count >= 3 and 8 * count >= added:
            yield OutlineLine(f"{swap} on {count} lines", 9)
    for file in files:
        size = len(file.added) + len(file.removed)
        weight = 1.0 if _GENERATED.search(file.path) else 5 if _SUPPORTING.search(file.path) else 7
        weight += min(1.0, math.log1p(size) / 8)
        yield OutlineLine(_describe(file, 4 if len(files) < 4 else 2), weight)
        # The lines themselves say most where there are few.
        for index, (old, new) in enumerate(file.edits if file.status != "deleted" else []):
            detail = weight - 3.5 - math.log1p(len(old) + len(new)) - index / 4
            if change := _change(old, new):
                yield OutlineLine(change, min(detail, 0) if file.status == "new" else detail)


def _read(text: str) -> list[_File]:
    files: dict[str, _File] = {}
    file, inside, old_left, new_left = _File(""), "", 0, 0
    for before, line in pairwise(text.split("\n")):
        sign, body = line[:1] or " ", line[1:]
        if sign in "+- " and (old_left > 0 or new_left > 0):
            old_left, new_left = old_left - (sign != "+"), new_left - (sign != "-")
            if sign != " ":
                if not before.startswith(("+", "-", "\\")) or not file.edits:
                    file.edits.append(([], []))
                file.edits[-1][sign == "+"].append(body)
                (file.added if sign == "+" else file.removed).append(body)
            inside = _defined(body) or (inside if not body[:1].strip() else "")
            file.inside += [inside] if inside and sign != " " and body.strip() else []
        elif hunk := _HUNK.match(line):
            old_left, new_left, inside = int(hunk[1] or 1), int(hunk[2] or 1), _defined(hunk[3])
            files[file.path] = file
        elif (header := _FILE.fullmatch(line)) and (path := header[1] or header[2]) != "/dev/null":
            if path != file.path and not (sign == "-" and file.status.startswith("renamed")):
                file, old_left, new_left = files.get(path) or _File(path), 0, 0
        elif status := _STATUS.match(line):
            file.status = (
                file.status or status[1] or ("binary" if status[3] else f"renamed from {status[2]}")
            )
            files[file.path] = file
    return list(files.values())


def _describe(file: _File, most: int) -> str:
    new, old = (
        [name for name in map(_defined, side) if name] for side in (file.added, file.removed)
    )
    only_one_side = set(new) ^ set(old)
    groups = {
        "adds": [name for name in new if name in only_one_side],
        "removes": [name for name in old if name in only_one_side and file.status != "deleted"],
        "changes": [name for name in file.inside if name not in only_one_side],
    }
    size = f"+{len(file.added)}/-{len(file.removed)}" if file.edits else ""
    told = "; ".join(f"{verb} {listed(names, most)}" for verb, names in groups.items() if names)
    return f"{file.path} ({', '.join(filter(None, [file.status, size]))})" + (told and f": {told}")


def _change(old: list[str], new: list[str]) -> str:
    """Shows an edit as the first line on each side that the other lacks, ignoring white space."""
    sides = [[" ".join(line.split()) for line in side] for side in (old, new)]
    common = set(sides[0]) & set(sides[1])
    firsts = [
        next((x for x in side if x not in common and re.search(r"\w", x)), "") for side in sides
    ]
    shown = [
        f"{sign} {clip(x, CHANGE_CHARACTERS)}" for sign, x in zip("-+", firsts, strict=True) if x
    ]
    return " → ".join(shown)


def _swaps(old: list[str], new: list[str]) -> Iterator[str]:
    """Yields "old → new" for the changed part of each line that was replaced one for one."""
    for lines in zip(old, new, strict=True) if len(old) == len(new) else ():
        sides = [re.findall(r"\w+|\W", line.strip()) for line in lines]
        start = _shared_start(*sides)
        end = _shared_start(*(side[start:][::-1] for side in sides))
        was, now = (clip("".join(side[start : len(side) - end]), 60) for side in sides)
        if was and now:
            yield f"{was} → {now}"


def _shared_start(one: list[str], other: list[str]) -> int:
    return len([*takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))])


def _defined(line: str) -> str:
    match = _DEFINITION.match(line[:200])
    return match[1] or match[2] if match else ""
