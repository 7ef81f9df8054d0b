"""Sorts calls into chores. A prompt is kept on disk only once it has come with several texts."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from orchestra.takeover.calls import Call, Decision, Prompt, Reply
from orchestra.takeover.store import Chore, ChoreStore
from orchestra.takeover.templates import DISTINCT_CHARACTERS, Template, find_template

T = TypeVar("T")

GROUP = 8
"""Different messages from which a template is found."""
MAX_WAITING = 256
"""Prompts and chores whose latest messages are held in memory."""
SETTLED_ROWS = 5 * GROUP


@dataclass(frozen=True)
class Forwarded:
    call: Call
    decision: Decision
    reply: Reply


Chores: TypeAlias = Mapping[str, Sequence[Chore]]
"""By their prompt's digest, the fullest template first."""


def by_prompt(chores: Iterable[Chore]) -> Chores:
    sorted_chores: dict[str, list[Chore]] = {}
    for chore in sorted(chores, key=lambda each: -len(each.template)):
        sorted_chores.setdefault(chore.prompt.digest, []).append(chore)
    return sorted_chores


def chore_of(chores: Chores, call: Call) -> tuple[Chore, str] | None:
    """With the call's own text."""
    for chore in chores.get(call.prompt.digest, ()):
        if (text := chore.template.text_of(call.message)) is not None:
            return chore, text
    return None


class Finder:
    def __init__(self) -> None:
        self._waiting: dict[str, dict[str, Forwarded]] = {}
        self._latest: dict[str, dict[str, None]] = {}

    def place(self, store: ChoreStore, forwarded: Forwarded) -> list[Forwarded]:
        """For a call of no chore. If it completes a new one, gives the calls that were waiting."""
        prompt = forwarded.call.prompt
        waiting = _used(self._waiting, prompt.digest, dict)
        waiting[forwarded.call.message] = forwarded
        if len(waiting) < GROUP:
            return []
        _add(store, prompt, find_template([*waiting], GROUP // 2))
        return [*self._waiting.pop(prompt.digest).values()]

    def watch(self, store: ChoreStore, chore: Chore, text: str) -> bool:
        """Whether the app has added words inside the template, which makes a new chore."""
        latest = _used(self._latest, chore.id, dict)
        latest[text] = None
        if len(latest) < GROUP:
            return False
        texts = [*self._latest.pop(chore.id)]
        added = find_template(texts, GROUP * 3 // 4)
        if len(added) < DISTINCT_CHARACTERS:
            return False
        first = store.recorded(chore.id, SETTLED_ROWS + 2 * GROUP)
        if len(first) < SETTLED_ROWS + 2 * GROUP and not chore.generation:
            return False
        if any(added.text_of(row.text) for row in first[:SETTLED_ROWS]):
            return False
        old = chore.template
        _add(store, chore.prompt, Template(old.prefix + added.prefix, added.suffix + old.suffix))
        store.drop_rows(
            chore.id, [r.text for r in store.recorded(chore.id) if added.text_of(r.text)]
        )
        return True


def _add(store: ChoreStore, prompt: Prompt, template: Template) -> None:
    id = hashlib.sha256(ascii([prompt.digest, template.prefix, template.suffix]).encode())
    store.add_chore(id.hexdigest()[:12], prompt, template)


def _used(held: dict[str, T], key: str, new: Callable[[], T]) -> T:
    """The value of a key, which is now the last to be forgotten."""
    value = held[key] = held.pop(key) if key in held else new()
    if len(held) > MAX_WAITING:
        del held[next(iter(held))]
    return value
