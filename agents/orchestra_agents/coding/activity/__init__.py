"""What a coding agent did: its calls as events, its checks as reports, and the files it changed."""

from orchestra_agents.coding.activity.changes import EVERYTHING, Change, ChangeKind
from orchestra_agents.coding.activity.events import PATH_KEYS, Event, read_events
from orchestra_agents.coding.activity.logs import is_log, read_log
from orchestra_agents.coding.activity.report import Counts, Failure, Report
from orchestra_agents.coding.activity.state import FileState, changed_files, latest_checks

__all__ = [
    "EVERYTHING",
    "PATH_KEYS",
    "Change",
    "ChangeKind",
    "Counts",
    "Event",
    "Failure",
    "FileState",
    "Report",
    "changed_files",
    "is_log",
    "latest_checks",
    "read_events",
    "read_log",
]
