"""Teaches the local model one chore, and finds where it can be trusted."""

from orchestra.teaching.course import teach

__all__ = ["teach"]
