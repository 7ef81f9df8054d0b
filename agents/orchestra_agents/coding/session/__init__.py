"""Live conversations: which one a request continues, when to compact it, and what that saves.

The proxy, `RollingCompactor`, the frameworks' plug-ins and `replay` all go through `Session`.
"""

from orchestra_agents.coding.session.folder_store import FolderStore
from orchestra_agents.coding.session.plan import RequestPlan
from orchestra_agents.coding.session.policy import Policy
from orchestra_agents.coding.session.prices import PriceList
from orchestra_agents.coding.session.request import ModelRequest
from orchestra_agents.coding.session.session import Session
from orchestra_agents.coding.session.store import MemoryStore

__all__ = [
    "FolderStore",
    "MemoryStore",
    "ModelRequest",
    "Policy",
    "PriceList",
    "RequestPlan",
    "Session",
]
