"""Sends a task to the route that suits it, or abstains."""

from orchestra_agents.router.agent import Router, RouterInput, RouterOutput
from orchestra_agents.router.routes import Route

__all__ = ["Route", "Router", "RouterInput", "RouterOutput"]
