"""The plan for one request: the messages to send (its view), and their sizes in our tokens."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from orchestra_agents.coding.compaction.types import CompactorOutput
from orchestra_agents.coding.session.breakpoints import with_mark_of
from orchestra_agents.coding.session.prices import CacheTerms
from orchestra_agents.coding.session.request import ModelRequest
from orchestra_agents.coding.session.store import StoredCompaction, Thread
from orchestra_agents.coding.transcripts.dialects.responses import AGENT_MESSAGE
from orchestra_engine.request import Message

_SYSTEM = ("system", "developer")
_SPEAKERS = (*_SYSTEM, "user")


@dataclass
class RequestPlan:
    request: ModelRequest
    thread: Thread
    checkpoint: StoredCompaction | None
    at: float
    system: int
    tools: int
    sizes: list[int] = field(repr=False)
    find_terms: Callable[[ModelRequest], CacheTerms] = field(repr=False)
    conversation: str = ""
    """The client's id for the conversation, which sub-agents may share, or else the thread's id."""
    is_held_out: bool = False
    compaction: CompactorOutput | None = None
    """The compaction that was made for this request, if any."""
    failure: str | None = None
    """Why a compaction that was due did not happen. It quotes nothing of the conversation."""

    @cached_property
    def terms(self) -> CacheTerms:
        """The cache's prices and lifetime.

        They are looked up lazily, since a fixed trigger needs none.
        """
        return self.find_terms(self.request)

    @property
    def view(self) -> list[Message]:
        given, made = self.request.messages, self.checkpoint
        if made is None:
            return given
        compacted = with_mark_of(given[made.start : made.stop], made.messages)
        return [*given[: made.start], *compacted, *given[made.stop :]]

    @property
    def omitted(self) -> int:
        made = self.checkpoint
        return sum(self.sizes[made.start : made.stop]) - made.tokens if made else 0

    @property
    def whole(self) -> int:
        return self.system + sum(self.sizes)

    @property
    def size(self) -> int:
        return self.whole - self.omitted

    @property
    def opening(self) -> int:
        """The tokens that stay cached after a compaction.

        A provider that needs `cache_control` marks caches nothing after the system prompt.
        """
        return self._leading(_SYSTEM if self.terms.needs_marks else _SPEAKERS)

    @cached_property
    def undroppable_tokens(self) -> int:
        """Estimates the tokens that are never dropped: the system prompt and the person's words."""
        undroppable_tokens, has_results = self.system, False
        for message, size in zip(self.request.messages, self.sizes, strict=True):
            is_result = _holds_result(message)
            has_results |= is_result
            undroppable_tokens += size if _speaker(message) in _SPEAKERS and not is_result else 0
        # An agent that has no tools gets its results as the user's messages.
        return undroppable_tokens if has_results else self._leading(_SPEAKERS)

    @property
    def is_warm(self) -> bool:
        return self.thread.account.is_warm(self.request.setup, self.terms, self.at)

    def _leading(self, roles: tuple[str, ...]) -> int:
        leading = takewhile(lambda message: _speaker(message) in roles, self.request.messages)
        return self.system + sum(self.sizes[: len(list(leading))])


def _speaker(message: Message) -> object:
    return "user" if message.get("type") == AGENT_MESSAGE else message.get("role")


def _holds_result(message: Message) -> bool:
    content = message.get("content")
    first = content[0] if isinstance(content, list) and content else message
    kinds = (message.get("type"), first.get("type") if isinstance(first, dict) else "")
    is_result = any(str(kind).endswith(("tool_result", "_call_output")) for kind in kinds)
    return is_result or message.get("role") == "tool"
