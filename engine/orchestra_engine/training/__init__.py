"""Trains the weights that `local/` runs: skills, adapters and drafters. It needs torch."""
