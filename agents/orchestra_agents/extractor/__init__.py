"""Fills a schema from a text, and reports where each value was found and which are unsure."""

from orchestra_agents.extractor.agent import Extractor, ExtractorInput, ExtractorOutput

__all__ = ["Extractor", "ExtractorInput", "ExtractorOutput"]
