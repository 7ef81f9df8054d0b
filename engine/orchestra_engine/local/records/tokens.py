"""A text as tokens, with the places where a value may start and end."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, normalizers, pre_tokenizers

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.hub import load_tokenizer
from orchestra_engine.slots import Place

DESCRIPTION_TOKENS = 48
_SURROGATE = re.compile("[\ud800-\udfff]")
_NEXT_MARK = r"(?<=([^\w\s]))(?!\1)[^\w\s]"
"""Matches a punctuation mark that follows a different one.

Such a mark gets its own token, so that a value can end between `)` and `,`.
"""
_SPACED_LETTER = r"[^\W\d_\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_INSIDE_A_WORD = re.compile(rf"{_SPACED_LETTER}(?:{_SPACED_LETTER}|[\u0300-\u036f])|\d\d")


@dataclass(frozen=True)
class Tokens:
    """A tokenised text. Its first and last tokens are [CLS] and [SEP], and belong to no value."""

    text: str
    ids: list[int]
    places: list[Place]
    """Each token's character range in `text`, without any surrounding whitespace."""
    may_start: NDArray[np.bool_]
    may_end: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.ids)

    def place(self, first: int, last: int) -> Place:
        return self.places[first][0], self.places[last][1]

    def span(self, place: Place) -> tuple[int, int] | None:
        """Returns the first and last token of the words that a character range touches."""
        starts, ends = np.array(self.places).T
        firsts = np.flatnonzero(self.may_start & (starts <= place[0])).tolist()
        lasts = np.flatnonzero(self.may_end & (ends >= place[1])).tolist()
        return (firsts[-1], lasts[0]) if firsts and lasts and firsts[-1] <= lasts[0] else None


class Tokenizer:
    def __init__(self, backbone: str) -> None:
        self._tokenizer = tokenizer = load_tokenizer(backbone)
        tokenizer.encode_special_tokens = True  # a marker's name in a text stays text
        one_line_end = normalizers.Replace("\r\n", "\n")
        tokenizer.normalizer = normalizers.Sequence([one_line_end, normalizers.NFC()])
        split = pre_tokenizers.Split(Regex(_NEXT_MARK), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, tokenizer.pre_tokenizer])
        markers = [tokenizer.token_to_id(name) for name in ("[CLS]", "[SEP]", "[MASK]")]
        found = [marker for marker in markers if marker is not None]
        if len(found) < len(markers):
            raise ModelLoadError(f"{backbone} has no [CLS], [SEP] or [MASK]. Choose another.")
        self._first, self._last, self.mask = found

    def ids(self, text: str) -> list[int]:
        return self(text).ids[1:-1]

    def description(self, text: str) -> list[int]:
        """Encodes a slot's name, description or option, in at most `DESCRIPTION_TOKENS` tokens."""
        spaced = " " + _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text[: 16 * DESCRIPTION_TOKENS])
        ids: list[int] = self._tokenizer.encode(spaced, add_special_tokens=False).ids
        return ids[:DESCRIPTION_TOKENS] if text else []

    def __call__(self, text: str) -> Tokens:
        # After a space, the first word has the same tokens as it would have further in.
        spaced = " " + _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)
        encoding = self._tokenizer.encode(spaced, add_special_tokens=False)
        places = [(0, 0)]
        for start, end in encoding.offsets:
            piece = spaced[start:end]
            start = max(end - len(piece.lstrip()) - 1, 0)
            places.append((start, start + len(piece.strip())))
        places.append((len(text), len(text)))
        # The bytes of one character may be several tokens, which share its place.
        joined = [
            start < end or (start == end > 0 and bool(_INSIDE_A_WORD.match(text, end - 1)))
            for (_, end), (start, _) in pairwise(places[1:-1])
        ]
        is_word = np.array([start < end for start, end in places])
        may_start, may_end = is_word.copy(), is_word.copy()
        is_joined = np.array(joined, bool) & is_word[1:-2] & is_word[2:-1]
        may_start[2:-1] &= ~is_joined
        may_end[1:-2] &= ~is_joined
        return Tokens(text, [self._first, *encoding.ids, self._last], places, may_start, may_end)
