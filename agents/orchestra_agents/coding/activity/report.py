"""The report on one check, and its short summary."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

CheckKind: TypeAlias = Literal["tests", "build", "lint", "types", "format"]
Status: TypeAlias = Literal["passed", "failed", "unknown"]

MAX_FAILURES = 50
WORDS_PER_FAILURE = 15
"""The words that a summary allows each failure. Fewer cannot hold both a place and a cause."""


@dataclass(frozen=True)
class Counts:
    """Counts of tests. An error counts as failed, and an expected failure as skipped."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        shown = [f"{count} {name}" for name, count in vars(self).items() if count]
        return ", ".join(shown) if self.passed or self.failed else "no tests ran"


@dataclass(frozen=True)
class Failure:
    where: str
    """The test and the file position, as far as the log gives them."""
    why: str

    def __str__(self) -> str:
        return self.why if self.where in self.why else f"{self.where}: {self.why}".rstrip(": ")


@dataclass
class Report:
    status: Status
    kind: CheckKind | None = None
    command: str = ""
    scope: tuple[str, ...] = ()
    """The files and filters that narrowed the run. Empty for a full run."""
    tests: Counts | None = None
    failures: list[Failure] = field(default_factory=list)
    """Root causes first, then the failures that follow from them."""
    headline: str = ""
    """The tool's own verdict."""
    logged: list[Failure] = field(default_factory=list)
    """Errors that were logged during a test run that passed."""
    signal: str = ""
    """The name of the signal that ended the command."""
    has_died: bool = False
    """Whether the runner surely exited in the middle of a test, though with a status of 0."""

    def as_json(self, max_words: int) -> dict[str, Any]:
        tests = self.tests or Counts()
        counts = {"passed": tests.passed, "failed": tests.failed}
        return {
            "status": self.status,
            "kind": self.kind,
            "tests": counts if any(counts.values()) else None,
            "failures": [vars(failure) for failure in self.failures],
            "summary": self.summary(max_words),
        }

    def summary(self, max_words: int = 60) -> str:
        """Returns the status, then a line for each distinct cause, quoted from the log."""
        opening = "Outcome unknown" if self.status == "unknown" else self.status.capitalize()
        detail = str(self.tests) if self.tests else "" if self.failures else self.headline
        if self.signal:
            detail = f"killed by {self.signal}" + f", after {detail}" * bool(self.tests)
        opening = _first(f"{opening}: {detail}" if detail else f"{opening}.", max_words)
        room = max_words - len(opening.split())
        by_cause: dict[str, Failure] = {}
        for failure in self.failures:
            by_cause.setdefault(failure.why, failure)
        # Each distinct cause comes first, then the failures that repeat a cause.
        ordered = dict.fromkeys([*by_cause.values(), *self.failures])
        lines = [str(failure) for failure in ordered][: max(1, room // WORDS_PER_FAILURE)]
        rest = len(ordered) - len(lines)
        more = f"(+{rest} more)" if len(self.failures) < MAX_FAILURES else "(many more)"
        closing = [more] if rest and room > WORDS_PER_FAILURE else []
        room -= 2 * len(closing)
        shortest_first = sorted(range(len(lines)), key=lambda index: len(lines[index].split()))
        for done, index in enumerate(shortest_first):
            lines[index] = _first(lines[index], room // (len(lines) - done))
            room -= len(lines[index].split())
        return "\n".join(filter(None, [opening, *lines, *closing]))


def _first(text: str, count: int) -> str:
    words = text.split()
    return " ".join(words[:count]) + ("…" if 0 < count < len(words) else "")
