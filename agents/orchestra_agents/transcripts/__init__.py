"""Coding agents' conversations: reading, repairing, converting and checking them."""

from orchestra_agents.transcripts.attachments import Attachment
from orchestra_agents.transcripts.check import check_request
from orchestra_agents.transcripts.load import load_transcript
from orchestra_agents.transcripts.transcript import Transcript
from orchestra_agents.transcripts.turns import Call, Directive, Text, Turn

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
