"""Draws a run's steps in a terminal: when each ran, in which phases, and the critical path."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from orchestra.tracing.critical_path import PHASES, critical_path
from orchestra.tracing.wording import (
    describe_usage,
    format_cost,
    format_seconds,
    format_tokens,
    one_line,
)

if TYPE_CHECKING:
    from orchestra.tracing.step import Step

# Each phase has its own character as well as its own colour, so a pipe or a log loses nothing.
_PHASE_STYLES = {
    "load": ("▒", "magenta"),
    "queue": ("░", "yellow"),
    "retry": ("×", "red"),
    "prefill": ("▓", "blue"),
    "decode": ("█", "green"),
    "denoise": ("▆", "bright_green"),
    "encode": ("▚", "bright_blue"),
    "model": ("▄", "bright_magenta"),
    "unfinished": ("?", "bright_red"),
    "fallback": ("▞", "cyan"),
    "approval": ("_", "bright_yellow"),
    "other": ("━", "bright_black"),
}
_ASCII = str.maketrans("▒░×▓█▆▚▄▞━─│├└●…µ", "%.x=#@:o/--|+`*~u")
_PHASE_COLUMNS = ("queue", "prefill", "decode", "denoise")
_STATUS_STYLES = {"cancelled": "dim", "waiting": "yellow"}
_COLUMN_WIDTH = 9
_MIN_BAR_WIDTH = 12
_MAX_LABEL_WIDTH = 44
_MAX_INDENT = 24


@dataclass
class _Row:
    label: str
    step: Step | None  # None: a line about steps that were left out


@dataclass
class _Column:
    name: str
    width: int
    cells: dict[Step, str]


class Waterfall:
    """A rich renderable; `str` gives plain text.

    Of a step's children, the `max_children` that matter most are drawn: those that failed, then
    the slowest, with a preference for the critical path. None draws every step.
    """

    def __init__(self, root: Step, *, max_children: int | None = 16) -> None:
        self._root = root
        self._max_children = max_children
        self._critical = critical_path(root)
        self._rows = list(self._lay_out())
        self._phases = {row.step: row.step.phases for row in self._rows if row.step}
        self._usage = root.usage_by_step()

    def __str__(self) -> str:
        output = io.StringIO()
        Console(file=output, width=100, color_system=None, force_jupyter=False).print(self)
        return output.getvalue().rstrip()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in self._lines(options.max_width):
            line.rstrip()
            if options.ascii_only:
                line.plain = line.plain.translate(_ASCII).encode("ascii", "replace").decode()
            yield line

    def _lines(self, width: int) -> Iterator[Text]:
        rows = self._rows
        longest = max(cell_len(row.label) for row in rows if row.step)
        label_width = max(min(longest, _MAX_LABEL_WIDTH, width // 3 + 2), 4)
        room = width - 2 - label_width - _COLUMN_WIDTH - 1
        columns = self._columns(room - _MIN_BAR_WIDTH)
        bar_width = max(room - sum(column.width for column in columns), 1)

        headings = "total".rjust(_COLUMN_WIDTH) + "".join(c.name.rjust(c.width) for c in columns)
        yield Text(f"  {'step':<{label_width}}{headings}", style="bold")
        for row in rows:
            if row.step is None:
                yield _fitted(Text(f"  {row.label}", style="dim"), width)
                continue
            step = row.step
            style = "" if step.status == "ok" else _STATUS_STYLES.get(step.status, "red")
            line = Text("● " if step in self._critical else "  ")
            line.append(_fitted(Text(row.label, style=style), label_width))
            line.append(format_seconds(step.duration).rjust(_COLUMN_WIDTH))
            for column in columns:
                line.append(column.cells[step].rjust(column.width))
            yield Text.assemble(line, " ", self._bar(step, bar_width))
        yield from self._legend(width)
        if usage := describe_usage(self._usage[self._root]):
            yield Text(usage)

    def _columns(self, room: int) -> list[_Column]:
        """Returns the optional columns that fit in `room`.

        The bars show the phases too, so the columns of the shortest phases are dropped first.
        """
        steps = self._phases
        phases, spending = [], []
        for name in _PHASE_COLUMNS:
            if any(split[name] for split in steps.values()):
                cells = {step: format_seconds(steps[step][name], zero="") for step in steps}
                phases.append(_Column(name, _COLUMN_WIDTH, cells))
        for name, describe in (("tokens", format_tokens), ("cost", format_cost)):
            cells = {step: describe(self._usage[step]) for step in steps}
            if longest := max(map(len, cells.values())):
                spending.append(_Column(name, max(longest, len(name)) + 2, cells))
        columns = phases + spending
        for column in sorted(phases, key=lambda c: steps[self._root][c.name]) + spending:
            if sum(kept.width for kept in columns) > room:
                columns.remove(column)
        return columns

    def _lay_out(self) -> Iterator[_Row]:
        pending: list[tuple[Step | str, str, str]] = [(self._root, "", "")]
        while pending:
            item, branch, indent = pending.pop()
            if isinstance(item, str):
                yield _Row(branch + item, None)
                continue
            yield _Row(branch + _label(item), item)
            if remark := _remark(item):
                yield _Row(f"{indent}{'│ ' if item.children else '  '}{remark}", None)
            indent = indent[-_MAX_INDENT:]
            for position, child in enumerate(reversed(self._shown_children(item))):
                tee, trunk = ("├ ", "│ ") if position else ("└ ", "  ")
                pending.append((child, indent + tee, indent + trunk))

    def _shown_children(self, step: Step) -> list[Step | str]:
        if self._max_children is None or len(step.children) <= self._max_children + 1:
            return list(step.children)
        ranked = sorted(step.children, key=self._importance, reverse=True)
        hidden: defaultdict[str, list[float]] = defaultdict(list)
        for child in ranked[self._max_children :]:
            hidden[one_line(child.label)].append(child.duration)
        counts = ", ".join(
            f"{len(durations):,} more {label} (at most {format_seconds(max(durations))})"
            for label, durations in hidden.items()
        )
        return [*sorted(ranked[: self._max_children], key=lambda s: s.start_ns), f"… {counts}"]

    def _importance(self, step: Step) -> tuple[bool, int]:
        return step.error is not None, step.duration_ns * (10 if step in self._critical else 1)

    def _bar(self, step: Step, width: int) -> Text:
        cell_ns = max(self._root.duration_ns, 1) / width
        first = min(max(int((step.start_ns - self._root.start_ns) / cell_ns), 0), width - 1)
        last = min(max(round((step.end_ns - self._root.start_ns) / cell_ns), first + 1), width)
        if step.children:  # their own bars show the phases where they happened
            return Text(" " * first).append("─" * (last - first), style="dim")
        bar, elapsed = Text(" " * first), 0.0
        for phase, seconds in self._phases[step].items():
            elapsed += seconds
            end = first + round((last - first) * elapsed / step.duration) if seconds else 0
            character, colour = _PHASE_STYLES[phase]
            bar.append(character * (end - len(bar)), style=colour)
        return bar

    def _legend(self, width: int) -> Iterator[Text]:
        line = Text("● critical path:")
        drawn = {phase for split in self._phases.values() for phase in PHASES if split[phase]}
        for phase in (phase for phase in PHASES if phase in drawn):
            character, colour = _PHASE_STYLES[phase]
            seconds = format_seconds(self._phases[self._root][phase])
            entry = Text.assemble("  ", (character, colour), f" {phase} {seconds}")
            if len(line) + len(entry) > width:
                yield line
                line = Text()
            line.append(entry)
        yield line


def _label(step: Step) -> str:
    if step.kind in ("chat", "read", "embed", "load"):  # a model goes by its own name
        return one_line(f"{step.kind} {step.name.rstrip('/').rpartition('/')[2]}")
    return one_line(step.label)


def _remark(step: Step) -> str:
    """Why a step escalated, and how it failed, unless it only passed on a child's failure."""
    remarks = [str(step.attributes.get("reason", ""))] if step.kind == "fallback" else []
    if step.kind == "approval" and "decision" in step.attributes:
        remarks.append(str(step.attributes["decision"]))
    if step.status != "ok" and _ending(step) not in map(_ending, step.children):
        remarks.append(_ending(step))
    return one_line("; ".join(remarks))


def _ending(step: Step) -> str:
    if step.status == "error" and step.error:
        return step.error
    return "unfinished" if step.status == "running" else step.status


def _fitted(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis", pad=True)
    return text
