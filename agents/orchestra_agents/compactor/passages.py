"""Cuts a step's texts into runs of lines that can be kept or omitted, and marks the gaps."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, TypeAlias

from orchestra_agents.compactor.actions import PATH_KEYS, Action
from orchestra_agents.compactor.outcomes import error_line, read_test_result
from orchestra_agents.transcripts import Call, Text, Turn
from orchestra_agents.transcripts.dialects.base import NO_OUTPUT
from orchestra_agents.transcripts.text_mode import command_span, is_harness_text

Source: TypeAlias = Literal[
    "prose", "command", "written", "new", "old", "argument", "view", "listing", "output"
]
"""`written` is a whole file, `old` and `new` are an edit's sides, a search gives a `listing`."""

GAP = re.compile(r"^\[\.\.\.(?: lines \d+-(\d{1,9}))?(?:,? recall \d+)?\]$", re.M)
_LINE_WIDTH = 240
_LONG_LINE = re.compile(rf".{{1,{_LINE_WIDTH}}}(?:$|[ \t,;])|.{{1,{_LINE_WIDTH}}}", re.S)
_SENTENCE_END = re.compile(r"(?<=[a-z`)'\"][.!?] )(?=[A-Z`])|(?<=。)")
_NUMBERED = re.compile(r"\s*(\d{1,7})(?:[→\t:|]|\s*$)")
_PREFIXED = re.compile(r"\s*(?:[^\s:]{1,200}[:-])?\d{1,7}[→\t:|-]|[+-](?=\s|\w)")
DEFINITION = re.compile(
    r"(?:(?:export|pub|async|static|public|private|default) )*"
    r"(?:def|class|function|func|fun|fn|impl|struct|interface|enum|trait) "
)
_SHORT = {"result": 60, "said": 60, "reasoning": 240, "argument": 100}
"""A text of up to so many characters is never cut."""
_RUN_LINES: dict[Source, tuple[int, int]] = {"prose": (1, 2), "listing": (1, 1), "output": (2, 4)}
_CODE_RUN_LINES = (3, 6)
_RUN_CHARACTERS = 480


@dataclass(eq=False, slots=True)
class Line:
    text: str
    """With its line break. A long line is several of these, and only the last has the break."""
    body: str
    """Without indentation, line number or diff sign."""
    source: Source
    number: int | None = None
    """In the file that it shows."""
    is_gap: bool = False
    """It marks what an earlier compaction omitted."""
    is_stale: bool = False


@dataclass(eq=False)
class Passage:
    text: Text
    step: Turn
    action: Action | None
    lines: list[Line]
    required: set[int] = field(default_factory=set)
    """The lines that stay whenever the step does."""
    shows_numbers: bool = False

    @property
    def path(self) -> str:
        return self.action.path if self.action else ""


@dataclass(eq=False, slots=True)
class Run:
    passage: Passage
    start: int
    stop: int
    context: tuple[int, ...]
    """Lines that make it readable: its fence, or the definition that it is part of."""


def split_passages(step: Turn, actions: Mapping[Call, Action]) -> list[Passage]:
    owners = {text: actions[call] for call in step.calls for text in (*call.inputs, *call.results)}
    written = next((actions[call] for call in step.calls if not call.source), None)
    passages = []
    for text in step.texts:
        if text.kind == "said":
            passages.append(_said(text, step, written))
        elif text.kind != "thinking":
            action = owners.get(text)
            passage = Passage(text, step, action, _lines(text.value, _source(text, action)))
            _number_lines(passage)
            passages.append(passage)
    for passage in passages:
        passage.required |= _required(passage) | _verdict(passage)
    return passages


def split_runs(passage: Passage) -> Iterator[Run]:
    lines = passage.lines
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
        least, most = _RUN_LINES.get(line.source, _CODE_RUN_LINES)
        if following is not None and _are_alike(line, following):
            is_break = not line.body or DEFINITION.match(following.body)
            is_full = stop - start >= most or size > _RUN_CHARACTERS
            if not following.body and size <= 2 * _RUN_CHARACTERS:
                continue
            if not (is_full or (is_break and stop - start >= least)):
                continue
        if not (line.is_gap or line.is_stale):
            is_inside = definition is not None and lines[start].source == "view"
            is_inside = is_inside and not DEFINITION.match(lines[start].body)
            is_inside = is_inside and _indent(lines[start]) > _indent(lines[definition or 0])
            context = (definition or 0,) if is_inside else fence_of.get(start, ())
            yield Run(passage, start, stop, context)
        found = (i for i in reversed(range(start, stop)) if DEFINITION.match(lines[i].body))
        start, size, definition = stop, 0, next(found, None if line.is_gap else definition)


def excerpt(passage: Passage, kept: Set[int], recall: int | None = None) -> str:
    """The kept lines, with a marker for each gap. The first marker names the step to `recall`."""
    if not passage.text.value.strip():
        return NO_OUTPUT if passage.text.kind == "result" else passage.text.value
    parts: list[str] = []
    for is_kept, group in groupby(enumerate(passage.lines), lambda pair: pair[0] in kept):
        lines = [line for _, line in group]
        is_trifle = len(lines) < 4 and sum(len(line.text.strip()) for line in lines) < 6
        if is_kept or (is_trifle and not any(line.is_gap for line in lines)):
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


def is_diff(text: Text) -> bool:
    return text.kind == "result" and "diff --git " in text.value[:400]


def prose_sentences(text: str) -> list[str]:
    return [line.body for line in _prose(text) if line.source == "prose" and line.body]


def _numbers(line: Line) -> list[int]:
    """The first and last line of the file that this line stands for."""
    gap = GAP.match(line.text) if line.is_gap else None
    return [] if line.number is None else [line.number, int(gap[1]) if gap else line.number]


def _are_alike(line: Line, other: Line) -> bool:
    if line.is_gap or other.is_gap:
        return False
    return line.is_stale == other.is_stale and (line.source == other.source or not other.body)


def _indent(line: Line) -> int:
    return line.text.find(line.body)


def _source(text: Text, action: Action | None) -> Source:
    kind = action.kind if action else "other"
    if text.kind == "result":
        is_view = kind == "read" or (kind == "edit" and text.value.count("\n") > 4)
        is_view = is_view or is_diff(text)
        return "view" if is_view else "listing" if kind == "search" else "output"
    if text.kind == "reasoning" or action is None:
        return "prose"
    key = str(text.path[-1]).lower()
    if action.command and text.value.strip() == action.command.strip():
        return "command"
    if kind != "edit" or text.path[-1] in PATH_KEYS:
        return "argument"
    if key.startswith(("old", "search")):
        return "old"
    return "written" if any(change.content for change in action.changes) else "new"


def _lines(text: str, source: Source) -> list[Line]:
    lines = []
    is_result = source in ("view", "listing", "output")
    for whole in re.findall(r"[^\n]*\n|[^\n]+", text):
        if whole.startswith("[...") and GAP.match(whole):
            lines.append(Line(whole, "", source, is_gap=True))
            continue
        parts = (
            [part for part in _SENTENCE_END.split(whole) if part] if source == "prose" else [whole]
        )
        if len(whole) > _LINE_WIDTH + 60:
            parts = [cut for part in parts for cut in _LONG_LINE.findall(part)]
        for part in parts:
            prefix = _PREFIXED.match(part) if is_result else None
            lines.append(Line(part, part[prefix.end() if prefix else 0 :].strip(), source))
    return lines


def _said(text: Text, step: Turn, action: Action | None) -> Passage:
    """What the assistant wrote. In text mode that includes its command."""
    span = command_span(text.value)
    if span is None or step.calls[:1] != ([action.call] if action else []):
        span = (len(text.value), len(text.value))
    before, command, after = text.value[: span[0]], text.value[slice(*span)], text.value[span[1] :]
    lines = _prose(before)
    opening = len(lines)
    lines += _lines(command, "command")
    closing = len(lines)
    passage = Passage(text, step, action, lines + _prose(after))
    if command:
        is_fenced = after.lstrip().startswith("```")
        frame = (
            (opening - 1, closing) if is_fenced else (min(opening + 1, closing - 1), closing - 1)
        )
        passage.required = {opening, *frame}
    return passage


def _prose(text: str) -> list[Line]:
    """Fenced code in it is cut like code."""
    parts = re.split(r"(?m)^([ \t]*```.*\n?)", text)
    return [
        line
        for index, part in enumerate(parts)
        for line in _lines(part, "argument" if index % 4 else "prose")
    ]


def _number_lines(passage: Passage) -> None:
    lines, action = passage.lines, passage.action
    if not lines or action is None or lines[0].source != "view":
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
    if action.first_line is None or is_cut or len(action.call.results) > 1:
        return
    wrapper = re.match(
        r"<returncode>0</returncode>\n<output>\n|OBSERVATION:\n|(?:.{0,60}\n){0,5}?Output:\n", value
    )
    count = action.first_line
    for line in lines[wrapper[0].count("\n") if wrapper else 0 :]:
        if line.is_gap:
            gap = GAP.match(line.text)
            if not (gap and gap[1]):
                return
            line.number, count = count, int(gap[1]) + 1
        elif line.body != "</output>":
            line.number = count
            count += line.text.endswith("\n")


def _verdict(passage: Passage) -> set[int]:
    """The line that says how a call went, without which the call would look like a success."""
    action = passage.action
    if action is None or passage.text.kind != "result":
        return set()
    key = error_line(action.output) if action.outcome in ("failed", "rejected") else ""
    if action.kind == "test":
        key = read_test_result(action.output, action.outcome, action.is_piped)[1] or key
    found = (i for i, line in enumerate(passage.lines) if key and key[:16] in line.text)
    return set(list(found)[-1:])


def _required(passage: Passage) -> set[int]:
    text, lines = passage.text, passage.lines
    is_path = text.path[-1] in PATH_KEYS and len(text.value) < 2 * _LINE_WIDTH
    if is_path or len(text.value) <= _SHORT[text.kind]:
        return set(range(len(lines)))
    if lines[0].source == "command":
        return {0}
    if text.kind == "result" and is_harness_text(text.value):
        return {0, len(lines) - 1}
    if text.kind == "result" and re.match(
        r"<returncode>|Exit code|\[The tool rep|\[File: ", text.value
    ):
        return {0, 1} if lines[1:] and lines[1].body == "<output>" else {0}
    return set()
