"""Agents that call others: those declared by instructions, a type and tools, and `Escalate`."""

from orchestra_agents.declared.agent import ModelAgent
from orchestra_agents.forms.outputs import OutputError

__all__ = ["ModelAgent", "OutputError"]
