"""Taught skills: their scores, their speed against peers, and the bound on their errors."""
