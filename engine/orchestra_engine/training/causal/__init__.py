"""Trains a LoRA adapter for a causal model, to write the free-text fields of a skill."""
