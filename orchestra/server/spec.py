"""What to serve, in a form from which any process can build it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestra.catalog import builtin_agents
from orchestra.importing import import_target
from orchestra.runtime import Orchestra
from orchestra.server.local import LocalBackend
from orchestra_agents.agent import Agent
from orchestra_agents.skills import Skill
from orchestra_engine.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ServerSpec:
    target: str | None = None
    """MODULE:NAME of an Orchestra, an agent, or a list of agents."""
    model: str = "default"
    deep_model: str = "default"
    tools: Sequence[Any] = ()
    routes: Sequence[Any] = ()
    skills: Sequence[Path] = ()
    audit: float = 0.0
    durable: bool | str = False
    folder: Path = field(default_factory=Path.cwd)
    """Where the module is looked for first."""

    def build(self) -> LocalBackend:
        """Builds the backend without loading a model.

        A user's agent takes the place of a built-in one of the same name.
        """
        orchestra = self._orchestra()
        agents = builtin_agents(tools=self.tools, routes=self.routes)
        skills = [Skill(self.folder / path, audit=self.audit) for path in self.skills]
        return LocalBackend(orchestra, agents | orchestra.agents, skills)

    def _orchestra(self) -> Orchestra:
        found = [] if self.target is None else import_target(self.target, self.folder)
        if isinstance(found, Orchestra):
            if (self.model, self.deep_model) != ("default", "default"):
                raise InputError(
                    f"{self.target} is an Orchestra, which names its own models. Leave out "
                    "--model and --deep-model, or serve a list of agents."
                )
            if self.durable:
                raise InputError(
                    f"{self.target} is an Orchestra, which names its own database. Leave out "
                    "--durable, and give it durable=."
                )
            return found
        agents = found if isinstance(found, list | tuple) else [found]
        for agent in agents:
            if not isinstance(agent, Agent):
                raise InputError(
                    f"{self.target} holds a value of type {type(agent).__name__}. "
                    "Name an Orchestra, an agent, or a list of agents."
                )
        return Orchestra(self.model, self.deep_model, agents=agents, durable=self.durable)
