"""What a Claude model accepts, as Anthropic's Models API reports it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pydantic import PositiveInt

from orchestra_engine.hosted.wire import Wire


@dataclass(frozen=True, kw_only=True)
class ClaudeFeatures:
    """The features of one Claude model.

    The defaults describe the current models, and apply when a gateway reports nothing.
    """

    thinking_types: frozenset[str] = frozenset({"adaptive"})
    effort: bool = True
    structured_outputs: bool = True
    context_window: int | None = None
    max_tokens: int | None = None

    @property
    def may_think_unasked(self) -> bool:
        """Whether the model may think when a request does not mention thinking.

        Models that still take a thinking budget think only when they are asked to.
        """
        return "adaptive" in self.thinking_types and "enabled" not in self.thinking_types

    @property
    def takes_forced_tools(self) -> bool:
        """Whether a tool call can be forced. A model that cannot disable thinking refuses that."""
        return "disabled" in self.thinking_types


class _Support(Wire):
    supported: bool = False


class _Thinking(Wire):
    types: dict[str, _Support]


class _Capabilities(Wire):
    thinking: _Thinking
    effort: _Support
    structured_outputs: _Support


class _ModelInfo(Wire):
    capabilities: _Capabilities
    max_input_tokens: PositiveInt | None = None
    max_tokens: PositiveInt | None = None


def read_features(data: Any) -> ClaudeFeatures:
    """Parses the reply to `GET /v1/models/NAME`. Raises `ValidationError` for any other shape."""
    info = _ModelInfo.model_validate(data)
    types = info.capabilities.thinking.types
    return ClaudeFeatures(
        thinking_types=frozenset(name for name, support in types.items() if support.supported),
        effort=info.capabilities.effort.supported,
        structured_outputs=info.capabilities.structured_outputs.supported,
        context_window=info.max_input_tokens,
        max_tokens=info.max_tokens,
    )
