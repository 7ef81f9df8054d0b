"""Coding agents' conversations: reading, repairing, converting and checking them."""

from orchestra_agents.transcripts.check import check_request
from orchestra_agents.transcripts.load import load_transcript
from orchestra_agents.transcripts.turns import Call, Text, Transcript, Turn

__all__ = [
    "Call",
    "Text",
    "Transcript",
    "Turn",
    "check_request",
    "load_transcript",
]
