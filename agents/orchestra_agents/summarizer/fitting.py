"""Brings sentences within a word limit without leaving half of one."""

from __future__ import annotations

import re

from orchestra_agents.text.negation import has_negation
from orchestra_agents.text.words import count_words, first_words

MIN_WORDS = 7
"""Fewer words than this are seldom a whole clause."""

_LEAD_IN = re.compile(
    r"^(?:(?:In this (?:paper|work|study|article|report)|Here(?=,| we)|To this end),? "
    r"|(?:To (?:address|tackle|solve|overcome) (?:this|these)[\w ]{0,20}"
    r"|In response to this[\w ]{0,20}|In (?:particular|addition)"
    r"|Specifically|Furthermore|Moreover|Therefore|Thus|However|Finally|Additionally), )+"
)
_ASIDE = re.compile(r" \([^()]*\)")
# Clauses that add to a finished sentence. One that opens with "but", "if" or "unless" changes it.
_TRAILING_CLAUSE = re.compile(
    r"; |, (?:which|where|whereby|while|so that|such as|thus|thereby|allowing|using|including"
    r"|making|enabling|leading|resulting|showing|providing"
    r"|and (?:that|then|thus|we|they|it|show|the))\b"
    r"| (?:in order to|so that|such as|by (?:\w+ly )?\w{2,}ing|while \w+ing|because)\b"
)
_QUALIFIES = re.compile(r"\b(?:but|if|unless|except|only|until|although)\b")
_END = re.compile(r"[.!?。！？।؟…][\"'”’)\]`*」]*$")


def is_finished(sentence: str) -> bool:
    return bool(_END.search(sentence[-8:]))


def finish(sentence: str) -> str:
    return sentence if is_finished(sentence) else sentence.rstrip(",;: ") + "."


def shorten(sentence: str, max_words: int, *, is_whole: bool = True) -> str | None:
    """Shortens a sentence by dropping its lead-in, and then asides and last clauses as needed.

    Returns None if it still does not fit. A sentence that a token limit cut off (not `is_whole`)
    always loses its last clause.
    """
    plain = _LEAD_IN.sub("", sentence)
    if plain != sentence and plain.partition(" ")[0].islower():
        plain = plain[0].upper() + plain[1:]
    for form in (plain, _ASIDE.sub("", plain)):
        if is_whole and count_words(form) <= max_words:
            return form
    for mark in reversed(list(_TRAILING_CLAUSE.finditer(form))):
        head, tail = form[: mark.start()], form[mark.start() :]
        if _QUALIFIES.search(tail) or (mark[0][0] == " " and has_negation(head)):
            continue  # "it did not fail because of X" does not say "it did not fail"
        is_closed = head.count("(") == head.count(")") and head.count('"') % 2 == 0
        if MIN_WORDS <= count_words(head) <= max_words and is_closed and _stands_alone(head, tail):
            return finish(head)
    return None


def cut(sentence: str, max_words: int) -> str:
    """Cuts a sentence off. This is the last resort, for when no whole sentence is short enough."""
    head = first_words(sentence[: 40 * max_words], max_words)
    return head if head == sentence else head.rstrip(",;:") + "…"


def _stands_alone(head: str, tail: str) -> bool:
    """Whether `head` is a complete sentence without `tail`.

    It is not if the main verb may come later, as in "The old bridge, which fell, is shut".
    """
    if re.match(r"(?:If|When|While|Although|Since|Because|To|By|Given|Unlike|Despite)\b", head):
        return False
    return not re.search(r".,\s+(?:is|are|was|were|has|have|had|can|will|may|\w+ed)\b", tail)
