"""Coding agents' conversations: reading, repairing, converting and checking them."""

from orchestra_agents.coding.transcripts.attachments import Attachment
from orchestra_agents.coding.transcripts.check import check_request
from orchestra_agents.coding.transcripts.load import load_transcript
from orchestra_agents.coding.transcripts.transcript import Transcript
from orchestra_agents.coding.transcripts.turns import Call, Directive, Turn, TurnText

__all__ = [
    "Attachment",
    "Call",
    "Directive",
    "Transcript",
    "Turn",
    "TurnText",
    "check_request",
    "load_transcript",
]
