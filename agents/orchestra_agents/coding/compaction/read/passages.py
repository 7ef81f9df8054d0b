"""Divides a step into parts that are kept or dropped, and their texts into groups of lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Literal, TypeAlias

from orchestra_agents.coding.activity import PATH_KEYS, Event
from orchestra_agents.coding.compaction.header.diffs import DEFINITION
from orchestra_agents.coding.transcripts import Call, Turn, TurnText
from orchestra_agents.coding.transcripts.dialects import Dialect
from orchestra_agents.coding.transcripts.dialects.base import NO_OUTPUT
from orchestra_agents.coding.transcripts.text_mode import command_span, is_harness_text
from orchestra_agents.text.words import sentences

Source: TypeAlias = Literal[
    "prose", "command", "written", "new", "old", "argument", "view", "listing", "output"
]
"""Where a line comes from.

`written` is a whole file, `old` and `new` are the sides of an edit, and `listing` is a search's
result.
"""

GAP = re.compile(r"^\[\.\.\.(?: lines \d+-(\d{1,9}))?(?:,? recall \d+)?\]$", re.M)
_LINE_WIDTH = 240
_LONG_LINE = re.compile(rf".{{1,{_LINE_WIDTH}}}(?:$|[ \t,;])|.{{1,{_LINE_WIDTH}}}", re.S)
_NUMBERED = re.compile(r"\s*(\d{1,7})(?:[→\t:|]|\s*$)")
_PREFIXED = re.compile(r"\s*(?:[^\s:]{1,200}[:-])?\d{1,7}[→\t:|-]|[+-](?=\s|\w)")
_SHORT = {"result": 320, "said": 0, "reasoning": 240}
"""For each kind of text, the length up to which it is never cut."""
_MIN_KEPT_CHARACTERS = 30
"""A shortened result keeps at least this many letters and digits."""
_GROUP_LINES: dict[Source, tuple[int, int]] = {"prose": (1, 2), "listing": (2, 2), "output": (3, 6)}
_CODE_GROUP_LINES = (4, 8)
"""The least and most lines of code in a group.

A few lines out of a function tell a reader nothing.
"""
_RUN_CHARACTERS = 720


@dataclass(eq=False, slots=True)
class TextLine:
    text: str
    """The text with its line break. If a long line is split, only its last piece has the break."""
    body: str
    """The text without its indentation, line number or diff sign."""
    source: Source
    number: int | None = None
    """Its line number in the file that it comes from."""
    is_gap: bool = False
    """Whether the line is a marker for text that an earlier compaction omitted."""
    is_stale: bool = False


@dataclass(eq=False)
class HistoryPassage:
    text: TurnText
    step: Turn
    event: Event | None
    lines: list[TextLine]
    required: set[int] = field(default_factory=set)
    """The indexes of the lines that are always kept if the passage's part is kept."""
    shows_numbers: bool = False

    @property
    def path(self) -> str:
        return self.event.path if self.event else ""


@dataclass(eq=False, slots=True)
class LineGroup:
    passage: HistoryPassage
    start: int
    stop: int
    context: tuple[int, ...]
    """The lines needed to understand the group: its code fences, or the enclosing definition."""


@dataclass(eq=False)
class Part:
    """A unit that is kept or dropped: a call with its result, or the text around a step's calls.

    Calls that cannot be separated form a single part.
    """

    step: Turn
    calls: list[Call]
    passages: list[HistoryPassage]

    @property
    def is_aside(self) -> bool:
        """Whether this is the text around a step's calls, which is useless without a call."""
        return not self.calls and bool(self.step.calls)


def split_parts(step: Turn, events: Mapping[Call, Event], dialect: Dialect) -> list[Part]:
    owners = {text: call for call in step.calls for text in (*call.inputs, *call.results)}
    written = next((events[call] for call in step.calls if not call.source), None)
    passages = []
    for text in step.texts:
        if text.kind == "said":
            passages.append(_assistant_text(text, step, written))
        elif text.kind != "thinking":
            event = events[owners[text]] if text in owners else None
            passage = HistoryPassage(text, step, event, _lines(text.value, _source(text, event)))
            _number_lines(passage)
            passages.append(passage)
    for passage in passages:
        passage.required |= _required(passage) | _verdict(passage)
    if written or not step.calls or step.is_pending or any(map(dialect.is_pinned, step.messages)):
        return [Part(step, step.calls, passages)]
    groups = [step.calls] if _is_one_batch(step) else [[call] for call in step.calls]
    parts = [Part(step, [], []), *(Part(step, calls, []) for calls in groups)]
    places = {call: part for part in parts for call in part.calls}
    for passage in passages:
        (places[owners[passage.text]] if passage.text in owners else parts[0]).passages.append(
            passage
        )
    return parts


def split_groups(passage: HistoryPassage) -> Iterator[LineGroup]:
    lines = passage.lines
    if len(passage.required) == len(lines):
        return
    fences = [i for i, line in enumerate(lines) if line.body.startswith("```")]
    fence_of = {
        index: pair
        for pair in zip(fences[::2], fences[1::2], strict=False)
        for index in range(pair[0], pair[1] + 1)
        if passage.text.kind == "said"
    }
    start, size, definition = 0, 0, None
    for stop, line in enumerate(lines, 1):
        size += len(line.text)
        following = lines[stop] if stop < len(lines) else None
        least, most = _GROUP_LINES.get(line.source, _CODE_GROUP_LINES)
        if following is not None and _are_alike(line, following):
            is_break = not line.body or DEFINITION.match(following.body)
            is_full = stop - start >= most or size > _RUN_CHARACTERS
            is_near_end = len(lines) - stop < least
            if (is_near_end or not following.body) and size <= 2 * _RUN_CHARACTERS:
                continue
            if not (is_full or (is_break and stop - start >= least)):
                continue
        if not (line.is_gap or line.is_stale):
            is_inside = definition is not None and lines[start].source == "view"
            is_inside = is_inside and not DEFINITION.match(lines[start].body)
            is_inside = is_inside and _indent(lines[start]) > _indent(lines[definition or 0])
            context = (definition or 0,) if is_inside else fence_of.get(start, ())
            yield LineGroup(passage, start, stop, context)
        found = (i for i in reversed(range(start, stop)) if DEFINITION.match(lines[i].body))
        start, size, definition = stop, 0, next(found, None if line.is_gap else definition)


def excerpt(passage: HistoryPassage, kept: Set[int], recall: int | None = None) -> str:
    """Joins the kept lines, with a marker for each gap. The first names the step to `recall`."""
    if not passage.text.value.strip():
        return NO_OUTPUT if passage.text.kind == "result" else passage.text.value
    if len(kept) == len(passage.lines):
        return passage.text.value
    if passage.text.kind == "result":
        kept = _with_minimum_content(passage, kept)
    parts: list[str] = []
    for is_kept, group in groupby(enumerate(passage.lines), lambda pair: pair[0] in kept):
        lines = [line for _, line in group]
        is_trivial = len(lines) < 4 and sum(len(line.text.strip()) for line in lines) < 6
        if is_kept or (is_trivial and not any(line.is_gap for line in lines)):
            parts += [line.text for line in lines]
            continue
        numbers = [] if passage.shows_numbers else [n for line in lines for n in _numbers(line)]
        facts = [f" lines {numbers[0]}-{numbers[-1]}"] if numbers and kept else []
        facts += [f" recall {recall}"] if recall else []
        opening = "\n" if parts and not parts[-1].endswith("\n") else ""
        closing = "" if lines[-1] is passage.lines[-1] else "\n"
        parts.append(f"{opening}[...{','.join(facts)}]{closing}")
        recall = None
    return "".join(parts)


def error_of(event: Event) -> str:
    """Returns the reason why a call failed.

    A tool other than a shell prints the reason first, and may then echo its input.
    """
    if event.commands or event.outcome != "failed":
        return event.error
    first, second, *_ = [*event.output.strip().split("\n", 2), ""]
    return (f"{first} {second}" if first.endswith(":") else first).removesuffix("</tool_use_error>")


def is_diff(text: TurnText) -> bool:
    return text.kind == "result" and "diff --git " in text.value[:400]


def _is_one_batch(step: Turn) -> bool:
    """Whether a step's calls must be kept or dropped together.

    Gemini puts the signature for a whole batch in its first call, and some servers give several
    calls the same id.
    """
    calls = [call for piece in step.messages for call in piece.get("tool_calls") or ()]
    is_signed = any("extra_content" in call for call in calls)
    return is_signed or len({call.id for call in step.calls}) < len(step.calls)


def _with_minimum_content(passage: HistoryPassage, kept: Set[int]) -> Set[int]:
    """Adds lines until a result has some content.

    A command's last lines are the most informative.
    """
    lines, more = passage.lines, set(kept)
    size = sum(_content_characters(lines[index]) for index in kept)
    order: Sequence[int] = range(len(lines))
    is_printed = lines[-1].source == "output" and passage.event and passage.event.commands
    for index in reversed(order) if is_printed else order:
        if size >= _MIN_KEPT_CHARACTERS:
            break
        if index not in more and _content_characters(lines[index]):
            size += _content_characters(lines[index])
            more.add(index)
    return more


def _content_characters(line: TextLine) -> int:
    return len(re.sub(r"\[[^\]]*\]|<[^>]*>|\W", "", line.body))


def _numbers(line: TextLine) -> list[int]:
    """Returns the first and last line number in the file that this line or gap marker covers."""
    gap = GAP.match(line.text) if line.is_gap else None
    return [] if line.number is None else [line.number, int(gap[1]) if gap else line.number]


def _are_alike(line: TextLine, other: TextLine) -> bool:
    if line.is_gap or other.is_gap:
        return False
    return line.is_stale == other.is_stale and (line.source == other.source or not other.body)


def _indent(line: TextLine) -> int:
    return line.text.find(line.body)


def _source(text: TurnText, event: Event | None) -> Source:
    kind = event.kind if event else "other"
    if text.kind == "result":
        is_view = kind == "read" or (kind == "edit" and text.value.count("\n") > 4)
        is_view = is_view or is_diff(text)
        return "view" if is_view else "listing" if kind == "search" else "output"
    if text.kind == "reasoning" or event is None:
        return "prose"
    key = str(text.path[-1]).lower()
    if event.command and text.value.strip() == event.command.strip():
        return "command"
    if kind != "edit" or text.path[-1] in PATH_KEYS:
        return "argument"
    if key.startswith(("old", "search")):
        return "old"
    return "written" if any(change.content for change in event.changes) else "new"


def _lines(text: str, source: Source) -> list[TextLine]:
    lines = []
    is_result = source in ("view", "listing", "output")
    for whole in re.findall(r"[^\n]*\n|[^\n]+", text):
        if whole.startswith("[...") and GAP.match(whole):
            lines.append(TextLine(whole, "", source, is_gap=True))
            continue
        parts = [whole]
        if source == "prose" and len(whole) > 80:
            starts = [sentence.start for sentence in sentences(whole)][1:]
            parts = [whole[a:b] for a, b in pairwise([0, *starts, len(whole)])]
        if len(whole) > _LINE_WIDTH + 60:
            parts = [cut for part in parts for cut in _LONG_LINE.findall(part)]
        for part in parts:
            prefix = _PREFIXED.match(part) if is_result else None
            lines.append(TextLine(part, part[prefix.end() if prefix else 0 :].strip(), source))
    return lines


def _assistant_text(text: TurnText, step: Turn, event: Event | None) -> HistoryPassage:
    """Builds the passage for what the assistant wrote, which in text mode includes its command."""
    span = command_span(text.value)
    if span is None or step.calls[:1] != ([event.call] if event else []):
        span = (len(text.value), len(text.value))
    before, command, after = text.value[: span[0]], text.value[slice(*span)], text.value[span[1] :]
    lines = _prose(before)
    opening = len(lines)
    lines += _lines(command, "command")
    closing = len(lines)
    passage = HistoryPassage(text, step, event, lines + _prose(after))
    if command:
        is_fenced = after.lstrip().startswith("```")
        passage.required = set(range(opening - is_fenced, closing + is_fenced))
    return passage


def _prose(text: str) -> list[TextLine]:
    """Splits prose into lines. Fenced code within it is split as code."""
    parts = re.split(r"(?m)^([ \t]*```.*\n?)", text)
    return [
        line
        for index, part in enumerate(parts)
        for line in _lines(part, "argument" if index % 4 else "prose")
    ]


def _number_lines(passage: HistoryPassage) -> None:
    lines, event = passage.lines, passage.event
    if not lines or event is None or lines[0].source != "view":
        return
    numbers = [_NUMBERED.match(line.text) for line in lines]
    real = sum(not line.is_gap for line in lines)
    if 2 * sum(number is not None for number in numbers) > real:
        passage.shows_numbers = True
        for line, number in zip(lines, numbers, strict=True):
            line.number = int(number[1]) if number else None
        return
    value = passage.text.value
    is_cut = re.search(
        r"<warning>|<output_head>|truncated|characters elided|response clipped", value
    )
    if event.first_line is None or is_cut or len(event.call.results) > 1:
        return
    wrapper = re.match(
        r"<returncode>0</returncode>\n<output>\n|OBSERVATION:\n|(?:.{0,60}\n){0,5}?Output:\n", value
    )
    count = event.first_line
    for line in lines[wrapper[0].count("\n") if wrapper else 0 :]:
        if line.is_gap:
            gap = GAP.match(line.text)
            if not (gap and gap[1]):
                return
            line.number, count = count, int(gap[1]) + 1
        elif line.body != "</output>":
            line.number = count
            count += line.text.endswith("\n")


def _verdict(passage: HistoryPassage) -> set[int]:
    """Finds the lines that report a call's outcome, without which it would look like a success."""
    event = passage.event
    if event is None or passage.text.kind != "result":
        return set()
    keys = [report.headline for report in event.reports]
    keys += [failure.why for report in event.reports for failure in report.failures[:1]]
    keys += [] if event.reports else [error_of(event).rpartition(": ")[2]]
    found = set()
    for key in (key[:24] for key in keys if key):
        found.update([i for i, line in enumerate(passage.lines) if key in line.text][-1:])
    return found


def _required(passage: HistoryPassage) -> set[int]:
    text, lines = passage.text, passage.lines
    if text.kind == "argument" or len(text.value) <= _SHORT[text.kind]:
        return set(range(len(lines)))
    if text.kind != "result":
        return set()
    if passage.event and passage.event.outcome == "running":  # the first lines identify the process
        return set(range(min(len(lines), 6)))
    if is_harness_text(text.value):
        return {0, len(lines) - 1}
    if re.match(r"<returncode>|Exit code|\[The tool rep|\[File: ", text.value):
        return {0, 1} if lines[1:] and lines[1].body == "<output>" else {0}
    return set()
