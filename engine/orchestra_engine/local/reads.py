"""Questions about one text, answered from the logits of their options' first tokens."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np

from orchestra_engine.errors import UnsupportedError
from orchestra_engine.local.canvas import Canvas
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.job import Job
from orchestra_engine.local.passes import Floats
from orchestra_engine.request import Question

SYSTEM = "You answer questions about a text."
ONE_WORD = "In one word:"


@dataclass(frozen=True)
class QuestionPrompt:
    prompt: list[int]
    labels: list[list[int]]
    """For each option, the tokens that can start it."""


def question_prompt(chat: Chat, text: str, question: Question) -> QuestionPrompt:
    """Builds the prompt for a question, and finds the tokens that can start each option.

    The text comes first, so that all its questions share its pages.

    A small model that is shown a list mostly repeats its first item. So options that are plain
    words are not shown, and letters stand in only where two options start with the same token.
    """
    options = question.options
    labels = _labels(chat, options)
    plain = labels is not None and all(option.isalpha() for option in options)
    ask = "" if plain else f"\nAnswer with one of: {', '.join(options)}."
    if labels is None:
        letters = ascii_uppercase[: len(options)]
        labels = _labels(chat, letters)
        listed = (f"{letter}. {option}\n" for letter, option in zip(letters, options, strict=True))
        ask = f"\n{''.join(listed)}Answer with the letter."
    if labels is None:
        raise UnsupportedError(f"{chat.model} cannot tell letters apart. Choose another model.")
    content = f"{text}\n\nQuestion: {question.text}{ask}"
    if not chat.source:
        return QuestionPrompt(chat.encode_prompt(f"{content}\nAnswer:"), labels)
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": content}]
    return QuestionPrompt(chat.encode_messages(messages) + chat.encode(ONE_WORD * plain), labels)


def probabilities(form: QuestionPrompt, question: Question, logits: Floats) -> dict[str, float]:
    weights = np.exp(logits.astype(np.float64) - logits.max())
    starts = np.cumsum([0, *map(len, form.labels[:-1])])
    shares = np.add.reduceat(weights, starts) / weights.sum()
    return dict(zip(question.options, shares.tolist(), strict=True))


class QuestionJob(Job):
    def __init__(
        self, canvas: Canvas, send: Callable[[QuestionJob | Exception], None], priority: int
    ) -> None:
        super().__init__(canvas, priority)
        self._send = send

    def progressed(self) -> None:
        """There is nothing to stream."""

    def ended(self, error: Exception | None) -> None:
        self._send(error or self)


def _labels(chat: Chat, options: Sequence[str]) -> list[list[int]] | None:
    labels = []
    for option in options:
        spellings = {option, option[:1].upper() + option[1:]}
        encoded = [chat.encode(space + text) for text in spellings for space in ("", " ")]
        firsts = {tokens[0] for tokens in encoded if tokens}
        labels.append(sorted(t for t in firsts if chat.tokenizer.decode([t]).strip()))
    every = [token for tokens in labels for token in tokens]
    return labels if all(labels) and len(set(every)) == len(every) else None
