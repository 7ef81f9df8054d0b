"""Hands a task to whichever registered agent suits it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from orchestra_agents.agent import Agent
from orchestra_agents.context import Context
from orchestra_agents.router import Router
from orchestra_agents.router.routes import as_routes
from orchestra_engine.errors import InputError


class Dispatcher(Agent[str, Any]):
    name = "route"

    def __init__(
        self, agents: Mapping[str, Agent[Any, Any]], default: Agent[str, Any] | None
    ) -> None:
        self._agents = dict(agents)
        self._default = default

    async def run(self, ctx: Context, task: str, /) -> Any:
        if not self._agents:
            raise InputError("There are no agents to route to. Give Orchestra(agents=[...]).")
        routes = as_routes(self._agents.values())
        key = ("router", *((route.name, route.description, *route.examples) for route in routes))
        pick = await ctx.run(await ctx.shared(key, partial(Router, routes)), task)
        chosen = self._default if pick.route is None else self._agents[pick.route]
        if chosen is None:
            raise InputError(
                f"None of the agents suits the task ({', '.join(self._agents)}). "
                "Describe them more fully, or give route() a default."
            )
        ctx.annotate(route=chosen.name, confidence=pick.confidence)
        return await ctx.run(chosen, chosen.parse(task))
