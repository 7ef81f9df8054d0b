"""Diffusion models whose network is transformers' own."""
