"""Claude, or any OpenAI-compatible endpoint, as a model."""

from orchestra_engine.hosted.model import HostedModel
from orchestra_engine.prices import Prices

__all__ = ["HostedModel", "Prices"]
