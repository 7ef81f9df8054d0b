"""Teaches the local model one chore, and finds where it can be trusted."""

from orchestra.teaching.run import teach

__all__ = ["teach"]
