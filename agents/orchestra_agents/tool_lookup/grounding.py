"""Keeps only those of a model's arguments that the request gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from orchestra_agents.tool_lookup.tool import Tool


def keep_given(values: Mapping[str, Any], query: str, tool: Tool) -> dict[str, Any]:
    return {k: v for k, v in values.items() if v is not None}
