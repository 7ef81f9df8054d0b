"""From a build or test log to its status, counts and failures."""

from orchestra_agents.triage.agent import Triage, TriageInput, TriageOutput

__all__ = ["Triage", "TriageInput", "TriageOutput"]
