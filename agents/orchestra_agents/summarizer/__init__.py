"""The summarizer: it selects and quotes, or has a capable model write and checks that."""

from orchestra_agents.summarizer.agent import Summarizer
from orchestra_agents.summarizer.types import SummarizerInput, SummarizerOutput

__all__ = ["Summarizer", "SummarizerInput", "SummarizerOutput"]
