"""The compactor: fits a coding agent's conversation into a token budget."""

from orchestra_agents.coding.compaction.archive import RECALL_TOOL, Archive
from orchestra_agents.coding.compaction.header.entries import Note
from orchestra_agents.coding.compaction.pipeline import compact, count_tokens
from orchestra_agents.coding.compaction.types import (
    BudgetError,
    CompactorInput,
    CompactorOutput,
)
from orchestra_agents.coding.transcripts import check_request
from orchestra_agents.compactor.agent import Compactor
from orchestra_agents.compactor.rolling import RollingCompactor

__all__ = [
    "RECALL_TOOL",
    "Archive",
    "BudgetError",
    "Compactor",
    "CompactorInput",
    "CompactorOutput",
    "Note",
    "RollingCompactor",
    "check_request",
    "compact",
    "count_tokens",
]
