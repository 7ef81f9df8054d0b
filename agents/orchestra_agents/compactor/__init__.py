"""The compactor: fits a coding agent's conversation into a token budget."""

from orchestra_agents.compactor.agent import Compactor
from orchestra_agents.compactor.archive import RECALL_TOOL, Archive
from orchestra_agents.compactor.compaction import compact, count_tokens
from orchestra_agents.compactor.ledger import Note
from orchestra_agents.compactor.rolling import RollingCompactor
from orchestra_agents.compactor.types import (
    BudgetError,
    Compaction,
    CompactionInput,
    CompactorInput,
    CompactorOutput,
)
from orchestra_agents.transcripts import check_request

__all__ = [
    "RECALL_TOOL",
    "Archive",
    "BudgetError",
    "Compaction",
    "CompactionInput",
    "Compactor",
    "CompactorInput",
    "CompactorOutput",
    "Note",
    "RollingCompactor",
    "check_request",
    "compact",
    "count_tokens",
]
