"""Checkpoints that are themselves diffusion models. Only `pretrained` imports torch."""
