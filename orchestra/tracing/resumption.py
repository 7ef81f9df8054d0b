"""Keeps a run's steps in one tree, however often the run is paused and resumed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from opentelemetry import trace

from orchestra.tracing import conventions
from orchestra.tracing.recorder import StepRecorder, traceparent
from orchestra.tracing.step import Kind, Status, Step
from orchestra.tracing.telemetry import Telemetry

_REPEATABLE = ("agent", "code", "embed", "load", "fallback")
_without_children = attrgetter(*(field.name for field in fields(Step) if field.name != "children"))


class ResumableRecorder(StepRecorder):
    """A recorder that tracks unsaved steps, and drops those that only repeat an earlier attempt."""

    def __init__(self, telemetry: Telemetry) -> None:
        super().__init__(telemetry)
        self._changed: dict[Step, None] = {}
        self._parents: dict[Step, Step] = {}
        self._is_catching_up = False
        self._replayed_ns = 0

    def resume_root(self, first: Step) -> tuple[Step, trace.Span | None]:
        """Reopens the first attempt's root step for a later attempt.

        An OpenTelemetry span cannot be reopened, so the new span is a child of the first attempt's.
        """
        root, span = self._open_root(first.name, traceparent(first, None))
        root.span_id, root.parent_id, root.start_ns = first.span_id, first.parent_id, first.start_ns
        root.attributes.update(first.attributes)
        return root, span

    def adopt(self, steps: Iterable[Step], attempt: int, has_calls: bool) -> None:
        """Puts the steps of the earlier attempts below the root."""
        self.root.attributes[conventions.ATTEMPTS] = attempt
        self.root.children = tree_of([self.root, *steps]).children
        self._is_catching_up = has_calls
        if self._writer is not None:
            for step in self.root:
                self._writer.add(self.root, step)

    def note_replay(self, is_last: bool) -> None:
        self._replayed_ns = self.now_ns()
        self._is_catching_up &= not is_last

    @property
    def has_unsaved_success(self) -> bool:
        return any(step.status == "ok" for step in list(self._changed))  # a thread may add one

    def take_changes(self) -> list[Step]:
        changed, self._changed = self._changed, {}
        return flattened(changed)

    def start(
        self,
        kind: Kind,
        name: str,
        attributes: dict[str, Any],
        parent: Step,
        parent_span: trace.Span | None,
    ) -> tuple[Step, trace.Span | None]:
        step, span = super().start(kind, name, attributes, parent, parent_span)
        self._changed[step], self._parents[step] = None, parent
        self._is_catching_up &= kind in _REPEATABLE
        return step, span

    def finish(self, step: Step, span: trace.Span | None, status: Status) -> None:
        parent = self._parents.pop(step, None)
        is_old = self._is_catching_up or step.start_ns <= self._replayed_ns
        if parent and is_old and step.kind in _REPEATABLE and not step.children:
            parent.children.remove(step)
            self._changed.pop(step, None)
        else:
            self._changed[step] = None
            super().finish(step, span, status)


def flattened(steps: Iterable[Step]) -> list[Step]:
    copies = [Step(*_without_children(step)) for step in steps]
    for step in copies:
        step.attributes = dict(step.attributes)
    return copies


def tree_of(steps: Sequence[Step]) -> Step:
    """Builds a tree from a flat list of steps, the first of which is the root.

    If a step is listed twice, the later one wins. Steps below the root that are still running are
    marked as interrupted.
    """
    root, *others = flattened(steps)
    found = {step.span_id: step for step in others if step.span_id != root.span_id}
    for step in sorted(found.values(), key=lambda step: step.start_ns):
        parent = found.get(step.parent_id or "", root)
        step.parent_id = parent.span_id
        parent.children.append(step)
    for step in reversed(list(root)[1:]):
        if step.status == "running":
            end_ns = max([step.start_ns, *(child.end_ns for child in step.children)])
            step.status, step.duration_ns = "interrupted", end_ns - step.start_ns
    return root
