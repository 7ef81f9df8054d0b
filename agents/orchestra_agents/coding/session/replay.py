"""Replays a recorded conversation through a session, as the proxy would have seen it.

The recorded agent saw everything. So where one of its steps uses text that the session had
dropped, the replay charges the further turn in which the agent would have gone back for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from orchestra_agents.coding.compaction.archive import PAGE_CHARACTERS
from orchestra_agents.coding.session.account import ReportedUsage
from orchestra_agents.coding.session.hindsight import used_facts, visible_text
from orchestra_agents.coding.session.plan import RequestPlan
from orchestra_agents.coding.session.request import ModelRequest
from orchestra_agents.coding.session.session import Session
from orchestra_agents.coding.transcripts import Transcript, Turn, load_transcript

RETURN_OUTPUT_TOKENS = 100
"""The output tokens that the model spends on asking for dropped text."""


@dataclass
class Traffic:
    """The tokens of all of a conversation's requests, and their cost in US dollars."""

    cache_read: int = 0
    sent: int = 0
    peak: int = 0
    compactions: int = 0
    returns: int = 0
    return_cost: float = 0.0
    """The part of `cost` that goes to fetching dropped text, and to resending it afterwards."""
    costs: list[float] = field(default_factory=list)
    """The cost of each step."""

    @property
    def cost(self) -> float:
        return sum(self.costs)

    def add(
        self, plan: RequestPlan, tokens: int, cached: int, output: int, extra: float = 0.0
    ) -> None:
        terms = plan.terms
        self.cache_read, self.sent = self.cache_read + cached, self.sent + tokens
        self.peak = max(self.peak, tokens)
        self.return_cost += terms.dollars(extra)
        self.costs.append(
            terms.dollars(terms.price(tokens, cached) + terms.output * output + extra)
        )


def replay_traffic(transcript: Transcript, session: Session, model: str) -> tuple[Traffic, Traffic]:
    """Replays a transcript, and returns its traffic without and with compaction.

    Each step is one request, and the cache never expires.
    """
    plain, compacted = Traffic(), Traffic()
    memory, dialect = _Memory(session), transcript.dialect
    whole = sent = 0
    session.clock = lambda: 0.0
    for request, earlier, step in _requests(transcript, model):
        plan, _ = session.fit(request)
        response = (piece for piece in step.messages if dialect.role(piece) == "assistant")
        output = session.counter.pieces(response, dialect)
        tokens, cached = plan.size + plan.tools, sent
        if plan.compaction is not None:
            compacted.compactions += 1
            cached = min(cached, plan.opening + plan.tools)
        session.settle(plan, ReportedUsage(tokens, cached, tokens - cached, output))
        plain.add(plan, plan.whole + plan.tools, whole, output)
        whole, sent = plan.whole + plan.tools, tokens

        terms, fetched = plan.terms, memory.fetch(plan, earlier, step)
        extra = terms.read * memory.carried
        if fetched:
            compacted.returns += 1
            extra += terms.read * (tokens + memory.carried) + terms.output * RETURN_OUTPUT_TOKENS
            extra += terms.write * (fetched + RETURN_OUTPUT_TOKENS)
            memory.carried += fetched + RETURN_OUTPUT_TOKENS
        compacted.add(plan, tokens, cached, output, extra)
    return plain, compacted


def _requests(
    transcript: Transcript, model: str
) -> Iterator[tuple[ModelRequest, Sequence[Turn], Turn]]:
    """Yields each request, the turns that it holds, and the step that answered it."""
    dialect, turns = transcript.dialect, transcript.turns
    body = (transcript.body or {}) | {"model": model}
    # OpenAI caches by default, and other providers' clients turn it on.
    if not model.startswith("gpt-"):
        body["cache_control"] = {"type": "ephemeral"}
    pieces = [piece for turn in turns for piece in turn.messages]
    starts = accumulate((len(turn.messages) for turn in turns), initial=0)
    for index, (turn, start) in enumerate(zip(turns, starts, strict=False)):
        if turn.role == "agent":
            yield ModelRequest(dialect, dialect.join(pieces[:start]), body), turns[:index], turn


class _Memory:
    """What the agent can see since the latest compaction: the view, and what it has fetched."""

    def __init__(self, session: Session) -> None:
        self.carried = 0
        """The tokens that the agent has fetched since the latest compaction."""
        self._counter, self._visible, self._turns = session.counter, "", 0

    def fetch(self, plan: RequestPlan, earlier: Sequence[Turn], step: Turn) -> int:
        """Returns how many dropped tokens the agent must fetch before it can write this step.

        For each dropped name or line that the step uses, it fetches one page of the latest text
        that held it.
        """
        if plan.compaction is not None:
            view = load_transcript(plan.request.document(plan.view), reads_logs=False)
            system = plan.request.dialect.system_texts(plan.request.body)
            self._visible, self.carried = "\n".join([*system, visible_text(view.turns)]), 0
        elif plan.checkpoint is not None:
            self._visible += f"\n{visible_text(earlier[self._turns :])}"
        self._turns, tokens = len(earlier), 0
        facts = used_facts([step]) if plan.checkpoint else ()
        for fact in sorted({fact for kind in facts for fact in kind}, key=lambda f: (-len(f), f)):
            if fact not in self._visible:
                texts = (t.value for turn in reversed(earlier) for t in turn.texts)
                if source := next((text for text in texts if fact in text), None):
                    start = source.index(fact) // PAGE_CHARACTERS * PAGE_CHARACTERS
                    page = source[start : start + PAGE_CHARACTERS]
                    self._visible += f"\n{page}\n{fact}"
                    tokens += self._counter.text(page)
        return tokens
