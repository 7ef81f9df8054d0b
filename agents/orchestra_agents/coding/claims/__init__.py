"""Checks what a coding agent says of its work against what its tool calls show.

A skill of the record denoiser reads each sentence into a `Statement`, and code judges that.
"""

from orchestra_agents.coding.claims.history import Finding, History
from orchestra_agents.coding.claims.objections import contradictions
from orchestra_agents.coding.claims.sentences import split_message, split_prose
from orchestra_agents.coding.claims.statements import Statement, read, read_sync
from orchestra_agents.coding.claims.verdicts import judge

__all__ = [
    "Finding",
    "History",
    "Statement",
    "contradictions",
    "judge",
    "read",
    "read_sync",
    "split_message",
    "split_prose",
]
