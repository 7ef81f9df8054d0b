"""What to serve, in a form from which any process can build it."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from orchestra.catalog import builtin_agents
from orchestra.runtime import Orchestra
from orchestra.server.local import LocalBackend
from orchestra_agents.agent import Agent
from orchestra_agents.skills import Skill
from orchestra_engine.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Recipe:
    target: str | None = None
    """MODULE:NAME of an Orchestra, an agent, or a list of agents."""
    model: str = "default"
    deep_model: str = "default"
    tools: Sequence[Any] = ()
    routes: Sequence[Any] = ()
    skills: Sequence[Path] = ()
    audit: float = 0.0
    folder: Path = field(default_factory=Path.cwd)
    """Where the module is looked for first."""

    def build(self) -> LocalBackend:
        """Loads no model. A user's agent takes the place of a built-in one of the same name."""
        orchestra = self._orchestra()
        agents = builtin_agents(tools=self.tools, routes=self.routes)
        skills = [Skill(self.folder / path, audit=self.audit) for path in self.skills]
        return LocalBackend(orchestra, agents | orchestra.agents, skills)

    def _orchestra(self) -> Orchestra:
        found = [] if self.target is None else self._import(self.target)
        if isinstance(found, Orchestra):
            if (self.model, self.deep_model) != ("default", "default"):
                raise InputError(
                    f"{self.target} is an Orchestra, which names its own models. Leave out "
                    "--model and --deep-model, or serve a list of agents."
                )
            return found
        agents = found if isinstance(found, list | tuple) else [found]
        for agent in agents:
            if not isinstance(agent, Agent):
                raise InputError(
                    f"{self.target} holds a value of type {type(agent).__name__}. "
                    "Name an Orchestra, an agent, or a list of agents."
                )
        return Orchestra(self.model, self.deep_model, agents=agents)

    def _import(self, target: str) -> Any:
        module_name, _, name = target.partition(":")
        module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
        if not name or not all(module_name.split(".")):
            raise InputError(
                f"{target!r} is not MODULE:NAME. Give a module below this folder, as in "
                "my_module:app. To choose a model, use --model."
            )
        if str(self.folder) not in sys.path:
            sys.path.insert(0, str(self.folder))
        try:
            module = import_module(module_name)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = "" if frame.filename.startswith("<") else f" at {frame.filename}:{frame.lineno}"
            raise InputError(
                f"Cannot import {module_name}: {type(error).__name__}: {error}{place}. "
                "Mend it, or run from the folder that holds it."
            ) from error
        if not hasattr(module, name):
            raise InputError(f"The module {module_name} has no {name!r}. Check the name.")
        return getattr(module, name)
