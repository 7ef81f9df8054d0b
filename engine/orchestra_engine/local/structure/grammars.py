"""Compiles formats and tool calls to llguidance grammars."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from llguidance import LLMatcher, LLTokenizer, regex_to_lark

from orchestra_engine.errors import InputError, UnsupportedError
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.structure.endings import ENDING_CHARACTERS
from orchestra_engine.local.structure.guide import Guide
from orchestra_engine.local.structure.keys import TokenBytes
from orchestra_engine.local.structure.open_objects import declared_keys_first
from orchestra_engine.request import Choices, Format, JsonSchema

MAX_GRAMMAR_CHARACTERS = 1_000_000
# Fixed spacing can be pinned, and gives a model no whitespace to get lost in. Keywords that a
# grammar cannot enforce are let through, and checked on the finished output.
JSON_OPTIONS = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "coerce_one_of": True,
    "lenient": True,
}


class Grammars:
    def __init__(self, chat: Chat, vocabulary: int) -> None:
        size = max(vocabulary, chat.tokenizer.get_vocab_size())
        try:
            self._tokenizer = LLTokenizer(chat.tokenizer.to_str(), size, sorted(chat.stop_tokens))
        except ValueError as error:
            raise UnsupportedError(
                f"The tokenizer of {chat.model} cannot follow a grammar ({error}). Choose another "
                "model."
            ) from error
        encoded = {text: self._tokenizer.tokenize_str(text) for text in ENDING_CHARACTERS}
        self._characters = {text: ids[0] for text, ids in encoded.items() if len(ids) == 1}

    @cached_property
    def _spellings(self) -> TokenBytes:
        tokenizer = self._tokenizer
        return TokenBytes(
            [tokenizer.decode_bytes([token]) for token in range(tokenizer.vocab_size)]
        )

    def guide(
        self,
        rules: Sequence[str],
        opening: Sequence[int],
        max_tokens: int,
        *,
        watch_keys: bool = False,
    ) -> Guide:
        """Compiles a grammar, and returns a guide that follows it.

        `rules` are lines of a Lark grammar, one of which defines `start`.
        """
        source = "\n".join(rules)
        if len(source) > MAX_GRAMMAR_CHARACTERS:
            raise InputError(
                f"The format takes {len(source):,} characters and the limit is "
                f"{MAX_GRAMMAR_CHARACTERS:,}. Offer fewer tools or a smaller schema."
            )
        matcher = LLMatcher(self._tokenizer, LLMatcher.grammar_from_lark(source), log_level=0)
        if matcher.is_error():
            reason = " ".join(matcher.get_error().split("\n   ")[0].split())
            raise UnsupportedError(
                f"The format cannot be compiled: {reason:.300}. Change that part."
            )
        if matcher.validate_tokens(list(opening)) < len(opening):
            raise InputError("The opening does not start the format. Change it or leave it out.")
        return Guide(matcher, self._characters, max_tokens, self._spellings if watch_keys else None)


def format_rule(form: Format) -> str:
    """Returns the right-hand side of a Lark rule that matches the format."""
    if isinstance(form, JsonSchema):
        return json_rule(form.schema)
    if isinstance(form, Choices):
        options = form.options
        if isinstance(options, str) or not options or not all(isinstance(o, str) for o in options):
            raise InputError(
                f"The choices are {options!r:.80}. Give a list of one or more strings."
            )
        return " | ".join(map(literal, options))
    return f"/{regex_to_lark(form.pattern, 'dws')}/" if form.pattern else '""'


def json_rule(schema: Mapping[str, Any]) -> str:
    return f"%json {json.dumps({**declared_keys_first(schema), 'x-guidance': JSON_OPTIONS})}"


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
