"""Agents and the context that they run in. Internal: users import from `orchestra`."""
