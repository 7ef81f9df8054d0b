"""How a model that is shown only some of its tools asks for others."""

from __future__ import annotations

from typing import Any

FIND_TOOLS = "find_tools"
FIND_TOOLS_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": FIND_TOOLS,
        "description": (
            "You are shown only some of your tools. When none of them suits, say what you need "
            "to do, and the closest tools are added."
        ),
        "parameters": {
            "type": "object",
            "properties": {"query": {"type": "string", "description": "What you need to do."}},
            "required": ["query"],
            "additionalProperties": False,
        },
    },
}
