"""Reads a CSV file's header and rows, without any title above them or total below."""

from __future__ import annotations

import csv
import io
import logging
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from orchestra.examples.layout import limited
from orchestra.examples.names import matching
from orchestra.examples.notation import readings
from orchestra_engine.errors import InputError

MAX_TITLE_LINES = 20

_LONGEST_HEADER = 100_000
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_FEWEST_SUMMED = 3
_LONGEST_LABEL_WORDS = 2

logger = logging.getLogger("orchestra")


@dataclass(frozen=True)
class Grid:
    delimiter: str
    header: list[str]
    rows: dict[int, list[str]]
    """The rows, by the line that each starts on. Each is as long as the header."""

    def column(self, name: str) -> list[str]:
        at = self.header.index(name)
        return [cells[at].strip() for cells in self.rows.values()]


def read_grid(
    content: str, names: Collection[str], check_header: Callable[[list[str]], None]
) -> Grid:
    """Reads a CSV table, taking the line that holds the most of `names` as its header.

    `check_header` is called before any row is read.
    """
    source = io.StringIO(content, newline="")
    top = [*islice(source, MAX_TITLE_LINES + 1)]
    start, delimiter = _header_place(top, names)
    if any(line.strip(",;\t\r\n ") and not line.startswith("sep=") for line in top[:start]):
        logger.warning("The header is on line %d, and what is above it is left out.", start + 1)
    source.seek(sum(map(len, top[:start])))
    lines = _cells(source, delimiter, start)
    _, written = next(lines, (0, []))
    header = [matching(cell, names) or cell.strip() for cell in written]
    for name in names:
        if header.count(name) > 1:
            raise InputError(
                f"The examples have {header.count(name)} columns {name!r:.60}. Keep one of them."
            )
    check_header(header)
    rows = {}
    for line, cells in limited(lines):
        if any(map(str.strip, cells[len(header) :])):
            raise InputError(
                f"Line {line} has {len(cells)} cells and the header has {len(header)}. Put a value "
                "that holds the separator in quotation marks."
            )
        if cells != written:  # where files were joined, the header comes again
            rows[line] = [*cells, *[""] * len(header)][: len(header)]
    return Grid(delimiter, header, _without_total(rows))


def has_column(content: str, names: Collection[str]) -> bool:
    """Whether the content has a header with one of `names`."""
    top = [*islice(io.StringIO(content, newline=""), MAX_TITLE_LINES + 1)]
    start, delimiter = _header_place(top, names)
    header = [line[:_LONGEST_HEADER] for line in top[start : start + 1]]
    return any(matching(cell, names) for cell in next(csv.reader(header, delimiter=delimiter), []))


def _header_place(lines: list[str], names: Collection[str]) -> tuple[int, str]:
    first = next((at for at, line in enumerate(lines) if line.strip()), 0)
    place, most = (first, max(",;\t", key="".join(lines[first : first + 1]).count)), 0
    for at, line in enumerate(lines):
        for delimiter in ",;\t":
            cells = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter), [])
            known = len({matching(cell, names) for cell in cells} - {None})
            # Below the first line, a single name may well be a value.
            if known > max(most, at > first):
                place, most = (at, delimiter), known
    return place


def _cells(source: io.StringIO, delimiter: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(source, delimiter=delimiter, strict=True), skipped + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not (line == 1 and cells[0].startswith("sep=")):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {line} is not CSV ({error}). Check its quotation marks.") from error


def _without_total(rows: dict[int, list[str]]) -> dict[int, list[str]]:
    """Drops a last row of totals, which has one short label and otherwise only numbers."""
    last = max(rows, default=0)
    for line, cells in rows.items():
        if not (line == last or any(_TOTAL.fullmatch(cell.strip()) for cell in cells)):
            continue
        labels = [cell.strip() for cell in cells if cell.strip() and not readings(cell)]
        if len(labels) != 1 or len(labels[0].split()) > _LONGEST_LABEL_WORDS:
            continue
        is_named = _TOTAL.fullmatch(labels[0])
        if is_named and line == last:
            logger.warning("Line %d is a total, and is left out.", line)
            return {at: row for at, row in rows.items() if at != last}
        if is_named or (line == last and _sums_the_rest([*rows.values()])):
            raise InputError(
                f"Line {line} ({labels[0]!r:.40}) looks like a total of other rows. Remove it or, "
                "if it is an example, give the file as JSON Lines."
            )
    return rows


def _sums_the_rest(rows: list[list[str]]) -> bool:
    """Whether a number in the last row is its column's sum, under either decimal mark."""
    for at, cell in enumerate(rows[-1]):
        for mark, total in readings(cell).items():
            parts = [value for row in rows[:-1] if (value := readings(row[at]).get(mark))]
            if len(parts) >= _FEWEST_SUMMED and math.isclose(sum(map(float, parts)), total):
                return True
    return False
