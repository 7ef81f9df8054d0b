"""The summarizer: select, write, check, and quote where the writing fails."""

from orchestra_agents.summarizer.agent import Summarizer
from orchestra_agents.summarizer.types import SummarizerInput, Summary

__all__ = ["Summarizer", "SummarizerInput", "Summary"]
