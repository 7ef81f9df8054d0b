"""Sorts calls into chores. A prompt is kept on disk only once it has come with several texts."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from orchestra.takeover.calls import ChoreCall, ChorePrompt, Decision, ProviderReply
from orchestra.takeover.store import Chore, ChoreStore
from orchestra.takeover.templates import DISTINCT_CHARACTERS, Template, find_template

T = TypeVar("T")

TEMPLATE_MESSAGES = 8
"""How many different messages are needed to find a template."""
MAX_WAITING = 256
"""How many prompts and chores have their latest messages held in memory."""
SETTLED_ROWS = 5 * TEMPLATE_MESSAGES


@dataclass(frozen=True)
class Forwarded:
    call: ChoreCall
    decision: Decision
    reply: ProviderReply


Chores: TypeAlias = Mapping[str, Sequence[Chore]]
"""Chores by their prompt's digest, the one with the longest template first."""


def by_prompt(chores: Iterable[Chore]) -> Chores:
    sorted_chores: dict[str, list[Chore]] = {}
    for chore in sorted(chores, key=lambda each: -len(each.template)):
        sorted_chores.setdefault(chore.prompt.digest, []).append(chore)
    return sorted_chores


def chore_of(chores: Chores, call: ChoreCall) -> tuple[Chore, str] | None:
    """The chore that a call belongs to, and the call's text without the template."""
    for chore in chores.get(call.prompt.digest, ()):
        if (text := chore.template.text_of(call.message)) is not None:
            return chore, text
    return None


class ChoreFinder:
    def __init__(self) -> None:
        self._waiting: dict[str, dict[str, Forwarded]] = {}
        self._latest: dict[str, dict[str, None]] = {}

    def place(self, store: ChoreStore, forwarded: Forwarded) -> list[Forwarded]:
        """Holds a call that belongs to no chore yet.

        Once its prompt has enough different messages, adds a chore and returns the calls that were
        held.
        """
        prompt = forwarded.call.prompt
        waiting = _used(self._waiting, prompt.digest, dict)
        waiting[forwarded.call.message] = forwarded
        if len(waiting) < TEMPLATE_MESSAGES:
            return []
        _add(store, prompt, find_template([*waiting], TEMPLATE_MESSAGES // 2))
        return [*self._waiting.pop(prompt.digest).values()]

    def watch(self, store: ChoreStore, chore: Chore, text: str) -> bool:
        """Notes a chore's latest text, and returns whether that led to a new chore.

        One is added when the app has put more constant words inside the template.
        """
        latest = _used(self._latest, chore.id, dict)
        latest[text] = None
        if len(latest) < TEMPLATE_MESSAGES:
            return False
        texts = [*self._latest.pop(chore.id)]
        added = find_template(texts, TEMPLATE_MESSAGES * 3 // 4)
        if len(added) < DISTINCT_CHARACTERS:
            return False
        first = store.recorded(chore.id, SETTLED_ROWS + 2 * TEMPLATE_MESSAGES)
        if len(first) < SETTLED_ROWS + 2 * TEMPLATE_MESSAGES and not chore.generation:
            return False
        if any(added.text_of(row.text) for row in first[:SETTLED_ROWS]):
            return False
        old = chore.template
        _add(store, chore.prompt, Template(old.prefix + added.prefix, added.suffix + old.suffix))
        store.drop_rows(
            chore.id, [r.text for r in store.recorded(chore.id) if added.text_of(r.text)]
        )
        return True


def _add(store: ChoreStore, prompt: ChorePrompt, template: Template) -> None:
    id = hashlib.sha256(ascii([prompt.digest, template.prefix, template.suffix]).encode())
    store.add_chore(id.hexdigest()[:12], prompt, template)


def _used(held: dict[str, T], key: str, new: Callable[[], T]) -> T:
    """Gets or creates a key's value in an LRU cache of at most `MAX_WAITING` entries."""
    value = held[key] = held.pop(key) if key in held else new()
    if len(held) > MAX_WAITING:
        del held[next(iter(held))]
    return value
