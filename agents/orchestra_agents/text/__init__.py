"""Shared text parsing. Every module here imports quickly, since hooks must start at once."""
