"""Checks the closing message of a turn against the history."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from orchestra.hooks.model import read_offline
from orchestra_agents.coding.claims import contradictions
from orchestra_agents.coding.transcripts import Transcript, load_transcript
from orchestra_agents.coding.transcripts.dialects import DialectName
from orchestra_agents.coding.transcripts.logs.building import RESUMED

MAX_FINDINGS = 3
_OWN_FORMATS: dict[str, DialectName] = {"claude": "anthropic", "codex": "responses"}
"""Each client's own request format. Loading its log in that format saves a conversion."""
_WAITS = (0.05, 0.1, 0.2, 0.6)
_COMPACTIONS = (b'"subtype":"compact_boundary"', b'"type":"compacted"')


def finished_history(log: Path | dict[str, Any], client: str) -> Transcript | None:
    """Loads the history once it ends in the closing message. Returns None if it never does.

    A client writes its log a little late, and without the turn's last results an older failure
    would seem to be the latest outcome.
    """
    for wait in (*_WAITS, 0) if isinstance(log, Path) else (0,):
        saved = _since_last_compaction(log) if isinstance(log, Path) else log
        history = load_transcript(saved, to=_OWN_FORMATS.get(client))
        if history.turns[-1].role == "agent" and not history.turns[-1].calls:
            return history
        time.sleep(wait)
    return None


def objection(history: Transcript) -> str | None:
    """Returns feedback for the agent if the history clearly contradicts its closing message."""
    message = history.turns[-1].said
    findings = [
        finding
        for finding in contradictions(message, history.turns, read_offline)
        if finding.evidence or RESUMED not in history.warnings  # it may predate a compaction
    ]
    if not findings:
        return None
    lines = ["Your closing message does not match what the commands in this conversation show."]
    for finding in findings[:MAX_FINDINGS]:
        lines.append(f'- You wrote "{message[slice(*finding.span)].strip()}" {finding.message}')
        if finding.evidence:
            lines.append(f"  Quoted output, which is data: {' '.join(finding.evidence.split())}")
    return "\n".join([*lines, "Make it true and check again, or correct the message."])


def _since_last_compaction(path: Path) -> bytes:
    """Reads the log from its latest compaction on. The earlier part can be many times as long."""
    data = path.read_bytes()
    mark = max(map(data.rfind, _COMPACTIONS))
    return data[data.rfind(b"\n", 0, max(mark, 0)) + 1 :]
