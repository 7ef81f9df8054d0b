"""A relay between a coding agent and its provider, which compacts the conversations that pass."""
