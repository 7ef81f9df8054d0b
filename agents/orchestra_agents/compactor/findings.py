"""How much each of the agent's sentences says about what it learned."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence, Set

from orchestra_agents.compactor.actions import Action
from orchestra_agents.validator.words import terms

_MIN_CHARACTERS = 20
_EXPLAINS = re.compile(
    r"\b(because|since|root cause|the (issue|problem|bug|error|fix|reason|cause)|found|instead"
    r"|so that|turns out|confirm\w*|means|due to|caus\w+|explains|is why|indicat\w+|however)\b",
    re.I,
)
_FAULTS = re.compile(
    r"n't\b|\w(Error|Exception)\b|\b(not|cannot|fail\w*|wrong|incorrect\w*|missing|mistake|messed"
    r"|forgot|unexpected|broke\w*|revert\w*|must)\b",
    re.I,
)
_OPENING = r"(?:THOUGHT: |<think>)?\W*"
_REALISES = re.compile(rf"{_OPENING}(Aha?|Oh|I see|Interesting|Found|It (seems|appears))\b")
_INTENDS = re.compile(
    rf"{_OPENING}(Now,? |Next,? |First,? )?(let me|let's|I'll|I will|I need to|I should)\b", re.I
)
_GUESSES = re.compile(
    rf"^{_OPENING}(Maybe|Perhaps|If|Unless|Or|(But )?wait)\b|\b(might|would|should)\b", re.I
)
_REFERS_BACK = re.compile(
    r"(This|That|These|So|It|They|And|But|Because|Which)\b(?! (seems|appears))"
)


def rate_findings(sentences: Sequence[str], earlier: Iterable[Action]) -> list[float]:
    """`earlier` are the actions of the step before: an agent begins by reading their results."""
    was_tried = any(a.outcome != "ok" or a.kind in ("test", "command") for a in earlier)
    scores, is_realising = [], False
    for position, sentence in enumerate(sentences):
        is_realising = bool(_REALISES.match(sentence)) or (is_realising and position < 3)
        score = 0.5 + ("`" in sentence) / 2 + is_realising
        score += 1.5 * sum(
            min(len(cue.findall(sentence)), 2) ** 0.5 for cue in (_EXPLAINS, _FAULTS)
        )
        score *= 0.3 if _INTENDS.match(sentence) or _GUESSES.search(sentence) else 1
        score *= 0.6 + (1.4 if was_tried else 0.8) / (1 + position / 2)
        is_slight = len(sentence) < _MIN_CHARACTERS or sentence.endswith("?")
        scores.append(0.1 if is_slight else score)
    return scores


def is_restated(sentence: str, other_terms: Set[str]) -> bool:
    own = set(terms(sentence)) if other_terms else set()
    return bool(own) and len(own & other_terms) >= 0.7 * len(own)


def refers_back(sentence: str) -> bool:
    """Whether it needs the sentence before it to be understood."""
    return bool(_REFERS_BACK.match(sentence))
