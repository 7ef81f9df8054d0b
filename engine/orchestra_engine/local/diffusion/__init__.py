"""Checkpoints that are themselves diffusion models. Only `hub_models` imports torch."""
