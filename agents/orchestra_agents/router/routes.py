"""Where a task can be sent."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from orchestra_agents.agent import Agent
from orchestra_agents.retrieval.text import head_and_tail
from orchestra_agents.text.words import spell_out
from orchestra_engine.errors import InputError

MAX_ROUTES = 2000
MAX_EXAMPLES = 30_000


@dataclass(frozen=True)
class Route:
    name: str
    description: str = ""
    examples: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip()):
            raise InputError(f'A route\'s name is {self.name!r:.60}. Give it a "name", as text.')
        if not isinstance(self.description, str):
            raise InputError(
                f"The description of {self.name!r} is {self.description!r:.60}. Give text."
            )
        if not isinstance(self.examples, list | tuple) or not all(
            isinstance(example, str) for example in self.examples
        ):
            raise InputError(
                f"The examples of {self.name!r} are {self.examples!r:.60}. Give a list of texts."
            )


RouteLike: TypeAlias = Route | Agent[Any, Any] | Mapping[str, Any]


def as_routes(sources: Iterable[RouteLike]) -> list[Route]:
    if isinstance(sources, str | Mapping) or not isinstance(sources, Iterable):
        raise InputError(f"The routes are a {type(sources).__name__}. Give a list of routes.")
    routes = [_as_route(source) for source in sources]
    if not 1 <= len(routes) <= MAX_ROUTES:
        raise InputError(f"There are {len(routes):,} routes. Give 1 to {MAX_ROUTES:,}.")
    if (count := sum(len(route.examples) for route in routes)) > MAX_EXAMPLES:
        raise InputError(f"The routes have {count:,} examples. Give at most {MAX_EXAMPLES:,}.")
    [(name, uses)] = Counter(route.name for route in routes).most_common(1)
    if uses > 1:
        raise InputError(f"{uses} routes are named {name!r}. Merge or rename them.")
    return routes


def texts_of(route: Route) -> list[str]:
    """Returns a route's training texts: its name and description, then its examples."""
    heading = spell_out(route.name) + (f": {route.description}" if route.description else "")
    return list(
        dict.fromkeys([head_and_tail(heading), *filter(None, map(head_and_tail, route.examples))])
    )


def _as_route(source: RouteLike) -> Route:
    if isinstance(source, Route):
        return source
    if isinstance(source, Agent):
        return Route(source.name, source.description, getattr(source, "examples", ()))
    if not isinstance(source, Mapping):
        raise InputError(
            f"{source!r:.60} is not a route. Give an agent, or an object with a name and "
            "optionally a description and examples."
        )
    if unknown := sorted(map(str, source.keys() - {"name", "description", "examples"})):
        raise InputError(
            f"The route {source.get('name')!r:.60} has the unknown field {unknown[0]!r:.60}. "
            "Give only name, description and examples."
        )
    fields: dict[str, Any] = {"name": None}
    fields |= {key: value for key, value in source.items() if value is not None}
    return Route(**fields)
