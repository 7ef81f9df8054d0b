"""Finds the tools that suit a request, and fills in their arguments."""
