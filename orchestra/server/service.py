"""The state that all requests share: the backend, its readiness, and the room for more work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import anyio

from orchestra.runtime import Orchestra
from orchestra.server.errors import ApiError
from orchestra.server.jobs import JobBackend, ServedModel
from orchestra.server.metrics import ServerMetrics
from orchestra.server.options import ServerLimits
from orchestra.server.schemas import chat_input
from orchestra_agents.agent import Agent
from orchestra_agents.context import Tier
from orchestra_engine.protocols import Capabilities

ALIASES: dict[Tier, str] = {"fast": "default", "deep": "deep"}

_POLL_SECONDS = 0.05
_ABORT_SECONDS = 1.0


def shutting_down() -> ApiError:
    return ApiError(503, "shutting_down", "The server is shutting down. Send the request again.")


class Service:
    def __init__(
        self,
        backend: JobBackend,
        agents: Mapping[str, Agent[Any, Any]],
        limits: ServerLimits,
        skills: Iterable[str] = (),
        orchestra: Orchestra | None = None,
    ) -> None:
        """`orchestra` says which of the agents are the user's own, and whether they are durable."""
        self.backend = backend
        self.agents = agents
        self.limits = limits
        self.skills = list(skills)
        self.own_agents = list(orchestra.agents) if orchestra else []
        self.is_durable = orchestra is not None and orchestra.is_durable
        self.metrics = ServerMetrics()
        self.models: dict[Tier, ServedModel] = {}
        self.ready = anyio.Event()
        self._is_draining = False
        self._open: set[anyio.CancelScope] = set()
        self.metrics.open_requests.set_function(lambda: len(self._open))

    async def start(self) -> None:
        self.models = await self.backend.start()
        self.ready.set()

    async def check_health(self) -> None:
        if self._is_draining:
            raise shutting_down()
        if not self.ready.is_set():
            raise ApiError(503, "loading", "The model is loading. Ask again shortly.")
        if problem := await self.backend.problem():
            raise ApiError(503, "unavailable", problem)

    @contextmanager
    def admit(self) -> Iterator[None]:
        """Holds a place for one request, or refuses it."""
        if self._is_draining:
            raise shutting_down()
        if len(self._open) >= self.limits.requests:
            message = f"The queue is full at {self.limits.requests} requests. Try again shortly."
            raise ApiError(429, "rate_limit_reached", message)
        with anyio.CancelScope() as scope:
            self._open.add(scope)
            try:
                yield
            finally:
                self._open.remove(scope)
        if scope.cancelled_caught:
            raise shutting_down()

    async def drain(self) -> None:
        """Refuses new requests and waits for the open ones. Any that outlast the limit get 503."""
        self._is_draining = True
        await self._wait_until_idle(self.limits.drain_seconds if self.ready.is_set() else 0)
        self.abort()
        await self._wait_until_idle(_ABORT_SECONDS)

    def abort(self) -> None:
        for scope in self._open:
            scope.cancel()

    @cached_property
    def chat_inputs(self) -> dict[str, str]:
        """The agents that are models too, and whether each takes text or messages."""
        taken = {*self.skills, *ALIASES.values(), *(model.name for model in self.models.values())}
        inputs = {name: chat_input(agent) for name, agent in self.agents.items()}
        return {name: kind for name, kind in inputs.items() if kind and name not in taken}

    def served(self, model: str) -> ServedModel:
        if model in self.chat_inputs:
            return ServedModel(model, Capabilities())
        if model in self.skills:
            return ServedModel(model, Capabilities(grammars=True, small=True))
        return self.models[self.tier_of(model)]

    def tier_of(self, model: str) -> Tier:
        if model in self.skills:
            return "fast"
        for tier, served in self.models.items():
            if model in (served.name, ALIASES[tier]):
                return tier
        if model == ALIASES["fast"]:
            message = "This server has no model. Start it with another --model than none."
            raise ApiError(400, "unsupported", message, "model")
        if model in self.agents:
            message = (
                f"The agent {model} takes neither text nor messages, so it is no model here. "
                f"Post its input to /v1/agents/{model}."
            )
            raise ApiError(404, "model_not_found", message, "model")
        message = f"This server has no model {model[:200]!r}. Ask for `default`, or see /v1/models."
        raise ApiError(404, "model_not_found", message, "model")

    async def _wait_until_idle(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while self._open:
                await anyio.sleep(_POLL_SECONDS)
