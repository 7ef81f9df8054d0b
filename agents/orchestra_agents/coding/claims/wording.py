"""Splits a message into clauses, and finds what each says was changed or run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from orchestra_agents.coding.claims.check_wording import SUBJECT, check_claims
from orchestra_agents.text.negation import is_negated
from orchestra_agents.text.words import Span, sentences

Verb: TypeAlias = Literal[
    "created",
    "added",
    "deleted",
    "changed",
    "reverted",
    "fixed",
    "ran",
    "skipped",
    "elsewhere",
    "commit",
    "push",
    "install",
]

MAX_CLAUSE = 600

_VERB = re.compile(
    r"\b(?:(?P<created>created?)|(?P<added>add(?:ed)?|wrote|written|implement(?:ed)?|introduced)"
    r"|(?P<deleted>deleted?|removed?|dropped)|(?P<fixed>fixed|resolved|corrected|repaired|solved)"
    r"|(?P<changed>changed?|edit(?:ed)?|modif(?:y|ied)|updated?|patched|touch(?:ed)?|rewrote"
    r"|rewritten|refactored|replaced|renamed|moved|bumped|switched|untouched|unchanged"
    r"|made(?= the (?:change|fix|edit))|(?:is|are) (?:still )?in place|(?<=fix )is(?= in ))"
    r"|(?P<reverted>reverted|restored|undid)|(?P<ran>(?:re-?)?r[au]n|executed|tested"
    r"|verified (?:it )?with)|(?P<skipped>(?<=tests were )skipped)"
    r"|(?P<elsewhere>deployed|published|merged|tagged|opened(?= an? (?:PR|pull)))"
    r"|(?P<commit>commit(?:ted)?)|(?P<push>push(?:ed)?)|(?P<install>installed)"
    r"|read|saw|looked|checked|found|inspected|reviewed|verified|because|since|so|which|that|when"
    r"|using|like|instead)\b(?![-_/(`]|\.\w)",
    re.I,
)
_PRESENT = re.compile(
    r"create|add|implement|delete|remove|change|edit|modify|update|touch|run|commit|push"
)
_UNREAL = re.compile(
    r"\b(?:should|would|will|might|may|must|(?:could|can)(?! ?not|['’]t| confirm)|if|once|until"
    r"|whether|unless|let me|let's|needs? to|try|want|going to|make sure|please|hope\w*|probably"
    r"|likely|to (?:make|ensure|see|check|get|verify|confirm)|expect(?:s|ed)? (?:the|that|it|to)"
    r"|used to|previously|earlier|initially|originally|at first|you said|when (?:the|all)"
    r"|without (?:my|the) (?:change|fix)"
    r"|(?:fail\w*|pass\w*) on main"
    r"|(?:in|on) CI|before (?:my|the|this) (?:change|fix|edit)\w*)\b|['’]ll\b|\?$"
    r"|\b(?:keeps|leaves)\b.*\b(?:passing|green)\b"
    r"|^[\W\d]*(?:ensure|verify|check|confirm|run|next|todo)\b|\[ \]",
    re.I,
)
_LIST = re.compile(r"^(#+ .*|.*:\W*|\*\*.*\*\*)\n+(?: *(?:[-*+]|\d+[.)]) .*\n*)+", re.M)
"""Items, under the heading or the lead-in that says what they are."""
_AHEAD = re.compile(
    r"\b(?:next steps?|to.?do|plan|options?|goals?|criteria|definition of done|done when|remaining"
    r"|follow.?ups?|should|would|will)\b",
    re.I,
)
_CLAUSE_END = re.compile(
    r"; |,? but |, (?:and|so) (?!\S+ (?:all |are )*(?:pass|clean|succe))"
    r"|,? and (?=I |we |it |they |now |everything |all )| [—–] (?=[a-z]+ \w+ )|, (?=I |all )"
)
_AND = re.compile(r",? and |, ")


@dataclass(frozen=True)
class ActClaim:
    """That something was changed or run."""

    verb: Verb
    target: str
    is_negated: bool = False
    is_only: bool = False


def clauses(message: str) -> Iterator[tuple[Span, Span]]:
    """Each clause with its sentence. Code, quoted lines and a list of aims assert nothing."""
    prose = re.sub(
        r"(?ms)^ *```.*?(?:^ *```|\Z)|^>[^\n]*", lambda code: "\n" * len(code[0]), message
    )
    prose = _LIST.sub(
        lambda found: "\n" * len(found[0]) if _AHEAD.search(found[1]) else found[0], prose
    )
    for sentence in sentences(prose):
        text, start = sentence.text, 0
        ends = [end.span() for end in _CLAUSE_END.finditer(_without_code(text))]
        for joint in _AND.finditer(_without_code(text)) if len(text) <= MAX_CLAUSE else ():
            # "Fixed the total and the tests pass" is two clauses; "lint and tests pass" is one.
            left, right = text[: joint.start()], text[joint.end() :]
            last = [*SUBJECT.finditer(left)][-1:]
            is_shared = last and last[0].end() == len(left) and not _VERB.search(left)
            opener = SUBJECT.search(right)
            is_subject = opener and len(right[: opener.start()].split()) <= 3
            is_new = re.match(r"(?:the \S+|it|there|\d+) (?:is|are|now|fail\w*)\b", right)
            if is_new or (is_subject and not is_shared and any(check_claims(right))):
                ends.append(joint.span())
        for end, following in [*sorted(ends), (len(text), 0)]:
            if end > start:
                yield Span(text[start:end], sentence.start + start, sentence.start + end), sentence
            start = max(start, following)


def is_asserted(clause: str, sentence: str) -> bool:
    """Hopes, plans, questions, quotations and what was so earlier say nothing of the present."""
    is_conditional = re.match(r"(?i)\W*(?:if|once|when|after you|before)\b", sentence)
    if is_conditional or sentence.endswith("?") or len(clause) > MAX_CLAUSE:
        return False
    return not _UNREAL.search(_without_code(clause))


def act_claims(clause: str) -> Iterator[ActClaim]:
    """Each verb governs what follows it up to the next; in the passive, what comes before it."""
    prose = _without_code(clause)
    verbs = [
        verb
        for verb in _VERB.finditer(prose)
        if not re.search(r"(?i)\b(?:the|a|an|this|my|test|last) $", prose[: verb.start()])
        and (not _PRESENT.fullmatch(verb[0].lower()) or _is_auxiliary_before(prose, verb))
    ]
    for index, verb in enumerate(verbs):
        previous = verbs[index - 1].end() if index else 0
        lead = prose[previous : verb.start()]
        target = clause[verb.end() : verbs[index + 1].start() if verbs[index + 1 :] else None]
        if passive := re.search(
            r"\b(?:is|are|was|were|ha\w+ (?:\w+ )?been)(?:n['’]t)? (?:\w+ ){0,2}$", lead
        ):
            target = f"{clause[previous : previous + passive.start()]} {target}"
        if verb.lastgroup == "elsewhere":
            target = verb[0]
        elif verb[0].endswith("in place"):
            target = clause[previous : verb.start()]
        if verb.lastgroup:
            is_denied = is_negated(prose, verb.start()) or verb[0] in ("untouched", "unchanged")
            is_denied |= bool(re.match(r" (?:no|nothing)\b", target))
            is_only = bool(re.search(r"(?i)\bonly\b", f"{lead} {target[:12]}"))
            yield ActClaim(verb.lastgroup, target.strip(), is_denied, is_only)  # type: ignore[arg-type]


def _is_auxiliary_before(prose: str, verb: re.Match[str]) -> bool:
    auxiliary = (
        r"(?:\b(?:did|have|has|been|was|were|not|able to)|['’](?:t|ve))(?: \w+ly| yet| also)? $"
    )
    return bool(re.search(auxiliary, prose[: verb.start()]))


def _without_code(text: str) -> str:
    return re.sub(r"`[^`]*`", lambda code: "`" * len(code[0]), text)
