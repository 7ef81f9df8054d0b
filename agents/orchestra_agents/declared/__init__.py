"""Agents that are declared, by instructions, an output type and tools, and not written."""

from orchestra_agents.declared.agent import ModelAgent
from orchestra_agents.forms.outputs import OutputError

__all__ = ["ModelAgent", "OutputError"]
