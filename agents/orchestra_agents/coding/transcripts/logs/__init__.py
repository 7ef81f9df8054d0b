"""Reads coding agents' logs, recognising each format by its content.

Each reader returns the request body that its agent would send, or None for another format.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from orchestra_agents.coding.transcripts.logs import (
    claude_code,
    codex,
    copilot,
    gemini,
    opencode,
    openhands,
    pi,
    trajectories,
)
from orchestra_engine.errors import InputError

_Reader = Callable[[Any, list[str]], dict[str, Any] | None]
_RECORD_READERS: dict[str, _Reader] = {
    "Claude Code": claude_code.read,
    "Codex": codex.read,
    "Gemini CLI": gemini.read,
    "Copilot CLI": copilot.read,
    "pi": pi.read,
    "OpenHands": openhands.read_events,
}
_OBJECT_READERS: dict[str, _Reader] = {
    "opencode": opencode.read,
    "OpenHands": openhands.read_run,
    "SWE-agent": trajectories.read_swe_agent,
    "mini-swe-agent": trajectories.read_mini_swe_agent,
    "Trae": trajectories.read_trae,
    "ATIF": trajectories.read_atif,
    "Responses": trajectories.read_responses_run,
}
CLIENTS = [name for name in _RECORD_READERS | _OBJECT_READERS if name != "Responses"]


def read_log(data: Any, warnings: list[str]) -> dict[str, Any] | None:
    """Returns the logged conversation as a request body, or None if `data` is not a known log."""
    if isinstance(data, dict):
        return _try(_OBJECT_READERS, data, warnings) or _try(_RECORD_READERS, [data], warnings)
    if not (isinstance(data, list) and data and all(isinstance(row, dict) for row in data)):
        return None
    is_run = any(key in data[0] for key in ("messages", "history", "responses_create_params"))
    # Gemini CLI appends records to its older one-object chats, which are still one conversation.
    if is_run and "projectHash" not in data[0]:
        if len(data) > 1:
            raise InputError(f"The file holds {len(data)} conversations. Give one at a time.")
        run: dict[str, Any] = data[0]
        return read_log(run, warnings) or run
    return _try(_RECORD_READERS, data, warnings)


def _try(readers: dict[str, _Reader], data: Any, warnings: list[str]) -> dict[str, Any] | None:
    for name, read in readers.items():
        try:
            if (body := read(data, warnings)) is not None:
                return body
        except KeyError as error:
            raise InputError(
                f"A record of this {name} log lacks the key {error}. Restore or remove the record."
            ) from None
        except (TypeError, AttributeError, IndexError) as error:
            raise InputError(
                f"A record of this {name} log has the wrong shape ({error}). Restore or remove it."
            ) from None
    return None
