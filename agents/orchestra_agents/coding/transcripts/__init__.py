"""Coding agents' conversations: reading, repairing, converting and checking them."""

from orchestra_agents.coding.transcripts.attachments import Attachment
from orchestra_agents.coding.transcripts.check import check_request
from orchestra_agents.coding.transcripts.load import load_transcript
from orchestra_agents.coding.transcripts.transcript import Transcript
from orchestra_agents.coding.transcripts.turns import Call, Directive, Text, Turn

__all__ = [
    "Attachment",
    "Call",
    "Directive",
    "Text",
    "Transcript",
    "Turn",
    "check_request",
    "load_transcript",
]
