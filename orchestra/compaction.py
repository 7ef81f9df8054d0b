"""Fits a coding agent's conversation into a token budget, once or while the agent runs."""

from orchestra_agents.compactor import (
    RECALL_TOOL,
    Archive,
    BudgetError,
    Compactor,
    CompactorInput,
    CompactorOutput,
    RollingCompactor,
    check_request,
    compact,
    count_tokens,
)

__all__ = [
    "RECALL_TOOL",
    "Archive",
    "BudgetError",
    "Compactor",
    "CompactorInput",
    "CompactorOutput",
    "RollingCompactor",
    "check_request",
    "compact",
    "count_tokens",
]
