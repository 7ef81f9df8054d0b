"""What the public transcripts cost through the proxy, net of the cache, and without it.

    python -m benchmarks.proxy.cost [--even] [--trigger N] [--target N]

Each step is one Messages request, marked for caching as Claude Code marks it, and the cache never
expires. The bill is made by the scripted provider's cache, not by the proxy. The transcripts hold
no tool definitions, and the agent takes the same steps either way.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import anyio

from benchmarks.compaction.corpus import SHARED, transcript_files
from orchestra.proxy.breakpoints import unmarked, with_mark_of
from orchestra.proxy.lookahead import Lookahead
from orchestra.proxy.planner import Planner, Policy
from orchestra.proxy.state import State
from orchestra.proxy.usage import Reported
from orchestra.proxy.wire import ModelRequest
from orchestra_agents.transcripts import load_transcript
from orchestra_agents.transcripts.dialects import ANTHROPIC
from tests.integration.scripted_provider import PrefixCache

READ, WRITE, OUTPUT = 0.1, 1.25, 5
MARK = {"cache_control": {"type": "ephemeral"}}


@dataclass
class Outcome:
    name: str
    is_odd: bool
    requests: int = 0
    compactions: int = 0
    cost: float = 0
    plain: float = 0
    worst: float = 0
    """The greatest ratio of the two, had the conversation ended sooner."""


class Deferred(list[Callable[[], Awaitable[None]]]):
    """Stands for the proxy's background tasks. Only the last draft before a compaction is used,
    so running them just then gives the same result in a fraction of the time."""

    def start_soon(self, function: Callable[..., Awaitable[None]], *arguments: object) -> None:
        self.append(partial(function, *arguments))


def requests_of(path: Path) -> Iterator[tuple[dict[str, Any], list[Any]]]:
    """Each request, and the message that answered it."""
    transcript = load_transcript(path.read_bytes(), to="anthropic")
    system = "\n".join(ANTHROPIC.system_texts(transcript.body)) or "You are a coding agent."
    body = {"model": "scripted", "system": [{"type": "text", "text": system, **MARK}]}
    messages, marked = unmarked(transcript.messages), [{"content": [MARK]}]
    for index, message in enumerate(messages):
        if message["role"] == "assistant" and index and messages[index - 1]["role"] != "assistant":
            yield body | {"messages": with_mark_of(marked, messages[:index])}, [message]


async def replay(path: Path, outcome: Outcome, state: State, policy: Policy) -> None:
    background = Deferred()
    planner = Planner(state, policy, Lookahead(state, background))
    counter, caches = planner.lookahead.counter, (PrefixCache(), PrefixCache())

    def count(text: str) -> int:
        role, block = json.loads(text)
        return counter.messages([{"role": role, "content": [block]}], ANTHROPIC)

    sizes: dict[str, int] = {}

    def bill(cache: PrefixCache, body: dict[str, Any], output: int) -> tuple[Reported, float]:
        tokens, cached = cache.read(
            body, "anthropic", lambda text: sizes.get(text) or sizes.setdefault(text, count(text))
        )
        cost = READ * cached + WRITE * (tokens - cached) + OUTPUT * output
        return Reported(tokens, cached, tokens - cached, output), cost

    requests = list(requests_of(path))
    if (
        not requests
        or planner.read(ModelRequest(ANTHROPIC, requests[-1][0])).size <= policy.trigger
    ):
        return
    for body, answer in requests:
        plan = planner.read(ModelRequest(ANTHROPIC, body))
        if planner.is_due(plan):
            while background:
                await background.pop()()
            plan = await planner.compact(plan)
        planner.look_ahead(plan)
        output = counter.messages(answer, ANTHROPIC)
        usage, cost = bill(caches[0], plan.request.with_messages(plan.view), output)
        _, plain = bill(caches[1], body, output)
        planner.settle(plan, usage)
        outcome.requests += 1
        outcome.compactions += plan.compaction is not None
        outcome.cost += cost
        outcome.plain += plain
        outcome.worst = max(outcome.worst, outcome.cost / outcome.plain)
        if plan.failure:
            print(f"{path.name}: {plan.failure}")


async def main(policy: Policy, only_even: bool) -> None:
    more = sorted((SHARED / "data" / "more-transcripts").glob("go-*"))
    outcomes = []
    print(f"{'Transcript':<36}{'Requests':>9}{'Compactions':>13}{'Saved':>8}{'At worst':>10}")
    for index, path in (*enumerate(transcript_files()), *enumerate(more)):
        if only_even and index % 2:
            continue
        outcome = Outcome(path.stem, is_odd=bool(index % 2))
        with tempfile.TemporaryDirectory() as folder, closing(State(Path(folder))) as state:
            await replay(path, outcome, state, replace(policy, deadline=3600))
        if outcome.requests:
            outcomes.append(outcome)
            print(
                f"{outcome.name[:35]:<36}{outcome.requests:>9}{outcome.compactions:>13}"
                f"{1 - outcome.cost / outcome.plain:>8.1%}{1 - outcome.worst:>10.1%}"
            )
    odd = [outcome for outcome in outcomes if outcome.is_odd]
    for name, group in (("All", outcomes), ("The odd", odd)):
        if group:
            saved = 1 - sum(each.cost for each in group) / sum(each.plain for each in group)
            each = sorted(1 - outcome.cost / outcome.plain for outcome in group)
            print(
                f"{name} {len(group)} that reach the trigger: {saved:.1%} less in all; "
                f"median {median(each):.1%}, least {each[0]:.1%}."
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--even", action="store_true", help="only the files that are for tuning")
    parser.add_argument("--trigger", type=int)
    parser.add_argument("--target", type=int)
    options = parser.parse_args()
    anyio.run(main, Policy.of(options.trigger, options.target), options.even)
