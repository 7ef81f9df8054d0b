"""Fills a schema from a text, and says where each value stands and which it is unsure of."""

from orchestra_agents.extractor.agent import Extractor, ExtractorInput, ExtractorOutput

__all__ = ["Extractor", "ExtractorInput", "ExtractorOutput"]
