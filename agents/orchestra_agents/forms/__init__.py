"""Filling a schema from a text: for tool arguments, the extractor and declared agents."""
