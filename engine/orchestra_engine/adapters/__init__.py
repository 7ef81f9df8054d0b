"""Trains LoRA adapters. `local/` applies them."""
