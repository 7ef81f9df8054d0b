"""Trains a skill for the record denoiser: a LoRA adapter, embeddings for slots, and a head."""
