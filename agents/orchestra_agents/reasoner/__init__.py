"""A lead agent on the deep model, which calls tools and delegates to sub-agents."""

from orchestra_agents.reasoner.agent import Reasoner, ReasonerInput, ReasonerOutput

__all__ = ["Reasoner", "ReasonerInput", "ReasonerOutput"]
