"""Reads rows of inputs and their answers, for teaching and for evaluation."""
