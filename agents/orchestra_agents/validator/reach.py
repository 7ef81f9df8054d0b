"""How much text to hand a model."""

from __future__ import annotations

from orchestra_engine.protocols import Capabilities

SMALL_WINDOW = 8192


def is_small(capabilities: Capabilities) -> bool:
    """A short window marks the models that run on a laptop, where each token read is felt."""
    return (capabilities.context_window or SMALL_WINDOW + 1) <= SMALL_WINDOW


def reading_words(capabilities: Capabilities) -> int:
    window = capabilities.context_window
    if window is None:
        return 1500
    return min(300, window // 6) if is_small(capabilities) else min(4000, window // 12)
