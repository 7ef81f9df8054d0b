"""Detects inputs and answers that are unlike the training examples.

A skill never vouches for them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel

from orchestra_agents.forms.anchors import Anchors, identity
from orchestra_agents.text.words import is_english, is_unspaced, words

COPIED_SHARE = 0.95
COMMON_COUNT = 2
"""A word is known if this many examples have it."""
MAX_WORDS = 5000
FALSE_ALARM_SHARE = 0.02
"""The share of texts like the examples that may be rejected as unfamiliar."""
TOO_LONG = "It is far longer than any example."


class TrainingProfile(BaseModel, frozen=True):
    copied: list[str]
    """The fields whose value is a piece of the text."""
    known_words: frozenset[str]
    least_known: float
    """The least share of a text's words that must be known, not counting its values."""
    longest: int | None = None
    """The longest example, in characters. A text twice as long may hold several records."""
    needs_english: bool = False
    """Set for English examples that have too few words around their values to judge a text by."""

    @classmethod
    def of(cls, examples: Sequence[tuple[str, Mapping[str, Any]]], written: Sequence[str]) -> Self:
        """Profiles the examples.

        A slot cannot miscopy, so only the `written` fields are checked for copying errors.
        """
        is_copied: dict[str, list[bool]] = {}
        for text, record in examples:
            for name, value in record.items():
                if name in written and isinstance(value, str):
                    is_copied.setdefault(name, []).append(_is_in_text(value, text))
        contexts = [_context_words(text, record) for text, record in examples]
        counts = Counter(word for context in contexts for word in sorted(context))
        common = {word: n for word, n in counts.most_common(MAX_WORDS) if n >= COMMON_COUNT}
        # Each example is judged by the others alone, as a new text will be.
        known_elsewhere = frozenset(word for word, n in common.items() if n > COMMON_COUNT)
        shares = sorted(_known_share(context, known_elsewhere) for context in contexts)
        least_known = shares[int(FALSE_ALARM_SHARE * len(shares))]
        foreign = sum(not is_english(text) for text, _ in examples)
        return cls(
            copied=[n for n, each in is_copied.items() if sum(each) >= COPIED_SHARE * len(each)],
            known_words=frozenset(common),
            least_known=least_known,
            longest=max(len(text) for text, _ in examples),
            needs_english=not least_known and foreign <= FALSE_ALARM_SHARE * len(examples),
        )

    def why_unfamiliar(self, text: str, record: Mapping[str, Any]) -> str | None:
        if (
            _known_share(context := _context_words(text, record), self.known_words)
            < self.least_known
        ):
            new = sorted(context - self.known_words)[:5] if self.longest else []
            hint = f" They seldom have the words: {', '.join(new):.100}." * bool(new)
            return f"The text is unlike the examples.{hint}"
        if self.longest and len(text) > 2 * self.longest:
            return TOO_LONG
        if self.needs_english and not (text.strip() and is_english(text)):
            return "The text is not in English, as the examples are."
        for name in self._miscopied(text, record):
            return f"The value of {name} is not in the text."
        return None

    def with_copies_corrected(self, text: str, record: Mapping[str, Any]) -> dict[str, Any]:
        """Replaces each value that was copied with a typo by the text's own words."""
        anchors = Anchors(text)
        places = {name: anchors.place(record[name]) for name in self._miscopied(text, record)}
        return {**record, **{name: place.text for name, place in places.items() if place}}

    def _miscopied(self, text: str, record: Mapping[str, Any]) -> list[str]:
        texts = [name for name in self.copied if isinstance(record.get(name), str)]
        return [name for name in texts if not _is_in_text(record[name], text)]


def _is_in_text(value: str, text: str) -> bool:
    return str(identity(value)) in str(identity(text))


def _context_words(text: str, record: Mapping[str, Any]) -> set[str]:
    """Returns the words around the values, without numbers.

    Scripts that are written without spaces give single characters.
    """
    values = {word for value in record.values() if value is not None for word in words(str(value))}
    others = [word for word in words(text) if word not in values and word.isalpha()]
    return {part for word in others for part in (word if is_unspaced(word[0]) else [word])}


def _known_share(context: set[str], known: frozenset[str]) -> float:
    return len(context & known) / len(context) if context else 0.0
